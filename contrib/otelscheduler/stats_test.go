package otelscheduler_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/metric/noop"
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
			"scheduler.run.age":       "gauge 1.5 s",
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

func (brokenMeter) Float64ObservableGauge(string, ...metric.Float64ObservableGaugeOption) (metric.Float64ObservableGauge, error) {
	return nil, errNoInstrument
}

func TestABrokenProviderIsReportedAndTasksStillRun(t *testing.T) {
	var handled []error
	defer otel.SetErrorHandler(otel.GetErrorHandler())
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { handled = append(handled, err) }))

	broken := otelscheduler.WithMeterProvider(brokenProvider{})
	s := newScheduler(t, scheduler.WithDecorateTask(otelscheduler.Decorator(broken)))
	assert.Len(t, handled, 3, "two histograms, and the gauges")
	for _, err := range handled {
		assert.ErrorIs(t, err, errNoInstrument)
	}
	assert.NoError(t, must(s.Submit(nothing)).Wait(t.Context()))

	_, err := otelscheduler.ObserveStats(s, broken)
	assert.ErrorIs(t, err, errNoInstrument)
}

func TestRunAgeIsThatOfTheOldestRunOfEachName(t *testing.T) {
	inBubble(t, func(t *testing.T, k *sdk) {
		s := newScheduler(t)
		require.NoError(t, s.SetWorkers(4))
		must(otelscheduler.ObserveStats(s, k.options()...))
		must(s.Submit(takes(time.Minute), scheduler.Name("sync")))
		must(s.Schedule(10*time.Second, takes(time.Hour), scheduler.Name("sync")))
		must(s.Schedule(20*time.Second, takes(time.Hour)))

		time.Sleep(30 * time.Second)
		assert.Equal(t, map[string]float64{"scheduler.task.name=sync": 30, "": 10}, k.gauge("scheduler.run.age"))
		time.Sleep(time.Minute)
		assert.Equal(t, map[string]float64{"scheduler.task.name=sync": 80, "": 70}, k.gauge("scheduler.run.age"))
		time.Sleep(time.Hour)
		assert.Empty(t, k.gauge("scheduler.run.age"))
	})
}
