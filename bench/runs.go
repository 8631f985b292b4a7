package main

import (
	"context"
	"log"
	"time"

	"github.com/scheduler/scheduler"
)

var (
	cpuOnly = costs("task")[1:]

	soon  = flow{delays: equal(tick)}.body()
	twice = flow{delays: equal(tick), runs: 2}.body()
)

// running measures each kind of task from its scheduling to its last run.
func running() (all []workload) {
	add := func(b body, kinds ...kind) {
		for _, k := range kinds {
			w := k.workload("run-", b, cpuOnly)
			w.audited = true
			all = append(all, w)
		}
	}
	plain := func(name, title string) kind { return kind{name, title, openOurs, openAfterFunc} }
	missed := func(name, title string, policy scheduler.MissedPolicy, next nextSlot) kind {
		return kind{name, "two runs at a fixed rate, with " + title, call(
			func(s *scheduler.Scheduler, d time.Duration, fn scheduler.Func) (*scheduler.Task, error) {
				return s.ScheduleAtFixedRate(d, tick, fn, scheduler.MaxRuns(2), scheduler.OnMissed(policy))
			}).open(), loops(tick, 2, next)}
	}
	add(soon, plain("plain", "no option"), namedKind, valuesKind, timeoutKind, decoratedKind, jitterKind, atKind, tiedKind, keyedKind)
	add(flow{delays: equal(tick), watch: true}.body(),
		kind{"timeout-done", "Timeout, and the run reads ctx.Done()", timeoutKind.us, timeoutKind.them})
	add(twice, retryKind,
		kind{"delay", "two runs with a fixed delay", call(twiceWithDelay).open(), loops(tick, 2, fixedDelay)},
		missed("catch-up", "CatchUp", scheduler.CatchUp, catchUp), missed("coalesce", "Coalesce", scheduler.Coalesce, coalesce))
	add(flow{delays: equal(0), runs: 2}.body(), kind{"every", "two runs of ScheduleOn with Every", call(twiceOnTrigger).open(),
		func(*trial) timers { return loopsUntil(2, untilTick) }})
	add(flow{delays: uniform(tick, 50*tick)}.body(), plain("spread", "delays of 1 to 50 ms"))
	add(flow{delays: logUniform(time.Microsecond, 24*time.Hour), stop: true}.body(),
		plain("mixed", "delays from 1 µs to a day; those that have not run are stopped"))
	add(postponed, plain("postponed", "Reset to later before the run"))
	return all
}

func twiceWithDelay(s *scheduler.Scheduler, d time.Duration, fn scheduler.Func) (*scheduler.Task, error) {
	return s.ScheduleWithFixedDelay(d, tick, fn, scheduler.MaxRuns(2))
}

func twiceOnTrigger(s *scheduler.Scheduler, _ time.Duration, fn scheduler.Func) (*scheduler.Task, error) {
	return s.ScheduleOn(scheduler.Every(tick), fn, scheduler.MaxRuns(2))
}

func untilTick() time.Duration { return tick - time.Duration(time.Now().UnixNano())%tick }

// A flow schedules a round of tasks and waits until each has run or been stopped.
type flow struct {
	delays shape
	runs   int  // of each task, if more than one
	stop   bool // stop those that have not run when all are scheduled
	watch  bool // each run looks at ctx.Done()
}

func (f flow) body() body {
	runs := max(1, f.runs)
	return func(t *trial, p timers) {
		delays, start := f.delays.table(t.Size), p.start
		if f.stop {
			p.reserve(t.Size)
			start = p.keep
		}
		if f.watch {
			t.counted.fn = func(ctx context.Context) error {
				select {
				case <-ctx.Done():
					log.Fatal("a run's context had ended")
				default:
					t.count(1)
				}
				return nil
			}
		}
		t.each(func() {
			t.expect(runs * t.Size)
			for i, d := range delays {
				start(i, d, t.job(d, runs))
			}
			if f.stop {
				stopped := 0
				for i := range delays {
					if p.cancel(i) {
						stopped++
					}
				}
				t.count(stopped)
			}
			t.wait()
		})
	}
}

// postponed lets both the old and the new deadlines pass, so that work put off by Reset gets done.
func postponed(t *trial, p timers) {
	window := 200 * time.Duration(t.Size)
	offsets := uniform(0, window).table(t.Size)
	p.reserve(t.Size)
	t.each(func() {
		t.expect(t.Size)
		first := now() + t.lead(pace)
		for i, offset := range offsets {
			p.keep(i, first+offset-now(), t.jobAt(first+window+offset, 1))
		}
		for i, offset := range offsets {
			delay := first + window + offset - now()
			if i%64 == 0 {
				readyBy(first)
			}
			p.move(i, delay, never)
		}
		readyBy(first)
		t.wait()
	})
}
