package main

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/scheduler/scheduler"
)

// timeouts is a scheduler with no decorator, whose tasks take the library's shortest paths.
type timeouts struct {
	s                  *scheduler.Scheduler
	scheduled, stopped atomic.Uint64
	counter
}

// serve has many goroutines schedule, postpone and stop timeouts, in bursts that make them contend.
func (t *timeouts) serve(ctx context.Context, seed uint64) {
	const goroutines, held, burst = 16, 256, 100
	delays := []time.Duration{0, time.Millisecond, 2 * step, 20 * step, time.Second, time.Minute}
	stop := func(task *scheduler.Task) {
		if task != nil && task.Stop() {
			t.stopped.Add(1)
		}
	}
	var wg sync.WaitGroup
	for g := range uint64(goroutines) {
		wg.Go(func() {
			r := rand.New(rand.NewPCG(^seed, g))
			var tasks [held]*scheduler.Task
			for ; ctx.Err() == nil; time.Sleep(time.Until(time.Now().Truncate(step).Add(step))) {
				for range burst {
					i, delay := r.IntN(held), delays[r.IntN(len(delays))]
					if tasks[i] == nil || r.IntN(2) == 0 || !tasks[i].Reset(delay) {
						stop(tasks[i])
						tasks[i] = accepted(t.s.Schedule(delay, t.run))
						t.scheduled.Add(1)
					}
				}
			}
			for _, task := range tasks {
				stop(task)
			}
		})
	}
	wg.Wait()
}

// books shuts down, and returns what Stats must then say.
func (t *timeouts) books(k *soak) []entry {
	err := t.s.ShutdownWithin(patience)
	k.must(err == nil, "ShutdownWithin: %v", err)
	st, ran := t.s.Stats(), uint64(t.runs.Load())
	return []entry{
		{"timeouts that ran", ran, t.scheduled.Load() - t.stopped.Load()},
		{"timeouts in Stats.Accepted", st.Accepted, t.scheduled.Load()},
		{"timeouts in Stats.Canceled", st.Canceled, t.stopped.Load()},
		{"timeouts in Stats.Runs", st.Runs, ran},
	}
}

// chain has each task schedule the next with its own context's values, until ctx ends. A library that
// kept every ancestor's context would grow.
func (k *soak) chain(ctx context.Context) {
	type firstKey struct{}
	type linkKey struct{}
	done := make(chan struct{})
	var link scheduler.Func
	link = func(run context.Context) error {
		k.must(run.Value(firstKey{}) == true, "a chain of tasks lost its first value")
		if ctx.Err() != nil {
			close(done)
			return nil
		}
		_, err := k.s.Schedule(time.Millisecond, link, scheduler.Values(context.WithValue(run, linkKey{}, true)))
		k.must(err == nil, "Schedule: %v", err)
		return nil
	}
	accepted(k.s.Submit(link, scheduler.Values(context.WithValue(context.Background(), firstKey{}, true))))
	<-ctx.Done()
	select {
	case <-done:
	case <-time.After(patience):
		k.must(false, "a chain of tasks broke")
	}
}
