package testkit

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/internal/probe"
)

// Year is 365 days.
const Year = 365 * 24 * time.Hour

// Throng is enough tasks for the queue to keep some outside its heap, and for a
// walk over them to take several holds of the lock.
const Throng = 600

// AloneAndCrowded runs test in virtual time twice: on an empty scheduler, and on
// one that holds tasks which are never due and sends the test's own through the
// wheels of several shards.
func AloneAndCrowded(t *testing.T, workers int, test func(*testing.T, *Fixture), opts ...scheduler.Option) {
	t.Helper()
	t.Run("alone", func(t *testing.T) { Bubble(t, workers, test, opts...) })
	t.Run("crowded", func(t *testing.T) {
		Bubble(t, workers, func(t *testing.T, f *Fixture) {
			probe.SetSmallHeap(f.Scheduler, 0)
			probe.OpenShards(f.Scheduler)
			ScheduleMany(f, 20, Forever, Nop)
			test(t, f)
			RequireInvariants(t, f)
		}, opts...)
	})
}

// RequireInvariants lets the bubble settle, and checks the scheduler's own structure.
func RequireInvariants(t *testing.T, f *Fixture) {
	t.Helper()
	synctest.Wait()
	require.NoError(t, probe.Check(f.Scheduler))
}

// FewAndThrong runs test in virtual time twice: for a few tasks, and for many.
func FewAndThrong(t *testing.T, workers int, test func(t *testing.T, f *Fixture, n int), opts ...scheduler.Option) {
	t.Helper()
	for _, n := range []int{6, Throng} {
		t.Run(fmt.Sprint(n, " tasks"), func(t *testing.T) {
			Bubble(t, workers, func(t *testing.T, f *Fixture) { test(t, f, n) }, opts...)
		})
	}
}

// A Repeater is one of the two calls that make a task with a period.
type Repeater func(*scheduler.Scheduler, time.Duration, time.Duration, scheduler.Func, ...scheduler.TaskOption) (*scheduler.Task, error)

// RateAndDelay runs test, alone and crowded, for each Repeater.
func RateAndDelay(t *testing.T, workers int, test func(*testing.T, *Fixture, Repeater), opts ...scheduler.Option) {
	t.Helper()
	for name, repeat := range map[string]Repeater{
		"fixed rate":  (*scheduler.Scheduler).ScheduleAtFixedRate,
		"fixed delay": (*scheduler.Scheduler).ScheduleWithFixedDelay,
	} {
		t.Run(name, func(t *testing.T) {
			AloneAndCrowded(t, workers, func(t *testing.T, f *Fixture) { test(t, f, repeat) }, opts...)
		})
	}
}

// ScheduleMany schedules fn n times, with the same delay.
func ScheduleMany(f *Fixture, n int, delay time.Duration, fn scheduler.Func) []*scheduler.Task {
	tasks := make([]*scheduler.Task, n)
	for i := range tasks {
		tasks[i] = Must(f.Schedule(delay, fn))
	}
	return tasks
}

// OccupyWorker has one worker busy for d from now.
func OccupyWorker(f *Fixture, d time.Duration) *scheduler.Task {
	defer synctest.Wait()
	return Must(f.Submit(Sleeps(d)))
}

// AtSeconds returns its arguments, which count seconds, as durations.
func AtSeconds(ns ...int) []time.Duration {
	var ds []time.Duration
	for _, n := range ns {
		ds = append(ds, time.Duration(n)*time.Second)
	}
	return ds
}

// AppendsTo returns a function that adds v to r.
func AppendsTo[T any](r *Record[T], v T) scheduler.Func {
	return func(context.Context) error {
		r.Add(v)
		return nil
	}
}

// InTurn returns a function that is each of fns in turn, and from then on the last.
func InTurn(fns ...scheduler.Func) scheduler.Func {
	return func(ctx context.Context) error {
		fn := fns[0]
		if len(fns) > 1 {
			fns = fns[1:]
		}
		return fn(ctx)
	}
}

// FailsAfter returns a function that takes d, whatever its context says, and returns err.
func FailsAfter(d time.Duration, err error) scheduler.Func {
	return func(context.Context) error {
		time.Sleep(d)
		return err
	}
}

// HasClosed reports whether c is closed, without waiting.
func HasClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// AssertOutcome checks that every observer sees task as finished in state, with
// an error that matches all of errs, or nil if there are none.
func AssertOutcome(t *testing.T, task *scheduler.Task, state scheduler.State, errs ...error) {
	t.Helper()
	require.Equal(t, state, task.State())
	require.True(t, HasClosed(task.Done()), "Done is open")
	if len(errs) == 0 {
		assert.NoError(t, task.Err())
	}
	for _, err := range errs {
		assert.ErrorIs(t, task.Err(), err)
	}
	assert.Equal(t, task.Err(), task.Wait(t.Context()))
}

// AssertUnfinished checks that every observer sees task as still in state.
func AssertUnfinished(t *testing.T, task *scheduler.Task, state scheduler.State) {
	t.Helper()
	assert.Equal(t, state, task.State())
	assert.False(t, HasClosed(task.Done()), "Done is closed")
	assert.NoError(t, task.Err())
}

// AssertSameTasks compares handles by identity, where Equal would read their fields.
func AssertSameTasks(t *testing.T, want, got []*scheduler.Task) {
	t.Helper()
	require.Equal(t, len(want), len(got), "number of tasks") //nolint:testifylint // Len would print the tasks
	for i := range want {
		if want[i] != got[i] {
			require.Failf(t, "wrong task", "at index %d", i)
		}
	}
}

// ScheduleShuffled schedules n tasks, in pairs with equal due times, over n/2
// seconds. It returns them in the order that they must run.
func ScheduleShuffled(f *Fixture, n int, fn func(rank int) scheduler.Func) []*scheduler.Task {
	tasks := make([]*scheduler.Task, n)
	for i := range n {
		second := i * 7 % (n / 2)
		rank := 2*second + i/(n/2)
		tasks[rank] = Must(f.Schedule(time.Duration(1+second)*time.Second, fn(rank)))
	}
	return tasks
}
