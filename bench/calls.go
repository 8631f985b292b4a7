package main

import (
	"context"
	"log"
	"slices"
	"time"

	"github.com/scheduler/scheduler"
	"golang.org/x/sync/errgroup"
)

// calls measures results, groups, shutdowns and the life of a small scheduler.
func calls() []workload {
	short := append(costs("scheduler"), figure("op.allocs", "allocations"))
	return []workload{{
		name: "call", title: "Call + Get", points: wideSizes, metrics: costs("task"), audited: true,
		sides: []side{{ours, callOurs}, {goroutine, callByHand}},
	}, {
		name: "invoke-all", title: "InvokeAll", points: wideSizes, metrics: costs("task"), audited: true,
		sides: []side{{ours, invokeOurs}, {"errgroup", invokeByHand}},
	}, {
		name: "cancel-group", title: "CancelWith, then the context ends", points: wideSizes, metrics: cpuOnly,
		sides: []side{{ours, cancelGroupOurs}, {afterFunc, cancelGroupByHand}},
	},
		ending{option: scheduler.DropOnShutdown, end: drain}.workload("drop", "DropOnShutdown, then Shutdown", wideSizes),
		ending{option: scheduler.FlushOnShutdown, end: drain, flush: true}.workload("flush", "FlushOnShutdown, then Shutdown", wideSizes),
		ending{end: (*scheduler.Scheduler).Close}.workload("close", "Close with tasks pending", wideSizes),
		{
			name: "small-stop", title: "New, schedule all, Stop all, Close", points: sizes(1, 10, 100), metrics: short,
			sides: []side{{ours, shortLifeOurs}, {afterFunc, shortLifeByHand}},
		}, {
			name: "small-run", title: "New, Submit all, Shutdown", points: sizes(1, 10, 100), metrics: short,
			sides: []side{{ours, shortPoolOurs}, {channelPool, shortPoolByHand}},
		}}
}

type valueFunc = func(context.Context) (int, error)

// valued runs rounds of functions that return 1. The round returns the sum of what it got back.
func (t *trial) valued(round func(fns []valueFunc) int) {
	value := func(j job) valueFunc { return func(ctx context.Context) (int, error) { return 1, j.fn(ctx) } }
	fns := slices.Repeat([]valueFunc{value(t.counted)}, t.Size)
	t.each(func() {
		if t.Audit {
			for i := range fns {
				fns[i] = value(t.job(0, 1))
			}
		}
		t.expect(t.Size)
		if sum := round(fns); sum != t.Size {
			log.Fatalf("%d results from %d functions", sum, t.Size)
		}
		t.wait()
	})
}

func sumFutures(futures []*scheduler.Future[int]) (sum int) {
	for _, f := range futures {
		sum += must(f.Get(context.Background()))
	}
	return sum
}

func callOurs(t *trial) {
	s, futures := t.scheduler(workers), make([]*scheduler.Future[int], t.Size)
	t.valued(func(fns []valueFunc) int {
		for i, fn := range fns {
			futures[i] = must(scheduler.Call(s, 0, fn))
		}
		return sumFutures(futures)
	})
}

func callByHand(t *trial) {
	type result struct {
		value int
		err   error
	}
	futures := make([]chan result, t.Size)
	t.valued(func(fns []valueFunc) (sum int) {
		for i, fn := range fns {
			future := make(chan result, 1)
			futures[i] = future
			go func() {
				value, err := fn(context.Background())
				future <- result{value, err}
			}()
		}
		for _, future := range futures {
			r := <-future
			sum += must(r.value, r.err)
		}
		return sum
	})
}

func invokeOurs(t *trial) {
	s := t.scheduler(workers)
	t.valued(func(fns []valueFunc) int {
		return sumFutures(must(scheduler.InvokeAll(context.Background(), s, fns...)))
	})
}

func invokeByHand(t *trial) {
	t.valued(func(fns []valueFunc) (sum int) {
		g, ctx := errgroup.WithContext(context.Background())
		g.SetLimit(workers)
		values := make([]int, len(fns))
		for i, fn := range fns {
			g.Go(func() (err error) {
				values[i], err = fn(ctx)
				return err
			})
		}
		check(g.Wait())
		for _, v := range values {
			sum += v
		}
		return sum
	})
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

func drain(s *scheduler.Scheduler) error { return s.Shutdown(context.Background()) }

// An ending is a way to shut down with far-off tasks pending.
type ending struct {
	option func() scheduler.TaskOption // or nil
	end    func(*scheduler.Scheduler) error
	flush  bool // the tasks then run
}

func (e ending) workload(name, title string, points []point) workload {
	return workload{
		name: name, title: title, points: points, audited: e.flush, sides: []side{{ours, e.ours}, {timerMapped, e.byHand}},
		metrics: []metric{figure("op", "ns a task, scheduling included"), {key: "end", label: "ns a task to shut down", main: true}},
	}
}

// rounds repeats fill, which schedules a task for each delay and returns the function that shuts down.
func (e ending) rounds(t *trial, fill func(delays []time.Duration, next func() job) (end func())) {
	delays, next, l := farOff.table(t.Size), func() job { return never }, laps{}
	if e.flush {
		next = func() job { return t.job(0, 1) }
	}
	t.cost("op", func() int {
		tasks := t.rounds(func() {
			if e.flush {
				t.expect(t.Size)
				defer t.wait()
			}
			l.time("end", fill(delays, next))
		})
		l.record(t, tasks)
		return tasks
	})
}

func (e ending) ours(t *trial) {
	e.rounds(t, func(delays []time.Duration, next func() job) func() {
		s := must(scheduler.New(workers))
		for _, d := range delays {
			if e.option == nil {
				must(s.Schedule(d, next().fn))
			} else {
				must(s.Schedule(d, next().fn, e.option()))
			}
		}
		return func() {
			check(e.end(s))
			if st := s.Stats(); st.Runs+st.Canceled != uint64(len(delays)) {
				log.Fatalf("of %d tasks, %d ran and %d were canceled", len(delays), st.Runs, st.Canceled)
			}
		}
	})
}

func (e ending) byHand(t *trial) {
	e.rounds(t, func(delays []time.Duration, next func() job) func() {
		m := newTimerMap(func(int) { next().plain() })
		for key, d := range delays {
			check(m.Set(key, d))
		}
		return func() { held(m.shutDown(e.flush) == len(delays)) }
	})
}

func (t *trial) lives(life func()) { t.cost("op", func() int { return t.times(life) }) }

func shortLifeOurs(t *trial) {
	delays, tasks := farOff.table(t.Size), make([]*scheduler.Task, t.Size)
	t.lives(func() {
		s := must(scheduler.New(workers))
		for i, d := range delays {
			tasks[i] = must(s.Schedule(d, never.fn))
		}
		for _, task := range tasks {
			held(task.Stop())
		}
		check(s.Close())
	})
}

func shortLifeByHand(t *trial) {
	delays, tasks := farOff.table(t.Size), make([]*time.Timer, t.Size)
	t.lives(func() {
		for i, d := range delays {
			tasks[i] = time.AfterFunc(d, never.plain)
		}
		for _, task := range tasks {
			held(task.Stop())
		}
	})
}

func shortPoolOurs(t *trial) {
	t.lives(func() {
		t.expect(t.Size)
		s := must(scheduler.New(workers))
		for range t.Size {
			must(s.Submit(t.counted.fn))
		}
		check(drain(s))
		t.wait()
	})
}

func shortPoolByHand(t *trial) {
	t.lives(func() {
		t.expect(t.Size)
		p := newPoolFor(workers, t.Size)
		for range t.Size {
			p.work <- t.counted.plain
		}
		p.close()
		t.wait()
	})
}
