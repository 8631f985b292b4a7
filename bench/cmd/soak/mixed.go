package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/scheduler/scheduler"
)

const (
	minWorkers, maxWorkers = 2, 16

	readings  = 24               // of the process's usage, in each phase
	patience  = 30 * time.Second // a wait that takes longer counts as stuck
	inFlight  = 512              // scenarios at once, each on a goroutine that lasts the whole load
	heapSlack = 2                // MB that may be left when all tasks are gone
	step      = 10 * time.Millisecond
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
	if err := c.load(before, out); err != nil {
		return err
	}
	after, err := released(before)
	fmt.Fprintf(out, "%8s  %v\n", "closed", after)
	return err
}

// Write makes any line in the scheduler's log, such as a warning of a stall, end the soak.
func (k *soak) Write(line []byte) (int, error) {
	k.must(false, "the scheduler logged: %s", line)
	return len(line), nil
}

func (c config) load(before usage, out io.Writer) error {
	ctx, fail := context.WithCancelCause(context.Background())
	defer fail(nil)
	k := &soak{fail: fail}
	logger := scheduler.WithLogger(slog.New(slog.NewTextHandler(k, nil)))
	k.s = accepted(scheduler.New(maxWorkers, logger, scheduler.WithDecorateTask(k.decorate), scheduler.WithIdleTimeout(step),
		scheduler.WithMaxTasks(c.pending+10*inFlight),
		scheduler.WithErrorHandler(func(context.Context, scheduler.Failure) { k.handled.Add(1) })))
	defer k.s.ShutdownNow()
	k.keyed = accepted(scheduler.NewKeyed(k.s, k.runKey, scheduler.Retry(scheduler.ExponentialBackoff(2, step, step))))
	plain := &timeouts{s: accepted(scheduler.New(minWorkers, logger))}
	defer plain.s.ShutdownNow()
	group, endGroup := context.WithCancel(context.Background())
	defer endGroup()
	far := k.populate(group, c)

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
		k.drive(loading, c.rate, far, begin)
	})
	wg.Go(func() { plain.serve(loading, c.seed) })
	wg.Go(func() { k.chain(loading) })
	history, err := k.watch(ctx, c.duration, out)
	stop()
	wg.Wait()
	if err := errors.Join(err, context.Cause(ctx)); err != nil {
		return err
	}

	unfinished := k.awaitTasks(c.pending)
	far.stopAll()
	k.s.SetPolicy(scheduler.Policy{})
	k.s.Purge()
	empty, err := readUsage()
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "%8s  %v\n", "emptied", empty)
	k.must(empty.heap <= before.heap+heapSlack, "the emptied schedulers hold %.1f MB", empty.heap-before.heap)
	k.balance(out, slices.Concat([]entry{
		{"tasks left after the load", uint64(unfinished), uint64(c.pending)},
		{"keys left", uint64(k.keyed.Len() + far.keys.Len()), 0},
	}, k.books(), plain.books(k)))
	return errors.Join(context.Cause(ctx), flat(history))
}

// drive begins scenarios at the given rate, stirs the far-off tasks as often, and keeps changing the
// pool's size and policy.
func (k *soak) drive(ctx context.Context, rate int, far *population, begin chan<- struct{}) {
	ticker := time.NewTicker(step)
	defer ticker.Stop()
	for owed := 0.0; ctx.Err() == nil; <-ticker.C {
		for owed += float64(rate) * step.Seconds(); owed >= 1 && ctx.Err() == nil; owed-- {
			begin <- struct{}{}
			far.stir()
		}
		switch far.IntN(50) {
		case 0, 1, 2:
			err := k.s.SetWorkers(minWorkers + far.IntN(maxWorkers-minWorkers+1))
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

// awaitTasks returns the number of unfinished tasks, once the last runs have returned.
func (k *soak) awaitTasks(want int) int {
	for deadline := time.Now().Add(patience); ; time.Sleep(step) {
		if n := len(k.s.Tasks()); n <= want || time.Now().After(deadline) {
			return n
		}
	}
}

// An entry is a count, and what the soak's own books say it must be.
type entry struct {
	name      string
	got, want uint64
}

// books shuts down, and returns what Stats must then say.
func (k *soak) books() []entry {
	var flushed, dropped counter
	accepted(k.s.Schedule(time.Hour, flushed.run, scheduler.FlushOnShutdown()))
	accepted(k.s.Schedule(patience/2, dropped.run, scheduler.DropOnShutdown()))
	accepted(k.s.Schedule(time.Hour, dropped.run))
	k.canceled.Add(2)
	tasks := k.decorated.Load()
	err := k.s.ShutdownWithin(patience)
	k.must(err == nil, "ShutdownWithin: %v", err)
	_, err = k.s.Submit(k.never)
	k.must(errors.Is(err, scheduler.ErrShutdown), "Submit after a shutdown: %v", err)
	st := k.s.Stats()
	return []entry{
		{"runs of a flushed task", uint64(flushed.runs.Load()), 1},
		{"runs of dropped tasks", uint64(dropped.runs.Load()), 0},
		{"Stats.Pending + Running", uint64(st.Pending + st.Running), 0},
		{"Stats.Accepted", st.Accepted, tasks},
		{"Stats.Rejected", st.Rejected, 1},
		{"Stats.Canceled", st.Canceled, k.canceled.Load()},
		{"Stats.Runs", st.Runs, k.attempts.Load()},
		{"Stats.Failures", st.Failures, k.failures.Load()},
		{"calls of the error handler", k.handled.Load(), k.failures.Load()},
	}
}

func (k *soak) balance(out io.Writer, books []entry) {
	var wrong error
	for _, e := range books {
		fmt.Fprintf(out, "%-28s %11d, expected %d\n", e.name, e.got, e.want)
		if e.got != e.want {
			wrong = errors.Join(wrong, fmt.Errorf("%s: %d, expected %d", e.name, e.got, e.want))
		}
	}
	k.must(wrong == nil, "the books do not balance:\n%w", wrong)
}
