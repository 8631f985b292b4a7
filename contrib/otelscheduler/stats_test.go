package otelscheduler_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	otelprom "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/metric/noop"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/contrib/otelscheduler"
)

func TestEveryStatHasItsMetric(t *testing.T) {
	inBubble(t, func(t *testing.T, k *sdk) {
		s := newScheduler(t, scheduler.WithMaxTasks(5))
		must(otelscheduler.ObserveStats(s, k.options()...))

		// A history that leaves no two figures equal.
		<-must(s.ScheduleAtFixedRate(0, time.Second, takes(9500*time.Millisecond), scheduler.OnMissed(scheduler.Skip), scheduler.MaxRuns(2))).Done()
		for range 6 {
			<-must(s.Submit(func(context.Context) error { return assert.AnError })).Done()
		}
		for range 7 {
			must(s.Schedule(time.Hour, nothing)).Stop()
		}
		require.NoError(t, s.SetWorkers(2))
		for range 5 {
			must(s.Submit(takes(time.Hour)))
		}
		for range 4 {
			_, err := s.Submit(nothing)
			require.ErrorIs(t, err, scheduler.ErrFull)
		}
		time.Sleep(1500 * time.Millisecond)
		require.NoError(t, s.SetWorkers(1))

		got := map[string]string{}
		for name, m := range k.metrics() {
			switch data := m.Data.(type) {
			case metricdata.Gauge[float64]:
				got[name] = fmt.Sprint("gauge ", data.DataPoints[0].Value, " ", m.Unit)
			case metricdata.Sum[int64]:
				kind := map[bool]string{true: "counter ", false: "level "}[data.IsMonotonic]
				got[name] = fmt.Sprint(kind, data.DataPoints[0].Value, " ", m.Unit)
			}
		}
		assert.GreaterOrEqual(t, s.Stats().Missed, uint64(9))
		assert.Equal(t, map[string]string{
			"scheduler.worker.limit":  "level 1 {worker}",
			"scheduler.task.running":  "level 2 {task}",
			"scheduler.task.pending":  "level 3 {task}",
			"scheduler.queue.lag":     "gauge 1.5 s",
			"scheduler.task.accepted": "counter 19 {task}",
			"scheduler.task.rejected": "counter 4 {task}",
			"scheduler.task.canceled": "counter 7 {task}",
			"scheduler.run.finished":  "counter 8 {attempt}",
			"scheduler.run.failed":    "counter 6 {attempt}",
			"scheduler.slot.missed":   fmt.Sprintf("counter %d {slot}", s.Stats().Missed),
		}, got)
	})
}

func TestSchedulersShareAProviderUntilUnregistered(t *testing.T) {
	k := newSDK(t)
	observe := func(pool string, workers int) metric.Registration {
		s := newScheduler(t)
		require.NoError(t, s.SetWorkers(workers))
		return must(otelscheduler.ObserveStats(s, k.options(otelscheduler.WithAttributes(attribute.String("pool", pool)))...))
	}
	limits := func() map[any]int64 {
		byPool := map[any]int64{}
		for _, p := range k.metrics()["scheduler.worker.limit"].Data.(metricdata.Sum[int64]).DataPoints {
			byPool[asMap(p.Attributes.ToSlice())["pool"]] = p.Value
		}
		return byPool
	}
	mail := observe("mail", 2)
	observe("sync", 5)
	assert.Equal(t, map[any]int64{"mail": 2, "sync": 5}, limits())
	require.NoError(t, mail.Unregister())
	assert.Equal(t, map[any]int64{"sync": 5}, limits())
}

func TestObserveStatsRefusesANilScheduler(t *testing.T) {
	_, err := otelscheduler.ObserveStats(nil)
	assert.ErrorIs(t, err, scheduler.ErrInvalid)
	assert.ErrorContains(t, err, "scheduler is nil")
}

var errNoInstrument = errors.New("no such instrument")

type brokenProvider struct{ noop.MeterProvider }

func (brokenProvider) Meter(string, ...metric.MeterOption) metric.Meter { return brokenMeter{} }

type brokenMeter struct{ noop.Meter }

func (brokenMeter) Float64Histogram(string, ...metric.Float64HistogramOption) (metric.Float64Histogram, error) {
	return nil, errNoInstrument
}

func (brokenMeter) Int64ObservableCounter(string, ...metric.Int64ObservableCounterOption) (metric.Int64ObservableCounter, error) {
	return nil, errNoInstrument
}

func TestABrokenProviderIsReportedAndTasksStillRun(t *testing.T) {
	var handled []error
	defer otel.SetErrorHandler(otel.GetErrorHandler())
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { handled = append(handled, err) }))

	broken := otelscheduler.WithMeterProvider(brokenProvider{})
	s := newScheduler(t, scheduler.WithDecorateTask(otelscheduler.Decorator(broken)))
	assert.Equal(t, []error{errNoInstrument, errNoInstrument}, handled)
	assert.NoError(t, must(s.Submit(nothing)).Wait(t.Context()))

	_, err := otelscheduler.ObserveStats(s, broken)
	assert.ErrorIs(t, err, errNoInstrument)
}

func TestPrometheusScrape(t *testing.T) {
	inBubble(t, func(t *testing.T, _ *sdk) {
		registry := prometheus.NewPedanticRegistry()
		exporter := must(otelprom.New(otelprom.WithRegisterer(registry), otelprom.WithoutScopeInfo()))
		meters := otelscheduler.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(exporter)))
		s := newScheduler(t, scheduler.WithDecorateTask(otelscheduler.Decorator(meters)))
		must(otelscheduler.ObserveStats(s, meters))

		must(s.Submit(takes(20*time.Microsecond), scheduler.Name("sync")))
		must(s.Submit(explode, scheduler.Name("a\"}\n\xff")))
		must(s.Submit(nothing))
		require.NoError(t, s.Shutdown(t.Context()))

		response := httptest.NewRecorder()
		promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/metrics", nil))
		require.Equal(t, http.StatusOK, response.Code, response.Body)
		for _, line := range []string{
			`scheduler_run_duration_seconds_bucket{scheduler_run_outcome="succeeded",scheduler_task_name="sync",le="1e-05"} 0`,
			`scheduler_run_duration_seconds_bucket{scheduler_run_outcome="succeeded",scheduler_task_name="sync",le="2.5e-05"} 1`,
			`scheduler_run_duration_seconds_count{error_type="panic",scheduler_run_outcome="failed",scheduler_task_name="a\"}\n` + "\uFFFD" + `"} 1`,
			"scheduler_run_lateness_seconds_sum 2e-05",
			"# TYPE scheduler_task_pending gauge",
			"scheduler_worker_limit 1",
			"scheduler_queue_lag_seconds 0",
			"scheduler_task_accepted_total 3",
			"scheduler_run_failed_total 1",
		} {
			assert.Contains(t, response.Body.String(), "\n"+line+"\n")
		}
	})
}
