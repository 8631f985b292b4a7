package otelscheduler

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"
	"weak"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"

	"github.com/scheduler/scheduler"
)

const (
	// maxEnded is how many names are still reported after their tasks have ended.
	maxEnded = 1000

	// minSweep keeps a small roster from being swept at every addition.
	minSweep = 64
)

// A roster follows the named periodic tasks that a hook has seen. The scheduler
// lists only unfinished tasks, so it could not tell of one that has ended.
//
// A sweep replaces each ended task by a few facts in the record of its name. One
// happens at each collection, and whenever the roster has doubled, so that it
// stays bounded where nothing collects.
type roster struct {
	mu      sync.Mutex // guards all the fields, and the records
	members []member   // in scheduling order
	sweepAt int        // the number of members that starts the next sweep
	byName  map[string]*record
	ended   []*record // the records with no member, in the order they were found so
}

type member struct {
	task   *scheduler.Task
	record *record
}

// A record sums up the tasks of one name, as of the last sweep.
type record struct {
	name                                 string
	members                              int
	firstScheduled, lastSuccess, nextDue time.Time
	outcome                              scheduler.State // of the last member that was found ended
}

func (r *roster) add(task *scheduler.Task) {
	name := validUTF8(task.Name())
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.members) >= r.sweepAt {
		r.sweep()
	}
	rec := r.byName[name]
	if rec == nil {
		rec = &record{name: name, firstScheduled: time.Now()}
		r.byName[name] = rec
	} else if rec.members == 0 {
		r.ended = slices.DeleteFunc(r.ended, func(other *record) bool { return other == rec })
	}
	rec.members++
	r.members = append(r.members, member{task, rec})
}

// sweep brings the records up to date, and lets go of the tasks that have ended.
func (r *roster) sweep() {
	for _, m := range r.members {
		m.record.nextDue = time.Time{}
	}
	var unfinished []member
	for _, m := range r.members {
		info, rec := m.task.Info(), m.record
		if info.LastSuccess.After(rec.lastSuccess) {
			rec.lastSuccess = info.LastSuccess
		}
		switch info.State {
		case scheduler.Succeeded, scheduler.Failed, scheduler.Canceled:
			rec.outcome = info.State
			if rec.members--; rec.members == 0 {
				r.ended = append(r.ended, rec)
			}
		default:
			rec.nextDue = earlier(rec.nextDue, info.Next)
			unfinished = append(unfinished, m)
		}
	}
	r.members, r.sweepAt = unfinished, 2*len(unfinished)+minSweep

	if excess := len(r.ended) - maxEnded; excess > 0 {
		for _, rec := range r.ended[:excess] {
			delete(r.byName, rec.name)
		}
		r.ended = slices.Clone(r.ended[excess:])
	}
}

// records returns a fresh copy of each record.
func (r *roster) records() []record {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sweep()
	records := make([]record, 0, len(r.byName))
	for _, rec := range r.byName {
		records = append(records, *rec)
	}
	return records
}

// report registers the roster's gauges. A hook has no method to unregister them
// with, so the provider holds the roster weakly, and keeps no scheduler in memory.
func (r *roster) report(c config) error {
	meter := c.meter()
	var err error
	gauge := func(name, unit, description string) metric.Float64ObservableGauge {
		g, gaugeErr := meter.Float64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(description))
		err = errors.Join(err, gaugeErr)
		return g
	}
	firstScheduled := gauge("scheduler.task.first_scheduled.timestamp", "s", "When the periodic task was scheduled, since the Unix epoch.")
	lastSuccess := gauge("scheduler.task.last_success.timestamp", "s", "When the periodic task last succeeded, since the Unix epoch.")
	nextDue := gauge("scheduler.task.next_due.timestamp", "s", "When the periodic task is next due, since the Unix epoch.")
	ended := gauge("scheduler.task.ended", "", "1 if the periodic task has ended, and otherwise 0.")
	if err != nil {
		return fmt.Errorf("otelscheduler: creating instruments: %w", err)
	}

	held := weak.Make(r)
	registration, err := meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		r := held.Value()
		if r == nil {
			return nil
		}
		for _, rec := range r.records() {
			named := metric.WithAttributes(labels(c.attrs, rec.name)...)
			observeTime(o, firstScheduled, rec.firstScheduled, named)
			observeTime(o, lastSuccess, rec.lastSuccess, named)
			observeTime(o, nextDue, rec.nextDue, named)
			if rec.members > 0 {
				o.ObserveFloat64(ended, 0, named)
			} else {
				o.ObserveFloat64(ended, 1, named, metric.WithAttributes(endedAsKey.String(strings.ToLower(rec.outcome.String()))))
			}
		}
		return nil
	}, firstScheduled, lastSuccess, nextDue, ended)
	if err != nil {
		return fmt.Errorf("otelscheduler: registering the gauges of periodic tasks: %w", err)
	}
	runtime.AddCleanup(r, unregister, registration)
	return nil
}

// observeTime reports nothing for the zero time.
func observeTime(o metric.Observer, gauge metric.Float64Observable, t time.Time, attrs metric.ObserveOption) {
	if !t.IsZero() {
		o.ObserveFloat64(gauge, float64(t.UnixMilli())/1e3, attrs)
	}
}

func unregister(registration metric.Registration) {
	if err := registration.Unregister(); err != nil {
		otel.Handle(err)
	}
}
