package main

import (
	"context"
	"runtime"
	"time"

	"github.com/RussellLuo/timingwheel"
	"github.com/scheduler/scheduler"
)

// The names of the sides that several workloads have.
const (
	ours        = "scheduler"
	afterFunc   = "AfterFunc"
	timerMapped = "map+AfterFunc"
	goroutine   = "go"
	channelPool = "channel"
	wheel       = "timingwheel"
)

// workers is the size of every pool, unless a workload is about that.
var workers = runtime.GOMAXPROCS(0)

// pace is a generous time for one call that schedules a task.
const pace = 600 * time.Nanosecond

// scheduler returns one of ours that is closed, with all its runs counted, when the trial ends.
func (t *trial) scheduler(workers int, opts ...scheduler.Option) *scheduler.Scheduler {
	s := must(scheduler.New(workers, opts...))
	t.closers = append(t.closers, s.Close)
	return s
}

func openOurs(t *trial) timers { return oursOn(t.scheduler(workers)) }

func oursOn(s *scheduler.Scheduler) *peer[*scheduler.Task] {
	return &peer[*scheduler.Task]{
		after: func(_ int, d time.Duration, j job) *scheduler.Task { return must(s.Schedule(d, j.fn)) },
		every: func(_ int, first, period time.Duration, j job) { must(s.ScheduleAtFixedRate(first, period, j.fn)) },
		reset: func(h *scheduler.Task, d time.Duration, _ job) bool { return h.Reset(d) },
		stop:  func(h *scheduler.Task) bool { return h.Stop() },
	}
}

func openAfterFunc(*trial) timers { return runtimeTimers() }

func runtimeTimers() *peer[*time.Timer] {
	return &peer[*time.Timer]{
		after: func(_ int, d time.Duration, j job) *time.Timer { return time.AfterFunc(d, j.plain) },
		every: func(_ int, first, period time.Duration, j job) {
			(&loop{f: j.plain, period: period, next: catchUp}).start(first)
		},
		reset: func(h *time.Timer, d time.Duration, _ job) bool { return h.Reset(d) },
		stop:  func(h *time.Timer) bool { return h.Stop() },

		rearms: true,
	}
}

func openWheel(*trial) timers {
	w := timingwheel.NewTimingWheel(time.Millisecond, 20) // as in its examples and benchmarks
	w.Start()
	return &peer[*timingwheel.Timer]{
		after: func(_ int, d time.Duration, j job) *timingwheel.Timer { return w.AfterFunc(d, j.plain) },
		stop:  func(h *timingwheel.Timer) bool { return h.Stop() },
	}
}

// A call is one way to schedule a task on ours. It makes its options anew each time, as most code does.
type call func(*scheduler.Scheduler, time.Duration, scheduler.Func) (*scheduler.Task, error)

// open makes a peer of c.
func (c call) open(opts ...scheduler.Option) opener {
	return func(t *trial) timers {
		s := t.scheduler(workers, opts...)
		p := oursOn(s)
		p.after = func(_ int, d time.Duration, j job) *scheduler.Task { return must(c(s, d, j.fn)) }
		return p
	}
}

// keyed is what a scheduler.Keyed and a timerMap have in common.
type keyed[K comparable] interface {
	Set(key K, delay time.Duration) error
	Stop(key K) bool
	Len() int
}

// A keyedOpener starts timers by key that call f.
type keyedOpener[K comparable] func(t *trial, f func(K)) keyed[K]

func keyedOurs[K comparable](t *trial, f func(K)) keyed[K] {
	return must(scheduler.NewKeyed(t.scheduler(workers), func(_ context.Context, key K) error { f(key); return nil }))
}

func keyedByHand[K comparable](_ *trial, f func(K)) keyed[K] { return newTimerMap(f) }
