package main

import (
	"context"
	"log"
	"sync"

	"github.com/alitto/pond/v2"
	"github.com/panjf2000/ants/v2"
)

// A starter opens a pool, and returns the function that hands it a job.
type starter func(*trial) func(job)

func startOurs(t *trial) func(job) {
	s := t.scheduler(workers)
	return func(j job) { must(s.Submit(j.fn)) }
}

func startGoroutine(*trial) func(job) { return func(j job) { go j.plain() } }

func startPond(*trial) func(job) {
	p := pond.NewPool(workers)
	return func(j job) { p.Submit(j.plain) }
}

func startPondGo(*trial) func(job) {
	p := pond.NewPool(workers)
	return func(j job) { check(p.Go(j.plain)) }
}

func startAnts(*trial) func(job) {
	p := must(ants.NewPool(workers))
	return func(j job) { check(p.Submit(j.plain)) }
}

func startChannel(*trial) func(job) {
	p := newPool(workers)
	return func(j job) { p.work <- j.plain }
}

func submits() []workload {
	return []workload{{
		name: "submit", title: "Submit in batches of 100 that are waited for", points: callers(100), metrics: costs("task"),
		sides: []side{
			batches(ours, startOurs), batches(goroutine, startGoroutine), batches("pond", startPond),
			batches("ants", startAnts), batches("pond.Go", startPondGo), batches(channelPool, startChannel),
		},
	}, {
		name: "round-trip", title: "Submit and Wait, one by one", points: callers(1), metrics: costs("task"),
		sides: []side{
			roundTrips(ours, func(t *trial) func(job) {
				s := t.scheduler(workers)
				return func(j job) { check(must(s.Submit(j.fn)).Wait(context.Background())) }
			}),
			roundTrips(goroutine, func(*trial) func(job) {
				return func(j job) {
					f, done := j.plain, make(chan struct{})
					go func() { f(); close(done) }()
					<-done
				}
			}),
			roundTrips("pond", func(*trial) func(job) {
				p := pond.NewPool(workers)
				return func(j job) { check(p.Submit(j.plain).Wait()) }
			}),
			roundTrips("ants", func(*trial) func(job) {
				p := must(ants.NewPool(workers))
				return func(j job) {
					f, done := j.plain, make(chan struct{})
					check(p.Submit(func() { f(); close(done) }))
					<-done
				}
			}),
		},
	}}
}

// batches waits for each batch with a WaitGroup, which hangs on a lost run and panics on an extra one.
func batches(name string, open starter) side {
	return side{name, func(t *trial) {
		start := open(t)
		t.sustain(t.length(), 0, t.Callers, func(_, _ int, more func() bool) (tasks int) {
			var wg sync.WaitGroup
			j := job{wg.Done, func(context.Context) error { wg.Done(); return nil }}
			for ; tasks == 0 || more(); tasks += t.Size {
				wg.Add(t.Size)
				for range t.Size {
					start(j)
				}
				wg.Wait()
			}
			return tasks
		})
	}}
}

// roundTrips takes a starter whose function returns only when the job has run.
func roundTrips(name string, open starter) side {
	return side{name, func(t *trial) {
		do := open(t)
		t.sustain(t.length(), 0, t.Callers, func(_, _ int, more func() bool) (tasks int) {
			runs := new(struct {
				n int
				_ [120]byte // keeps the goroutines' counts on separate cache lines
			})
			j := job{func() { runs.n++ }, func(context.Context) error { runs.n++; return nil }}
			for tasks == 0 || more() {
				for range batch {
					do(j)
					if tasks++; runs.n != tasks {
						log.Fatalf("%d runs after %d round trips", runs.n, tasks)
					}
				}
			}
			return tasks
		})
	}}
}
