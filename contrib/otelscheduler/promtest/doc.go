// Package promtest tests otelscheduler with the Prometheus exporter, and the
// alerting rules of its README with promtool. It exports nothing. It is a module
// of its own, so that otelscheduler's users do not inherit its requirements.
package promtest
