// Package otelscheduler gives a scheduler OpenTelemetry traces and metrics.
//
// [Decorator] makes a span of each attempt, records its lateness and duration,
// and reports the health of each named periodic task. [ObserveStats] reports the
// scheduler's own gauges and counters, and the age of its runs. Either works
// without the other.
//
//	s, err := scheduler.New(8, scheduler.WithDecorateTask(otelscheduler.Decorator()))
//	...
//	stats, err := otelscheduler.ObserveStats(s)
//
// A task's name becomes a span name and a metric attribute, so take names from
// a small fixed set. The keys of a [scheduler.Keyed] become neither.
package otelscheduler
