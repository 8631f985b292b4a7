package otelscheduler

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"go.opentelemetry.io/otel/metric"

	"github.com/scheduler/scheduler"
)

// A sum is a field of Stats that adds up across schedulers.
type sum struct {
	name, unit, description string
	monotonic               bool
	read                    func(scheduler.Stats) int64
}

var sums = []sum{
	{"scheduler.worker.limit", "{worker}", "The most attempts that may run at once.", false,
		func(s scheduler.Stats) int64 { return int64(s.Workers) }},
	{"scheduler.task.running", "{task}", "Tasks that are running.", false,
		func(s scheduler.Stats) int64 { return int64(s.Running) }},
	{"scheduler.task.pending", "{task}", "Tasks in the queue.", false,
		func(s scheduler.Stats) int64 { return int64(s.Pending) }},
	{"scheduler.task.accepted", "{task}", "Tasks accepted.", true,
		func(s scheduler.Stats) int64 { return int64(s.Accepted) }},
	{"scheduler.task.rejected", "{task}", "Tasks refused by a full or shut down scheduler.", true,
		func(s scheduler.Stats) int64 { return int64(s.Rejected) }},
	{"scheduler.task.canceled", "{task}", "Tasks that ended canceled.", true,
		func(s scheduler.Stats) int64 { return int64(s.Canceled) }},
	{"scheduler.run.finished", "{attempt}", "Attempts finished, with any outcome.", true,
		func(s scheduler.Stats) int64 { return int64(s.Runs) }},
	{"scheduler.run.failed", "{attempt}", "Attempts that failed.", true,
		func(s scheduler.Stats) int64 { return int64(s.Failures) }},
	{"scheduler.slot.missed", "{slot}", "Slots of periodic tasks that were dropped.", true,
		func(s scheduler.Stats) int64 { return int64(s.Missed) }},
}

func (s sum) instrument(meter metric.Meter) (metric.Int64Observable, error) {
	unit, description := metric.WithUnit(s.unit), metric.WithDescription(s.description)
	if s.monotonic {
		return meter.Int64ObservableCounter(s.name, unit, description)
	}
	return meter.Int64ObservableUpDownCounter(s.name, unit, description)
}

// ObserveStats reports every field of [scheduler.Stats] as a metric, from one
// snapshot per collection, and the age of the oldest run in progress for each
// task name. It costs a run nothing and starts no goroutine.
//
// The provider keeps reporting, and keeps s in memory, until the registration's
// Unregister is called. A scheduler that lives as long as its provider needs no
// such call.
func ObserveStats(s *scheduler.Scheduler, opts ...Option) (metric.Registration, error) {
	if s == nil {
		return nil, fmt.Errorf("%w: otelscheduler.ObserveStats: the scheduler is nil", scheduler.ErrInvalid)
	}
	c := newConfig(opts)
	meter := c.meter()

	lag, err := meter.Float64ObservableGauge("scheduler.queue.lag",
		metric.WithUnit("s"), metric.WithDescription("How long the oldest due task has waited for a worker."))
	age, ageErr := meter.Float64ObservableGauge("scheduler.run.age",
		metric.WithUnit("s"), metric.WithDescription("How long the oldest attempt in progress has run for."))
	all, err := []metric.Observable{lag, age}, errors.Join(err, ageErr)
	instruments := make([]metric.Int64Observable, len(sums))
	for i, sum := range sums {
		instrument, instrumentErr := sum.instrument(meter)
		instruments[i], all, err = instrument, append(all, instrument), errors.Join(err, instrumentErr)
	}
	if err != nil {
		return nil, fmt.Errorf("otelscheduler: creating instruments: %w", err)
	}

	attrs := metric.WithAttributes(c.attrs...)
	return meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		stats := s.Stats()
		o.ObserveFloat64(lag, stats.Lag.Seconds(), attrs)
		for i, sum := range sums {
			o.ObserveInt64(instruments[i], sum.read(stats), attrs)
		}
		for name, started := range oldestRuns(s) {
			o.ObserveFloat64(age, time.Since(started).Seconds(), metric.WithAttributes(labels(c.attrs, name)...))
		}
		return nil
	}, all...)
}

// oldestRuns returns, for each task name, when its oldest attempt in progress started.
func oldestRuns(s *scheduler.Scheduler) map[string]time.Time {
	oldest := map[string]time.Time{}
	for _, task := range s.RunningTasks() {
		name := validUTF8(task.Name())
		oldest[name] = earlier(oldest[name], task.Info().Started)
	}
	maps.DeleteFunc(oldest, func(_ string, started time.Time) bool { return started.IsZero() }) // these have just returned
	return oldest
}

// earlier returns the earlier of two times, of which a zero one does not count.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
