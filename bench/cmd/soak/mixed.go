package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/scheduler/scheduler"
)

const (
	minWorkers, maxWorkers = 2, 16

	readings = 24               // of the process's usage, in each phase
	patience = 30 * time.Second // a wait that takes longer counts as stuck
	inFlight = 512              // scenarios at once, each on a goroutine that lasts the whole load
	step     = 10 * time.Millisecond
)

// A soak is a scheduler under load, and our own books on it.
type soak struct {
	s     *scheduler.Scheduler
	keyed *scheduler.Keyed[*key]
	fail  context.CancelCauseFunc

	decorated, attempts, failures, handled, canceled atomic.Uint64
}

// must ends the soak, with the first broken promise as the cause, unless ok.
func (k *soak) must(ok bool, format string, args ...any) {
	if !ok {
		k.fail(fmt.Errorf(format, args...))
	}
}

// decorate counts every task and attempt, and checks that no attempt is early or overlaps another.
func (k *soak) decorate(_ *scheduler.Task, next scheduler.Func) scheduler.Func {
	k.decorated.Add(1)
	var active atomic.Bool
	return func(ctx context.Context) error {
		k.attempts.Add(1)
		k.must(!active.Swap(true), "two runs of a task overlap")
		defer active.Store(false)
		run, ok := scheduler.RunInfo(ctx)
		k.must(ok && !run.Started.Before(run.Due), "a run due at %v started at %v", run.Due, run.Started)
		return next(ctx)
	}
}

func (c config) mixed(out io.Writer) error {
	time.Sleep(time.Millisecond) // the runtime's poller takes its descriptors with the first timer
	before, err := readUsage()
	if err != nil {
		return err
	}
	if err := c.load(out); err != nil {
		return err
	}
	after, err := released(before)
	fmt.Fprintf(out, "%8s  %v\n", "closed", after)
	return err
}

func (c config) load(out io.Writer) (err error) {
	ctx, fail := context.WithCancelCause(context.Background())
	defer fail(nil)
	k := &soak{fail: fail}
	k.s, err = scheduler.New(maxWorkers, scheduler.WithDecorateTask(k.decorate), scheduler.WithIdleTimeout(step),
		scheduler.WithErrorHandler(func(context.Context, scheduler.Failure) { k.handled.Add(1) }))
	if err != nil {
		return err
	}
	defer k.s.ShutdownNow()
	if k.keyed, err = scheduler.NewKeyed(k.s, k.runKey); err != nil {
		return err
	}
	r := rand.New(rand.NewPCG(c.seed, 0))
	far := make([]*scheduler.Task, c.pending)
	for i := range far {
		if far[i], err = k.farOff(r, c.duration); err != nil {
			return err
		}
	}

	var wg sync.WaitGroup
	begin := make(chan struct{})
	loading, stop := context.WithCancel(ctx)
	defer stop()
	for i := range uint64(inFlight) {
		wg.Go(func() {
			a := &actor{soak: k, Rand: rand.New(rand.NewPCG(c.seed, 1+i))}
			for range begin {
				a.play()
			}
		})
	}
	wg.Go(func() {
		defer close(begin)
		k.drive(loading, c, r, far, begin)
	})
	history, err := k.watch(ctx, c.duration, out)
	stop()
	wg.Wait()
	if err := errors.Join(err, context.Cause(ctx)); err != nil {
		return err
	}
	k.closeBooks(c.pending, out)
	return errors.Join(context.Cause(ctx), flat(history))
}

// farOff schedules a task that is due only after the soak.
func (k *soak) farOff(r *rand.Rand, soaking time.Duration) (*scheduler.Task, error) {
	return k.s.Schedule(farDelay(r, soaking), func(context.Context) error {
		k.must(false, "a far-off task ran")
		return nil
	})
}

func farDelay(r *rand.Rand, soaking time.Duration) time.Duration {
	return soaking + 10*time.Minute + time.Duration(r.Int64N(int64(time.Hour)))
}

// drive begins scenarios at the given rate, resets and replaces as many far-off tasks, and keeps
// changing the pool's size and policy.
func (k *soak) drive(ctx context.Context, c config, r *rand.Rand, far []*scheduler.Task, begin chan<- struct{}) {
	ticker := time.NewTicker(step)
	defer ticker.Stop()
	for owed := 0.0; ctx.Err() == nil; <-ticker.C {
		for owed += float64(c.rate) * step.Seconds(); owed >= 1 && ctx.Err() == nil; owed-- {
			begin <- struct{}{}
			k.must(far[r.IntN(len(far))].Reset(farDelay(r, c.duration)), "Reset of a far-off task was false")
			i := r.IntN(len(far))
			k.must(far[i].Stop(), "Stop of a far-off task was false")
			k.canceled.Add(1)
			task, err := k.farOff(r, c.duration)
			if err != nil {
				k.fail(err)
				return
			}
			far[i] = task
		}
		switch r.IntN(50) {
		case 0, 1, 2:
			err := k.s.SetWorkers(minWorkers + r.IntN(maxWorkers-minWorkers+1))
			k.must(err == nil, "SetWorkers: %v", err)
		case 3:
			k.s.SetPolicy(scheduler.Policy{KeepCanceled: true})
		case 4, 5, 6, 7, 8:
			if k.s.Policy().KeepCanceled {
				k.s.SetPolicy(scheduler.Policy{})
				k.s.Purge()
			}
		}
	}
}

// watch prints and returns the usage at even steps.
func (k *soak) watch(ctx context.Context, duration time.Duration, out io.Writer) (history []usage, err error) {
	fmt.Fprintf(out, "%8s  %s  %9s  %11s  %9s  %5s\n", "time", usageHeader, "pending", "runs", "failures", "cores")
	ticker := time.NewTicker(duration / readings)
	defer ticker.Stop()
	start := time.Now()
	first, err := readUsage()
	for err == nil && len(history) < readings {
		select {
		case <-ctx.Done():
			return history, nil
		case <-ticker.C:
		}
		var u usage
		u, err = readUsage()
		history = append(history, u)
		st, since := k.s.Stats(), time.Since(start)
		k.must(st.Running <= maxWorkers, "%d runs are active", st.Running)
		fmt.Fprintf(out, "%8v  %v  %9d  %11d  %9d  %5.2f\n", since.Round(100*time.Millisecond), u,
			st.Pending, st.Runs, st.Failures, (u.cpuSeconds-first.cpuSeconds)/since.Seconds())
	}
	return history, err
}

// closeBooks shuts down, when only the far-off tasks are left, and compares Stats with our counts.
func (k *soak) closeBooks(far int, out io.Writer) {
	for deadline := time.Now().Add(patience); k.keyed.Len() > 0 && time.Now().Before(deadline); {
		time.Sleep(step) // a key stays until its last run has returned
	}
	unfinished := len(k.s.Tasks())
	var flushed, dropped counter
	accepted(k.s.Schedule(time.Hour, flushed.run, scheduler.FlushOnShutdown()))
	accepted(k.s.Schedule(time.Hour, dropped.run, scheduler.DropOnShutdown()))
	k.canceled.Add(1)
	tasks := k.decorated.Load()
	k.s.SetPolicy(scheduler.Policy{CancelDelayedOnShutdown: true})
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	err := k.s.Shutdown(ctx)
	k.must(err == nil, "Shutdown: %v", err)
	_, err = k.s.Submit(func(context.Context) error { return nil })
	k.must(errors.Is(err, scheduler.ErrShutdown), "Submit after Shutdown: %v", err)
	st := k.s.Stats()
	var wrong error
	for _, line := range []struct {
		name      string
		got, want uint64
	}{
		{"tasks left before Shutdown", uint64(unfinished), uint64(far)},
		{"runs of a flushed task", uint64(flushed.runs.Load()), 1},
		{"runs of a dropped task", uint64(dropped.runs.Load()), 0},
		{"keys left", uint64(k.keyed.Len()), 0},
		{"Stats.Pending + Running", uint64(st.Pending + st.Running), 0},
		{"Stats.Accepted", st.Accepted, tasks},
		{"Stats.Rejected", st.Rejected, 1},
		{"Stats.Canceled", st.Canceled, k.canceled.Load() + uint64(far)},
		{"Stats.Runs", st.Runs, k.attempts.Load()},
		{"Stats.Failures", st.Failures, k.failures.Load()},
		{"calls of the error handler", k.handled.Load(), k.failures.Load()},
	} {
		fmt.Fprintf(out, "%-28s %11d, expected %d\n", line.name, line.got, line.want)
		if line.got != line.want {
			wrong = errors.Join(wrong, fmt.Errorf("%s: %d, expected %d", line.name, line.got, line.want))
		}
	}
	k.must(wrong == nil, "the books do not balance:\n%w", wrong)
}
