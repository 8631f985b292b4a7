package main

import (
	"sync/atomic"
	"time"

	"github.com/scheduler/scheduler"
)

// besideHeartbeat records the worst lateness of a task that runs each tick while f does.
func (t *trial) besideHeartbeat(p timers, f func()) {
	settle()
	var due, worst, until atomic.Int64
	due.Store(int64(now() + tick))
	t.expect(1)
	p.repeat(0, tick, tick, jobOf(func() {
		slot := due.Add(int64(tick)) - int64(tick)
		worst.Store(max(worst.Load(), int64(t.lateness(time.Duration(slot)))))
		if end := until.Load(); end != 0 && slot > end {
			until.Store(0)
			t.count(1)
		}
	}))
	start := now()
	f()
	until.Store(int64(max(now(), start+t.Span)))
	t.wait()
	t.figures["worst"] = micros(time.Duration(worst.Load()))
}

// inspect calls f, which counts the unfinished tasks, without a pause, in batches between clock reads.
func inspect(batch int, f func(*scheduler.Scheduler) int) func(*trial) {
	return func(t *trial) {
		s := t.scheduler(workers)
		p := oursOn(s)
		t.fill(p, 0)
		t.besideHeartbeat(p, func() {
			start := now()
			calls := batch * t.times(func() {
				for range batch {
					held(f(s) >= t.Size)
				}
			})
			t.figures["call"] = float64(now()-start) / float64(calls)
		})
	}
}

func stopBesideHeartbeat(t *trial, p timers) {
	t.fill(p, 0)
	p.shuffle()
	t.besideHeartbeat(p, func() { cancelAll(p, t.Size) })
}

// shutdownNow would cancel a heartbeat task, so a goroutine that calls Stats shows how long it blocks.
func shutdownNow(t *trial) {
	var current atomic.Pointer[scheduler.Scheduler]
	var worst atomic.Int64
	go func() {
		for range time.Tick(tick) {
			if s := current.Load(); s != nil {
				worst.Store(max(worst.Load(), int64(timed(func() { s.Stats() }))))
			}
		}
	}()
	l := laps{}
	l.record(t, t.rounds(func() {
		s := must(scheduler.New(workers))
		t.fill(oursOn(s), 0)
		settleIfLarge(t.Size)
		current.Store(s)
		l.time("task", func() { held(len(s.ShutdownNow()) == t.Size) })
		current.Store(nil)
		check(s.Close())
	}))
	settle() // lets the last call return
	t.figures["worst"] = micros(time.Duration(worst.Load()))
}
