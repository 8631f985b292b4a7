package main

import (
	"context"
	"fmt"
	"log"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/scheduler/scheduler"
)

// The delays of timeouts. The first is so short that some do expire on a busy machine.
const (
	shortTimeout  = 20 * time.Millisecond
	middleTimeout = time.Second
	longTimeout   = 30 * time.Second
)

const (
	live  = 10_000 // connections, sessions, or other tasks in the background
	batch = 256    // calls between two looks at the clock
)

func service() (all []workload) {
	add := func(name, title, unit string, sides func(timeout time.Duration) []side) {
		for _, d := range []time.Duration{longTimeout, middleTimeout, shortTimeout} {
			w := workload{name: fmt.Sprint(name, "-", d), title: title, points: callers(live), metrics: costs(unit), sides: sides(d)}
			if d == shortTimeout {
				w.metrics = append(w.metrics, figure("expired", "runs for 1,000 "+unit+"s"))
			}
			if name == "pair" && d == longTimeout {
				w.title, w.points = strings.Replace(title, count(live), count(million), 1), callers(million)
			}
			all = append(all, w)
		}
	}
	add("keepalive", "Reset to later, over 10k timeouts", "Reset", func(d time.Duration) []side { return keepAlive(d).onBoth() })
	add("request", "Schedule + Stop with a cap, a decorator, Name and Values", "pair", func(d time.Duration) []side {
		return pairs(d).versus(openRequests, openRequestsByHand)
	})
	add("pair", "bare Schedule + Stop, among 10k tasks", "pair", func(d time.Duration) []side { return pairs(d).onBoth() })
	add("sessions", "Keyed.Set on 10k string keys, one call in 8 a Stop", "call", func(d time.Duration) []side {
		return []side{
			{ours, func(t *trial) { sessions(t, d, keyedOurs[string]) }},
			{timerMapped, func(t *trial) { sessions(t, d, keyedByHand[string]) }},
		}
	})
	for _, life := range []time.Duration{middleTimeout, shortTimeout} {
		all = append(all, workload{
			name: fmt.Sprint("slow-request-", life), title: fmt.Sprint("50k requests with a timeout of 30s, which end after ", life),
			points: callers(50_000), metrics: costs("pair")[1:], sides: slowRequests(life).versus(openRequests, openRequestsByHand),
		})
	}
	return slices.Concat(all, submits(), []workload{{
		name: "timeout-bytes", title: "a timeout with Name, Timeout and DropOnShutdown, beside a bare timer", points: sizes(100_000),
		metrics: []metric{bytesEach}, sides: body(weigh).versus(call(scheduleWithOptions).open(), openAfterFunc),
	}, {
		name: "heartbeat", title: "a 1 ms heartbeat, while busy goroutines set and stop timeouts", points: []point{{live, 100}},
		metrics: []metric{{key: "beats", label: "beats a second", rate: true}},
		sides:   []side{{ours, heartbeatOurs}, {"Ticker", heartbeatTicker}},
	}})
}

func scheduleWithOptions(s *scheduler.Scheduler, d time.Duration, fn scheduler.Func) (*scheduler.Task, error) {
	return s.Schedule(d, fn, scheduler.Name("timeout"), scheduler.Timeout(time.Minute), scheduler.DropOnShutdown())
}

// fanOut calls f on each calling goroutine, with its share of n slots, and waits for them.
func (t *trial) fanOut(n int, f func(from, to int)) {
	var wg sync.WaitGroup
	for g := range t.Callers {
		wg.Go(func() { f(g*n/t.Callers, (g+1)*n/t.Callers) })
	}
	wg.Wait()
}

// A caller makes batches of calls on its slots for as long as more says, and returns their number.
type caller func(from, to int, more func() bool) (calls int)

// sustain records the cost of a call while all the goroutines make calls, and returns their number.
//
// Goroutines that never block take turns of 10 ms, so with many of them most short timeouts would
// expire. With such a timeout they therefore yield after each batch, as a request's goroutine would.
func (t *trial) sustain(length, timeout time.Duration, slots int, c caller) int {
	var calls atomic.Int64
	t.cost("op", func() int {
		end := now() + length
		more := func() bool {
			if timeout == shortTimeout {
				runtime.Gosched()
			}
			return now() < end
		}
		t.fanOut(slots, func(from, to int) { calls.Add(int64(c(from, to, more))) })
		return int(calls.Load())
	})
	return int(calls.Load())
}

// length is how long a sustained load lasts. It is longer with a large heap, to take in a collection.
func (t *trial) length() time.Duration {
	if t.Size >= million {
		return 5 * t.Span
	}
	return 5 * t.Span / 2
}

// lengthPast also lets the first deadlines pass, so that any work which a Reset puts off gets done.
func (t *trial) lengthPast(timeout time.Duration) time.Duration {
	if timeout == middleTimeout {
		return 11 * t.Span
	}
	return t.length()
}

// An expiries checks that a timeout runs if, and only if, a Stop or a Reset found it gone.
type expiries struct {
	t    *trial
	job  job
	gone atomic.Int64
}

// unknownRuns is expected until the true number is known.
const unknownRuns = 1 << 30

func (t *trial) expiries(timeout time.Duration) *expiries {
	t.expect(unknownRuns)
	if timeout == longTimeout {
		return &expiries{t: t, job: never}
	}
	return &expiries{t: t, job: t.counted}
}

func (e *expiries) note(pending bool) {
	if !pending {
		e.gone.Add(1)
	}
}

// start schedules a timeout in each of the slots, in a random order.
func (e *expiries) start(p timers, from, to int, timeout time.Duration) {
	for _, i := range rand.New(rand.NewPCG(uint64(from), 0)).Perm(to - from) {
		p.keep(from+i, timeout, e.job)
	}
}

func (e *expiries) stop(p timers, from, to int) {
	for i := from; i < to; i++ {
		e.note(p.cancel(i))
	}
}

// balance waits for the runs of the timeouts that expired.
func (e *expiries) balance(calls int) {
	e.t.count(unknownRuns - int(e.gone.Load()))
	e.t.wait()
	e.t.figures["expired"] = 1000 * float64(e.gone.Load()) / float64(calls)
}

// keepAlive is the idle timeout of connections: each goroutine postpones those of its own, in turn.
func keepAlive(timeout time.Duration) body {
	return func(t *trial, p timers) {
		e, n := t.expiries(timeout), max(t.Size, t.Callers)
		p.reserve(n)
		t.fanOut(n, func(from, to int) { e.start(p, from, to, timeout) })
		e.balance(t.sustain(t.lengthPast(timeout), timeout, n, func(from, to int, more func() bool) (calls int) {
			for i := from; calls == 0 || more(); calls += batch {
				for range batch {
					e.note(p.renew(i, timeout, e.job))
					if i++; i == to {
						i = from
					}
				}
			}
			e.stop(p, from, to)
			return calls
		}))
	}
}

// pairs is the timeout of quick requests: each new one replaces the oldest of 1,024 in flight.
func pairs(timeout time.Duration) body {
	const inFlight = 1024
	return func(t *trial, p timers) {
		e := t.expiries(timeout)
		p.reserve(inFlight)
		t.background(p)
		e.balance(t.sustain(t.length(), timeout, inFlight, func(from, to int, more func() bool) (calls int) {
			e.start(p, from, to, timeout)
			for i := from; calls == 0 || more(); calls += batch {
				for range batch {
					e.note(p.cancel(i))
					p.keep(i, timeout, e.job)
					if i++; i == to {
						i = from
					}
				}
			}
			e.stop(p, from, to)
			return calls
		}))
	}
}

// slowRequests stops each timeout only when it has lived for a while.
func slowRequests(life time.Duration) body {
	return func(t *trial, p timers) {
		p.reserve(t.Size)
		t.each(func() {
			t.fanOut(t.Size, func(from, to int) {
				end := now() + min(life, 10*t.Span)
				for i := from; i < to; i++ {
					p.keep(i, longTimeout, never)
				}
				time.Sleep(end - now())
				for i := from; i < to; i++ {
					held(p.cancel(i))
				}
			})
		})
	}
}

type requestKey struct{}

// request stands for the context of a request.
var request = context.WithValue(context.Background(), requestKey{}, "value")

// maxRequests is a cap that is never reached.
const maxRequests = 100 * million

func decorate(_ *scheduler.Task, next scheduler.Func) scheduler.Func {
	return func(ctx context.Context) error { return next(ctx) }
}

var openRequests = call(func(s *scheduler.Scheduler, d time.Duration, fn scheduler.Func) (*scheduler.Task, error) {
	return s.Schedule(d, fn, scheduler.Name("request"), scheduler.Values(request))
}).open(scheduler.WithMaxTasks(maxRequests), scheduler.WithDecorateTask(decorate))

// openRequestsByHand has a counter for the cap, and one closure for the decorator and the values.
func openRequestsByHand(*trial) timers {
	var unfinished atomic.Int64
	return &peer[*time.Timer]{
		after: func(_ int, d time.Duration, j job) *time.Timer {
			if unfinished.Add(1) > maxRequests {
				log.Fatal("too many requests")
			}
			ctx, fn := request, j.fn
			return time.AfterFunc(d, func() {
				defer unfinished.Add(-1)
				check(fn(context.WithoutCancel(ctx)))
			})
		},
		stop: func(timer *time.Timer) bool {
			stopped := timer.Stop()
			if stopped {
				unfinished.Add(-1)
			}
			return stopped
		},
	}
}

func sessionKeys(n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = fmt.Sprintf("session-%016x", scramble(i))
	}
	return keys
}

// sessions has all the goroutines set and stop the same keys, at random.
func sessions(t *trial, timeout time.Duration, open keyedOpener[string]) {
	var runs, stops, stopped atomic.Int64
	keys, k := sessionKeys(t.Size), open(t, func(string) { runs.Add(1) })
	t.fanOut(t.Size, func(from, to int) {
		for _, key := range keys[from:to] {
			check(k.Set(key, timeout))
		}
	})
	calls := t.sustain(t.lengthPast(timeout), timeout, t.Callers, func(g, _ int, more func() bool) (calls int) {
		found, r := 0, rand.NewPCG(uint64(g), 0)
		for ; calls == 0 || more(); calls += batch {
			for i := range batch {
				key := keys[r.Uint64()>>32*uint64(len(keys))>>32]
				if i%8 != 0 {
					check(k.Set(key, timeout))
				} else if k.Stop(key) {
					found++
				}
			}
		}
		stops.Add(int64(calls / 8))
		stopped.Add(int64(found))
		return calls
	})
	t.figures["expired"] = 1000 * float64(runs.Load()) / float64(calls)

	// Seven calls in eight set a key, so about as many of the Stops find one, unless keys expire.
	if timeout == longTimeout && (runs.Load() > 0 || 4*stopped.Load() < 3*stops.Load()) {
		log.Fatalf("%d keys ran, and %d of %d Stops found their key", runs.Load(), stopped.Load(), stops.Load())
	}
	left := k.Len()
	for _, key := range keys {
		if k.Stop(key) {
			left--
		}
	}
	if timeout == longTimeout && left != 0 {
		log.Fatalf("%d keys were lost", left)
	}
	// Whatever state the load left a key in, it must still run when it is set.
	want := runs.Load() + int64(len(keys))
	for _, key := range keys {
		check(k.Set(key, 0))
	}
	for runs.Load() < want || k.Len() > 0 {
		time.Sleep(tick)
	}
}

// heartbeatOurs coalesces, as a Ticker does, so that late beats are not made up.
func heartbeatOurs(t *trial) {
	var beats atomic.Int64
	s := t.scheduler(workers)
	must(s.ScheduleAtFixedRate(tick, tick, jobOf(func() { beats.Add(1) }).fn, scheduler.OnMissed(scheduler.Coalesce)))
	t.countBeats(oursOn(s), &beats)
}

func heartbeatTicker(t *trial) {
	var beats atomic.Int64
	go func() {
		for range time.Tick(tick) {
			beats.Add(1)
		}
	}()
	t.countBeats(oursOn(t.scheduler(workers)), &beats)
}

// countBeats counts from when the first goroutine is busy until the first has finished.
func (t *trial) countBeats(p timers, beats *atomic.Int64) {
	const apart = 16 // slots, so that no two goroutines write to one cache line
	var begin, finish sync.Once
	var before int64
	var start time.Duration
	p.reserve(apart * t.Callers)
	t.background(p)
	t.sustain(10*t.Span, longTimeout, apart*t.Callers, func(slot, _ int, more func() bool) (calls int) {
		begin.Do(func() { before, start = beats.Load(), now() })
		for ; calls == 0 || more(); calls += batch {
			for range batch {
				p.keep(slot, longTimeout, never)
				held(p.cancel(slot))
			}
		}
		finish.Do(func() { t.figures["beats"] = float64(beats.Load()-before) / (now() - start).Seconds() })
		return calls
	})
}
