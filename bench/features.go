package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	robfig "github.com/robfig/cron/v3"
	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/cron"
)

const (
	withContext = "scheduler+context" // ours, with package context in place of the option
	timerMapped = "map+AfterFunc"
)

// noDearerThanContext is the target of options that stand in for package context.
var noDearerThanContext = []target{over(1), {against: withContext, factor: 1}}

func features() []workload {
	type key struct{}
	request := context.WithValue(context.Background(), key{}, "value")
	versus := func(name, title string, b body, us, them opener) workload {
		return workload{name: name, title: title, metrics: cpuOnly, sides: []side{b.on(ours, us), b.on(afterFunc, them)}}
	}
	twice := flow{delays: equal(tick), runs: 2}.body()
	missed := func(name, title string, policy scheduler.MissedPolicy, next nextSlot) workload {
		return versus(name, title, twice, call(func(s *scheduler.Scheduler, d time.Duration, fn scheduler.Func) (*scheduler.Task, error) {
			return s.ScheduleAtFixedRate(d, tick, fn, scheduler.MaxRuns(2), scheduler.OnMissed(policy))
		}).open(), loopTwice(next))
	}
	keyedMetrics := []metric{
		figure("schedule", "Set of a new key, ns"),
		figure("reset", "Set of a live key, ns", target{timerMapped, 2, million}),
		figure("reset.allocs", "Set of a live key, allocations", zero),
		figure("stop", "Stop, ns"),
		figure("task.cpu", "all three, CPU ns"),
		figure("bytes", "bytes a key", target{timerMapped, 1 / 0.7, million}),
	}
	return inSection("features", threeSizes, []workload{
		versus("values", "Values", soon,
			withOption(func() scheduler.TaskOption { return scheduler.Values(request) }),
			byHand(func(d time.Duration, j job) {
				fn := j.fn
				time.AfterFunc(d, func() { check(fn(context.WithoutCancel(request))) })
			})),
		timeout("timeout", "Timeout", soon),
		timeout("timeout-done", "Timeout, and the run reads ctx.Done()", flow{delays: equal(tick), watch: true}.body()),
		cancelWith(),
		{
			name: "cancel-group", checksItself: true, title: "CancelWith, then the context ends", metrics: cpuOnly,
			sides: []side{{name: ours, run: cancelGroupOurs}, {name: afterFunc, run: cancelGroupByHand}},
		},
		versus("jitter", "Jitter", soon,
			withOption(func() scheduler.TaskOption { return scheduler.Jitter(tick) }),
			byHand(func(d time.Duration, j job) { time.AfterFunc(d+rand.N(tick), j.plain) })),
		versus("max-runs", "Fixed delay, MaxRuns(2)", twice,
			call(func(s *scheduler.Scheduler, d time.Duration, fn scheduler.Func) (*scheduler.Task, error) {
				return s.ScheduleWithFixedDelay(d, tick, fn, scheduler.MaxRuns(2))
			}).open(), loopTwice(fixedDelay)),
		missed("catch-up", "Fixed rate, CatchUp, two runs", scheduler.CatchUp, catchUp),
		missed("coalesce", "Fixed rate, Coalesce, two runs", scheduler.Coalesce, coalesce),
		missed("skip", "Fixed rate, Skip, two runs", scheduler.Skip, skip),
		versus("retry", "Retry after one failure", twice, retryOurs(), byHand(retryByHand)),
		shutdown("drop", "DropOnShutdown, then Shutdown", scheduler.DropOnShutdown, false),
		shutdown("flush", "FlushOnShutdown, then Shutdown", scheduler.FlushOnShutdown, true),
		{
			name: "pause", checksItself: true, title: "Pause + Resume", metrics: both,
			sides: []side{body(pauseAll).on(ours, pauseOurs), body(pauseAll).on(afterFunc, pauseByHand)},
		},
		versus("schedule-at", "ScheduleAt", soon,
			call(func(s *scheduler.Scheduler, d time.Duration, fn scheduler.Func) (*scheduler.Task, error) {
				return s.ScheduleAt(time.Now().Add(d), fn)
			}).open(),
			byHand(func(d time.Duration, j job) { time.AfterFunc(time.Until(time.Now().Add(d)), j.plain) })),
		versus("every", "ScheduleOn with Every, two runs", flow{delays: equal(0), runs: 2}.body(),
			call(func(s *scheduler.Scheduler, _ time.Duration, fn scheduler.Func) (*scheduler.Task, error) {
				return s.ScheduleOn(scheduler.Every(tick), fn, scheduler.MaxRuns(2))
			}).open(),
			byHand(func(_ time.Duration, j job) {
				l := &loop{f: j.plain, period: tick, left: 2, next: func(_, _, now time.Duration) time.Duration { return now + untilTick() }}
				l.start(untilTick(), l.run)
			})),
		{
			name: "cron", checksItself: true, title: "ScheduleOn with a cron spec, then Stop",
			metrics: []metric{cpuUsed, figure("bytes", "bytes a task")},
			sides:   []side{body(cycle).on(ours, cronOurs), body(cycle).on("AfterFunc+cron", cronByHand)},
		},
		{
			name: "keyed-set", checksItself: true, title: "Keyed", metrics: keyedMetrics,
			sides: []side{body(cycle).on(ours, openKeyed), body(cycle).on(timerMapped, openTimerMap)},
		},
		{
			name: "keyed-run", title: "Keyed, from Set to the run 1 ms later",
			metrics: []metric{figure("task", "ns a key", target{workQueue, 2, million}), figure("task.cpu", "CPU ns a key")},
			sides:   []side{soon.on(ours, openKeyed), soon.on(workQueue, openWorkqueue), soon.on(timerMapped, openTimerMap)},
		},
	})
}

func untilTick() time.Duration { return tick - time.Duration(time.Now().UnixNano())%tick }

func loopTwice(next nextSlot) opener {
	return byHand(func(d time.Duration, j job) {
		l := &loop{f: j.plain, period: tick, left: 2, next: next}
		l.start(d, l.run)
	})
}

func timeout(name, title string, b body) workload {
	limited := func(ctx context.Context, fn scheduler.Func) error {
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		return fn(ctx)
	}
	return workload{name: name, title: title, metrics: []metric{figure(cpuUsed.key, cpuUsed.label, noDearerThanContext...)}, sides: []side{
		b.on(ours, withOption(func() scheduler.TaskOption { return scheduler.Timeout(time.Minute) })),
		b.on(afterFunc, byHand(func(d time.Duration, j job) {
			fn := j.fn
			time.AfterFunc(d, func() { check(limited(context.Background(), fn)) })
		})),
		b.on(withContext, call(func(s *scheduler.Scheduler, d time.Duration, fn scheduler.Func) (*scheduler.Task, error) {
			return s.Schedule(d, func(ctx context.Context) error { return limited(ctx, fn) })
		}).open()),
	}}
}

// cancelWith ties tasks to one context that outlives them, so each must also let go of it.
func cancelWith() workload {
	group := func(t *trial) context.Context {
		ctx, cancel := context.WithCancel(context.Background())
		t.closers = append(t.closers, func() error { cancel(); return nil })
		return ctx
	}
	return workload{
		name: "cancel-with", checksItself: true, title: "CancelWith, then Stop",
		metrics: []metric{figure(cpuUsed.key, cpuUsed.label, noDearerThanContext...), figure("bytes", "bytes a task")},
		sides: []side{
			body(cycle).on(ours, func(t *trial) timers {
				ctx := group(t)
				return withOption(func() scheduler.TaskOption { return scheduler.CancelWith(ctx) })(t)
			}),
			body(cycle).on(afterFunc, func(t *trial) timers { return tiedTo(group(t), runtimeTimers()) }),
			body(cycle).on(withContext, func(t *trial) timers { return tiedTo(group(t), oursOn(t.scheduler(workers))) }),
		},
	}
}

// tiedTo stops the tasks of p when ctx ends.
func tiedTo[H any](ctx context.Context, p *peer[H]) timers {
	type tied struct {
		task    H
		release func() bool
	}
	return &peer[*tied]{
		after: func(i int, d time.Duration, j job) *tied {
			h := &tied{}
			h.task = p.after(i, d, j)
			h.release = context.AfterFunc(ctx, func() { p.stop(h.task) })
			return h
		},
		stop: func(h *tied) bool { return h.release() && p.stop(h.task) },
	}
}

func cancelGroupOurs(t *trial) {
	s, delays := t.scheduler(workers), farOff.table(t.Size)
	t.each(func() {
		ctx, cancel := context.WithCancel(context.Background())
		var last *scheduler.Task
		for _, d := range delays {
			last = must(s.Schedule(d, never.fn, scheduler.CancelWith(ctx)))
		}
		cancel()
		<-last.Done()
		for s.Stats().Pending > 0 {
			time.Sleep(tick)
		}
	})
}

func cancelGroupByHand(t *trial) {
	delays := farOff.table(t.Size)
	t.each(func() {
		ctx, cancel := context.WithCancel(context.Background())
		t.expect(t.Size)
		for _, d := range delays {
			timer := time.AfterFunc(d, never.plain)
			context.AfterFunc(ctx, func() {
				held(timer.Stop())
				t.count(1)
			})
		}
		cancel()
		t.wait()
	})
}

var errFirstAttempt = errors.New("the first attempt fails")

func retryOurs() opener {
	backoff := scheduler.ExponentialBackoff(2, 2*tick, 2*tick)
	return call(func(s *scheduler.Scheduler, d time.Duration, fn scheduler.Func) (*scheduler.Task, error) {
		return s.Schedule(d, failOnce(fn), scheduler.Retry(backoff))
	}).open(scheduler.WithErrorHandler(func(context.Context, scheduler.Failure) {}))
}

func retryByHand(d time.Duration, j job) {
	fn := failOnce(j.fn)
	var attempt func()
	attempt = func() {
		if fn(context.Background()) != nil {
			time.AfterFunc(tick+rand.N(tick), attempt)
		}
	}
	time.AfterFunc(d, attempt)
}

func failOnce(fn scheduler.Func) scheduler.Func {
	next := errFirstAttempt
	return func(ctx context.Context) (err error) {
		check(fn(ctx))
		err, next = next, nil
		return err
	}
}

// shutdown schedules far-off tasks and shuts down, which runs them if flush is set.
func shutdown(name, title string, option func() scheduler.TaskOption, flush bool) workload {
	rounds := func(t *trial, round func(delays []time.Duration, next func() job)) {
		delays := farOff.table(t.Size)
		t.each(func() {
			if !flush {
				round(delays, func() job { return never })
				return
			}
			t.expect(t.Size)
			round(delays, func() job { return t.job(0, 1) })
			t.wait()
		})
	}
	return workload{name: name, checksItself: !flush, title: title, metrics: both, sides: []side{
		{name: ours, run: func(t *trial) {
			rounds(t, func(delays []time.Duration, next func() job) {
				s := must(scheduler.New(workers))
				for _, d := range delays {
					must(s.Schedule(d, next().fn, option()))
				}
				check(s.Shutdown(context.Background()))
			})
		}},
		{name: timerMapped, run: func(t *trial) {
			rounds(t, func(delays []time.Duration, next func() job) {
				m := newTimerMap(func(int) { next().plain() })
				for key, d := range delays {
					m.set(key, d)
				}
				m.shutDown(flush)
			})
		}},
	}}
}

// pauseAll pauses every task, with its peer's stop, and resumes every task, with its reset.
func pauseAll(t *trial, p timers) {
	t.fill(p, 0)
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

// dailySpec names a time of day that is half a day away.
func dailySpec() string { return fmt.Sprintf("30 %d * * *", (time.Now().Hour()+12)%24) }

func cronOurs(t *trial) timers {
	trigger := must(cron.Parse(dailySpec(), time.Local))
	return call(func(s *scheduler.Scheduler, _ time.Duration, fn scheduler.Func) (*scheduler.Task, error) {
		return s.ScheduleOn(trigger, fn)
	}).open()(t)
}

func cronByHand(*trial) timers {
	schedule := must(robfig.ParseStandard(dailySpec()))
	until := func() time.Duration { return time.Until(schedule.Next(time.Now())) }
	next := func(_, _, now time.Duration) time.Duration { return now + until() }
	return &peer[*loop]{
		after: func(_ int, _ time.Duration, j job) *loop {
			l := &loop{f: j.plain, next: next}
			l.start(until(), l.run)
			return l
		},
		stop: func(l *loop) bool { return l.timer.Stop() },
	}
}

func openKeyed(t *trial) timers {
	jobs := make([]job, t.Size)
	k := must(scheduler.NewKeyed(t.scheduler(workers), func(ctx context.Context, key int) error { return jobs[key].fn(ctx) }))
	return byKey(jobs, func(key int, d time.Duration) { check(k.Set(key, d)) }, k.Stop)
}

func openTimerMap(t *trial) timers {
	jobs := make([]job, t.Size)
	m := newTimerMap(func(key int) { jobs[key].plain() })
	return byKey(jobs, m.set, m.stop)
}

// byKey is a peer whose handles are keys, and whose one function looks its work up in jobs.
func byKey(jobs []job, set func(int, time.Duration), stop func(int) bool) timers {
	clear(jobs) // takes the page faults now
	return &peer[int]{
		after: func(key int, d time.Duration, j job) int {
			jobs[key] = j
			set(key, d)
			return key
		},
		reset: func(key int, d time.Duration, _ job) bool {
			set(key, d)
			return true
		},
		stop: stop,
	}
}
