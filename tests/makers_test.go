package tests

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/scheduler/scheduler"
	. "github.com/scheduler/scheduler/tests/testkit" //nolint:revive // the tests' shared vocabulary
)

// A maker is one way to make a task. Called at the start of a bubble, each makes
// one that is due at d and, if it is periodic, at the multiples of d.
type maker struct {
	name     string
	periodic bool
	make     func(f *Fixture, d time.Duration, fn scheduler.Func, opts ...scheduler.TaskOption) (*scheduler.Task, error)
}

var (
	viaSchedule = maker{"Schedule", false, (*Fixture).Schedule}
	viaAt       = maker{"ScheduleAt", false, func(f *Fixture, d time.Duration, fn scheduler.Func, opts ...scheduler.TaskOption) (*scheduler.Task, error) {
		return f.ScheduleAt(f.Start.Add(d), fn, opts...)
	}}
	viaCall = maker{"Call", false, func(f *Fixture, d time.Duration, fn scheduler.Func, opts ...scheduler.TaskOption) (*scheduler.Task, error) {
		future, err := scheduler.Call(f.Scheduler, d, func(ctx context.Context) (int, error) { return 0, fn(ctx) }, opts...)
		if err != nil {
			return nil, err
		}
		return future.Task, nil
	}}
	viaKey = maker{"Keyed", false, func(f *Fixture, d time.Duration, fn scheduler.Func, opts ...scheduler.TaskOption) (*scheduler.Task, error) {
		k, err := scheduler.NewKeyed(f.Scheduler, func(ctx context.Context, _ string) error { return fn(ctx) }, opts...)
		if err != nil {
			return nil, err
		}
		older := f.Tasks()
		if err := k.Set("key", d); err != nil {
			return nil, err
		}
		return slices.DeleteFunc(f.Tasks(), func(t *scheduler.Task) bool { return slices.Contains(older, t) })[0], nil
	}}
	viaRate = maker{"FixedRate", true, func(f *Fixture, d time.Duration, fn scheduler.Func, opts ...scheduler.TaskOption) (*scheduler.Task, error) {
		return f.ScheduleAtFixedRate(d, d, fn, opts...)
	}}
	viaDelay = maker{"FixedDelay", true, func(f *Fixture, d time.Duration, fn scheduler.Func, opts ...scheduler.TaskOption) (*scheduler.Task, error) {
		return f.ScheduleWithFixedDelay(d, d, fn, opts...)
	}}
	viaTrigger = maker{"Trigger", true, func(f *Fixture, d time.Duration, fn scheduler.Func, opts ...scheduler.TaskOption) (*scheduler.Task, error) {
		return f.ScheduleOn(scheduler.Every(d), fn, opts...)
	}}

	oneShotMakers  = makers{viaSchedule, viaAt, viaCall, viaKey}
	periodicMakers = makers{viaRate, viaDelay, viaTrigger}
	gridMakers     = makers{viaRate, viaTrigger}
	allMakers      = slices.Concat(oneShotMakers, periodicMakers)
)

type makers []maker

// each runs test for every maker, in a bubble with one worker.
func (all makers) each(t *testing.T, test func(*testing.T, *Fixture, maker), opts ...scheduler.Option) {
	t.Helper()
	for _, m := range all {
		t.Run(m.name, func(t *testing.T) {
			Bubble(t, 1, func(t *testing.T, f *Fixture) {
				test(t, f, m)
				RequireInvariants(t, f)
			}, opts...)
		})
	}
}

// A runLog records the attempts of a function. Its times count from the
// fixture's start.
type runLog struct {
	origin time.Time
	runs   Record[scheduler.Run]
	starts *Record[time.Duration] // by the monotonic clock
}

func logRuns(f *Fixture, fn scheduler.Func) (scheduler.Func, *runLog) {
	l := &runLog{origin: f.Start}
	fn, l.starts = f.Timed(fn)
	return func(ctx context.Context) error {
		run, _ := scheduler.RunInfo(ctx)
		l.runs.Add(run)
		return fn(ctx)
	}, l
}

// launch makes a task, and logs its attempts.
func (m maker) launch(f *Fixture, d time.Duration, fn scheduler.Func, opts ...scheduler.TaskOption) (*scheduler.Task, *runLog) {
	fn, log := logRuns(f, fn)
	return Must(m.make(f, d, fn, opts...)), log
}

func pluck[T, F any](items []T, field func(T) F) (fields []F) {
	for _, item := range items {
		fields = append(fields, field(item))
	}
	return fields
}

func (l *runLog) slots() []time.Duration {
	return pluck(l.runs.All(), func(r scheduler.Run) time.Duration { return r.Scheduled.Sub(l.origin) })
}

func (l *runLog) missed() []int {
	return pluck(l.runs.All(), func(r scheduler.Run) int { return r.Missed })
}

func (l *runLog) attempts() []int {
	return pluck(l.runs.All(), func(r scheduler.Run) int { return r.Attempt })
}

// atFirst returns a function that calls each of fns once, and then does nothing.
func atFirst(fns ...scheduler.Func) scheduler.Func {
	var calls atomic.Int32
	return func(ctx context.Context) error {
		if i := int(calls.Add(1)) - 1; i < len(fns) {
			return fns[i](ctx)
		}
		return nil
	}
}

// retryEvery retries for good, d apart.
func retryEvery(d time.Duration) scheduler.TaskOption {
	return scheduler.Retry(func(int, error) (time.Duration, bool) { return d, true })
}

func finalFlags(f *Fixture) []bool {
	return pluck(f.Failures.All(), func(f scheduler.Failure) bool { return f.Final })
}
