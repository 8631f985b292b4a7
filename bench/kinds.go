package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	robfig "github.com/robfig/cron/v3"
	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/cron"
)

// wideSizes are the sizes of the workloads that are about one feature.
var wideSizes = sizes(100, 10_000, 250_000)

// A kind is a kind of task, as we make it and as a user of time.AfterFunc would.
type kind struct {
	name, title string
	us, them    opener
}

var (
	namedKind     = kind{"named", "Name", withOption(func() scheduler.TaskOption { return scheduler.Name("task") }), openAfterFunc}
	valuesKind    = kind{"values", "Values", withOption(func() scheduler.TaskOption { return scheduler.Values(request) }), timerOf(valuesByHand)}
	timeoutKind   = kind{"timeout", "Timeout", withOption(func() scheduler.TaskOption { return scheduler.Timeout(time.Minute) }), timerOf(timeoutByHand)}
	decoratedKind = kind{"decorated", "a decorator", call(schedule).open(scheduler.WithDecorateTask(decorate)), timerOf(decoratedByHand)}
	jitterKind    = kind{"jitter", "Jitter", withOption(func() scheduler.TaskOption { return scheduler.Jitter(tick) }), jitterByHand}
	retryKind     = kind{"retry", "Retry, with a first attempt that fails", retryOurs, timerOf(retryByHand)}
	atKind        = kind{"at", "ScheduleAt", call(scheduleAt).open(), atByHand}
	tiedKind      = kind{"cancel-with", "CancelWith a context that outlives it", tiedOurs, tiedByHand}
	keyedKind     = kind{"keyed", "Keyed, with integer keys", byKey(keyedOurs[int]), byKey(keyedByHand[int])}
)

// waiting measures the calls on each kind of task while it is far off.
func waiting() (all []workload) {
	for _, k := range []kind{
		namedKind, valuesKind, timeoutKind, decoratedKind, jitterKind, retryKind, atKind, tiedKind, keyedKind,
		{"rate", "ScheduleAtFixedRate", call(scheduleHourly).open(), loops(time.Hour, 0, catchUp)},
		{"cron", "ScheduleOn with a cron spec, beside a timer that asks robfig/cron for its times", cronOurs, cronByHand},
	} {
		all = append(all, k.workload("wait-", cycle, phases))
	}
	return append(all, workload{
		name: "reset", title: "Reset in one direction", points: wideSizes, sides: body(resetBothWays).onBoth(),
		metrics: []metric{figure("earlier", "to earlier, ns"), {key: "later", label: "to later, ns", main: true}},
	}, workload{
		name: "pause", title: "Pause + Resume", points: wideSizes, metrics: costs("task"), sides: body(pauseAll).versus(pauseOurs, pauseByHand),
	})
}

func (k kind) workload(prefix string, b body, metrics []metric) workload {
	w := workload{name: prefix + k.name, title: k.title, points: wideSizes, metrics: metrics, sides: b.versus(k.us, k.them)}
	if k.name == keyedKind.name {
		w.sides[1].name = timerMapped
	}
	return w
}

func schedule(s *scheduler.Scheduler, d time.Duration, fn scheduler.Func) (*scheduler.Task, error) {
	return s.Schedule(d, fn)
}

func scheduleAt(s *scheduler.Scheduler, d time.Duration, fn scheduler.Func) (*scheduler.Task, error) {
	return s.ScheduleAt(time.Now().Add(d), fn)
}

func scheduleHourly(s *scheduler.Scheduler, d time.Duration, fn scheduler.Func) (*scheduler.Task, error) {
	return s.ScheduleAtFixedRate(d, time.Hour, fn)
}

func withOption(option func() scheduler.TaskOption) opener {
	return call(func(s *scheduler.Scheduler, d time.Duration, fn scheduler.Func) (*scheduler.Task, error) {
		return s.Schedule(d, fn, option())
	}).open()
}

// timerOf is a peer whose timers come from start.
func timerOf(start func(time.Duration, scheduler.Func) *time.Timer) opener {
	return func(*trial) timers {
		p := runtimeTimers()
		p.after = func(_ int, d time.Duration, j job) *time.Timer { return start(d, j.fn) }
		return p
	}
}

func valuesByHand(d time.Duration, fn scheduler.Func) *time.Timer {
	ctx := request
	return time.AfterFunc(d, func() { check(fn(context.WithoutCancel(ctx))) })
}

func timeoutByHand(d time.Duration, fn scheduler.Func) *time.Timer {
	return time.AfterFunc(d, func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		check(fn(ctx))
	})
}

func decoratedByHand(d time.Duration, fn scheduler.Func) *time.Timer {
	return time.AfterFunc(d, func() { check(fn(context.Background())) })
}

func jitterByHand(*trial) timers {
	p := runtimeTimers()
	p.after = func(_ int, d time.Duration, j job) *time.Timer { return time.AfterFunc(d+rand.N(tick), j.plain) }
	return p
}

func atByHand(*trial) timers {
	p := runtimeTimers()
	p.after = func(_ int, d time.Duration, j job) *time.Timer {
		return time.AfterFunc(time.Until(time.Now().Add(d)), j.plain)
	}
	return p
}

var errFirstAttempt = errors.New("the first attempt fails")

func retryOurs(t *trial) timers {
	backoff := scheduler.ExponentialBackoff(2, 2*tick, 2*tick)
	return call(func(s *scheduler.Scheduler, d time.Duration, fn scheduler.Func) (*scheduler.Task, error) {
		return s.Schedule(d, failOnce(fn), scheduler.Retry(backoff))
	}).open(scheduler.WithErrorHandler(func(context.Context, scheduler.Failure) {}))(t)
}

func retryByHand(d time.Duration, fn scheduler.Func) *time.Timer {
	return attemptAfter(d, failOnce(fn))
}

func attemptAfter(d time.Duration, fn scheduler.Func) *time.Timer {
	return time.AfterFunc(d, func() {
		if fn(context.Background()) != nil {
			attemptAfter(tick+rand.N(tick), fn)
		}
	})
}

func failOnce(fn scheduler.Func) scheduler.Func {
	next := errFirstAttempt
	return func(ctx context.Context) (err error) {
		check(fn(ctx))
		err, next = next, nil
		return err
	}
}

// lasting returns a context that can end, and does so with the trial.
func (t *trial) lasting() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	t.closers = append(t.closers, func() error { cancel(); return nil })
	return ctx
}

func tiedOurs(t *trial) timers {
	ctx := t.lasting()
	return withOption(func() scheduler.TaskOption { return scheduler.CancelWith(ctx) })(t)
}

// tiedByHand stops its timers when the context ends. Each must also let go of the context.
func tiedByHand(t *trial) timers {
	type tied struct {
		timer   *time.Timer
		release func() bool
		mu      sync.Mutex // either function may be called before both fields are set
	}
	ctx := t.lasting()
	return &peer[*tied]{
		after: func(_ int, d time.Duration, j job) *tied {
			h, fn := &tied{}, j.fn
			h.mu.Lock()
			defer h.mu.Unlock()
			h.timer = time.AfterFunc(d, func() {
				h.mu.Lock()
				h.release()
				h.mu.Unlock()
				check(fn(ctx))
			})
			h.release = context.AfterFunc(ctx, func() { h.timer.Stop() })
			return h
		},
		reset: func(h *tied, d time.Duration, _ job) bool { return h.timer.Reset(d) },
		stop:  func(h *tied) bool { return h.release() && h.timer.Stop() },
	}
}

// byKey is a peer whose handles are keys, and whose one function looks its work up.
func byKey(open keyedOpener[int]) opener {
	return func(t *trial) timers {
		jobs := make([]func(), t.Size)
		clear(jobs) // takes the page faults now
		k := open(t, func(key int) { jobs[key]() })
		return &peer[int]{
			after: func(key int, d time.Duration, j job) int {
				jobs[key] = j.plain
				check(k.Set(key, d))
				return key
			},
			reset: func(key int, d time.Duration, _ job) bool { return k.Set(key, d) == nil },
			stop:  k.Stop,
		}
	}
}

// loops is a peer of timers that set themselves again, for so many runs, or with 0 for ever.
func loops(period time.Duration, runs int, next nextSlot) opener {
	return func(*trial) timers {
		return loopsOf(period, runs, next, func(d time.Duration) time.Duration { return d })
	}
}

func loopsOf(period time.Duration, runs int, next nextSlot, first func(delay time.Duration) time.Duration) timers {
	return &peer[*loop]{
		after: func(_ int, d time.Duration, j job) *loop {
			return (&loop{f: j.plain, period: period, left: runs, next: next}).start(first(d))
		},
		reset: func(l *loop, d time.Duration, _ job) bool { return l.reset(d) },
		stop:  (*loop).stop,
	}
}

// loopsUntil is loops for times that come from the wall clock.
func loopsUntil(runs int, until func() time.Duration) timers {
	next := func(_, _, now time.Duration) time.Duration { return now + until() }
	return loopsOf(0, runs, next, func(time.Duration) time.Duration { return until() })
}

// dailySpec names a time of day that is half a day away.
func dailySpec() string { return fmt.Sprintf("30 %d * * *", (time.Now().Hour()+12)%24) }

func cronOurs(t *trial) timers {
	trigger := must(cron.Parse(dailySpec(), time.Local))
	return call(func(s *scheduler.Scheduler, _ time.Duration, fn scheduler.Func) (*scheduler.Task, error) {
		return s.ScheduleOn(trigger, fn)
	}).open()(t)
}

func cronByHand(*trial) timers {
	times := must(robfig.ParseStandard(dailySpec()))
	return loopsUntil(0, func() time.Duration {
		at := time.Now()
		return times.Next(at).Sub(at)
	})
}

func resetBothWays(t *trial, p timers) {
	first, earlier, later := uniform(2*time.Hour, 3*time.Hour).table(t.Size), farOff.table(t.Size), uniform(3*time.Hour, 4*time.Hour).table(t.Size)
	p.reserve(t.Size)
	t.profile()
	l := laps{}
	l.record(t, t.rounds(func() {
		keepAll(p, first)
		settleIfLarge(t.Size)
		p.shuffle()
		l.time("earlier", func() { moveAll(p, earlier) })
		p.shuffle()
		l.time("later", func() { moveAll(p, later) })
		cancelAll(p, t.Size)
	}))
}

// settleIfLarge keeps the collection that a large set-up has begun out of the phase that follows.
func settleIfLarge(size int) {
	if size >= large {
		settle()
	}
}

// pauseAll pauses every task, with its peer's stop, and resumes every task, with its reset.
func pauseAll(t *trial, p timers) {
	t.fill(p)
	p.shuffle()
	t.each(func() {
		cancelAll(p, t.Size)
		for i := range t.Size {
			held(p.move(i, 0, never))
		}
	})
}

func pauseOurs(t *trial) timers {
	p := oursOn(t.scheduler(workers))
	p.stop = func(h *scheduler.Task) bool { return h.Pause() }
	p.reset = func(h *scheduler.Task, _ time.Duration, _ job) bool { return h.Resume() }
	return p
}

func pauseByHand(*trial) timers {
	type pausable struct {
		timer *time.Timer
		due   time.Duration
	}
	return &peer[pausable]{
		after: func(_ int, d time.Duration, j job) pausable { return pausable{time.AfterFunc(d, j.plain), now() + d} },
		stop:  func(h pausable) bool { return h.timer.Stop() },
		reset: func(h pausable, _ time.Duration, _ job) bool { return !h.timer.Reset(h.due - now()) },
	}
}
