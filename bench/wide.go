package main

import (
	"context"
	"fmt"
	"log"
	"slices"
	"time"

	"github.com/scheduler/scheduler"
	"golang.org/x/sync/errgroup"
)

const (
	goroutine   = "go"
	channelPool = "pool"
	plainTask   = "plain" // ours, without the option in question
)

var (
	elapsed  = figure("task", "ns a task")
	cpuUsed  = figure("task.cpu", "CPU ns a task")
	worstLag = figure("worst", "worst lateness, µs")

	both, cpuOnly = []metric{elapsed, cpuUsed}, []metric{cpuUsed}

	atOnce = flow{delays: equal(0)}.body()
	soon   = flow{delays: equal(tick)}.body()
)

func wide() []workload {
	watching := flow{delays: equal(0), watch: true}.body()
	shaped := func(name, title string, f flow) workload {
		return workload{name: "delays-" + name, title: title, metrics: cpuOnly, sides: f.body().onBoth()}
	}
	all := []workload{
		{name: "submit", title: "Submit", metrics: both, sides: submitters(atOnce, workers)},
		{name: "round-trip", title: "Submit and wait, among pending tasks", metrics: both, sides: submitters(roundTrip, workers)},
		{name: "call", title: "Call + Get", metrics: both, sides: []side{{name: ours, run: callOurs}, {name: goroutine, run: callByHand}}},
		{name: "invoke-all", title: "InvokeAll", metrics: both, sides: []side{{name: ours, run: invokeOurs}, {name: "errgroup", run: invokeByHand}}},
		{name: "ctx-done", title: "A run that reads ctx.Done()", metrics: both, sides: []side{
			watching.on(ours, openOurs),
			watching.on(goroutine, byHand(func(_ time.Duration, j job) {
				go func() {
					ctx, cancel := context.WithCancel(context.Background())
					defer cancel()
					check(j.fn(ctx))
				}()
			})),
		}},
		{name: "named", title: "A named task", metrics: cpuOnly, sides: []side{
			soon.on(ours, withOption(func() scheduler.TaskOption { return scheduler.Name("task") })),
			soon.on(plainTask, openOurs), soon.on(afterFunc, openAfterFunc),
		}},
		{name: "decorated", title: "A decorated task", metrics: cpuOnly, sides: []side{
			soon.on(ours, func(t *trial) timers { return oursOn(t.scheduler(workers, scheduler.WithDecorateTask(decorate))) }),
			soon.on(afterFunc, byHand(func(d time.Duration, j job) {
				f := j.plain
				time.AfterFunc(d, func() { f() })
			})),
		}},
		shaped("equal", "Delays all 30 s, then Stop", flow{delays: equal(30 * time.Second), stop: true}),
		shaped("rising", "Delays rising from 10 s to 1 h, then Stop", flow{delays: ramp(10*time.Second, time.Hour), stop: true}),
		shaped("falling", "Delays falling from 1 h to 10 s, then Stop", flow{delays: ramp(time.Hour, 10*time.Second), stop: true}),
		shaped("log", "Delays log-uniform from 1 µs to a day, then Stop", flow{delays: logUniform(time.Microsecond, 24*time.Hour), stop: true}),
		shaped("short", "Delays of 1 to 50 ms, all run", flow{delays: uniform(tick, 50*tick)}),
		{
			name: "reset", checksItself: true, title: "Reset", sides: body(resetBothWays).onBoth(),
			metrics: []metric{figure("earlier", "to earlier, ns"), figure("later", "to later, ns")},
		},
		{name: "postponed", title: "Schedule, Reset to later, and run", metrics: cpuOnly, sides: body(postponed).onBoth()},
	}
	for _, n := range []int{1, 4, 64, 1000} {
		all = append(all, workload{
			name: fmt.Sprint("workers-", n), title: fmt.Sprint("Submit to a pool of ", n), metrics: []metric{elapsed},
			sides: slices.DeleteFunc(submitters(atOnce, n), func(s side) bool { return s.name == goroutine }),
		})
	}
	all = append(all, workload{
		name: "beat-stats", checksItself: true, title: "Stats beside a 1 ms heartbeat", metrics: []metric{figure("call", "ns a call"), worstLag},
		sides: []side{{name: ours, run: inspect(1000, func(s *scheduler.Scheduler) int { st := s.Stats(); return st.Pending + st.Running })}},
	}, workload{
		name: "beat-tasks", checksItself: true, title: "Tasks beside a 1 ms heartbeat", metrics: []metric{figure("call", "ns a call"), worstLag},
		sides: []side{{name: ours, run: inspect(1, func(s *scheduler.Scheduler) int { return len(s.Tasks()) })}},
	}, workload{
		name: "beat-stop", checksItself: true, title: "Stop of every task beside a 1 ms heartbeat", metrics: []metric{worstLag},
		sides: body(stopBesideHeartbeat).onBoth(),
	}, workload{
		name: "beat-shutdown", checksItself: true, title: "ShutdownNow beside a Stats call each ms",
		metrics: []metric{elapsed, figure("worst", "longest Stats call, µs")}, sides: []side{{name: ours, run: shutdownNow}},
	})
	return append(inSection("wide", threeSizes, all), inSection("small", []int{10}, small())...)
}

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
		delays, schedule := f.delays.table(t.Size), p.start
		if f.stop {
			p.reserve(t.Size)
			schedule = p.keep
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
				schedule(i, d, t.job(d, runs))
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

// byHand is a peer that can only start tasks.
func byHand(start func(time.Duration, job)) opener {
	return func(*trial) timers {
		return &peer[struct{}]{after: func(_ int, d time.Duration, j job) struct{} {
			start(d, j)
			return struct{}{}
		}}
	}
}

// A call is one way to schedule a task on ours.
type call func(*scheduler.Scheduler, time.Duration, scheduler.Func) (*scheduler.Task, error)

// open makes a peer of c. It has no reset, so that it does what its hand-made rivals do.
func (c call) open(opts ...scheduler.Option) opener {
	return func(t *trial) timers {
		s := t.scheduler(workers, opts...)
		p := oursOn(s)
		p.after = func(_ int, d time.Duration, j job) *scheduler.Task { return must(c(s, d, j.fn)) }
		p.reset = nil
		return p
	}
}

// withOption makes the option anew for each task, as code that names it in the call does.
func withOption(option func() scheduler.TaskOption) opener {
	return call(func(s *scheduler.Scheduler, d time.Duration, fn scheduler.Func) (*scheduler.Task, error) {
		return s.Schedule(d, fn, option())
	}).open()
}

func decorate(_ *scheduler.Task, next scheduler.Func) scheduler.Func {
	return func(ctx context.Context) error { return next(ctx) }
}

// submitters are the ways to run a function now. The two without delays ignore tasks that have one.
func submitters(b body, workers int) []side {
	immediate := func(t *trial, start func(func())) timers {
		return byHand(func(d time.Duration, j job) {
			if d == 0 {
				start(j.plain)
			}
		})(t)
	}
	return []side{
		b.on(ours, func(t *trial) timers {
			s := t.scheduler(workers)
			return byHand(func(d time.Duration, j job) {
				if d == 0 {
					must(s.Submit(j.fn))
				} else {
					must(s.Schedule(d, j.fn))
				}
			})(t)
		}),
		b.on(goroutine, func(t *trial) timers { return immediate(t, func(f func()) { go f() }) }),
		b.on(channelPool, func(t *trial) timers {
			work := newPool(workers).work
			return immediate(t, func(f func()) { work <- f })
		}),
	}
}

func roundTrip(t *trial, p timers) {
	const batch = 100
	t.fill(p, 0)
	t.cost("task", func() int {
		return batch * t.times(func() {
			for range batch {
				t.expect(1)
				p.start(0, 0, t.job(0, 1))
				t.wait()
			}
		})
	})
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

func resetBothWays(t *trial, p timers) {
	first, earlier, later := uniform(2*time.Hour, 3*time.Hour).table(t.Size), farOff.table(t.Size), uniform(3*time.Hour, 4*time.Hour).table(t.Size)
	p.reserve(t.Size)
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
	if size >= million {
		settle()
	}
}

// postponed lets both the old and the new deadlines pass, so that work put off by Reset gets done.
func postponed(t *trial, p timers) {
	window := 200 * time.Duration(t.Size)
	offsets := uniform(0, window).table(t.Size)
	p.reserve(t.Size)
	t.each(func() {
		t.expect(t.Size)
		first := now() + t.lead(t.pace())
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
