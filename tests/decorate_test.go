package tests

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
	. "github.com/scheduler/scheduler/tests/testkit" //nolint:revive // the tests' shared vocabulary
)

// onEachTask returns a hook that shows each task to see and wraps nothing.
func onEachTask(see func(*scheduler.Task)) scheduler.DecorateTask {
	return func(t *scheduler.Task, next scheduler.Func) scheduler.Func {
		see(t)
		return next
	}
}

// traces returns a hook whose wrapper records its entry and its exit.
func traces(events *Record[string], name string) scheduler.DecorateTask {
	return func(_ *scheduler.Task, next scheduler.Func) scheduler.Func {
		return func(ctx context.Context) error {
			events.Add(name + " in")
			defer events.Add(name + " out")
			return next(ctx)
		}
	}
}

func TestHookSeesEachTaskOnceWithItsOptionsBeforeItIsQueued(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var f *Fixture
		var seen []*scheduler.Task // unguarded: hooks run on this goroutine
		f = NewFixture(t, 1, scheduler.WithDecorateTask(onEachTask(func(task *scheduler.Task) {
			seen = append(seen, task)
			synctest.Wait()
			AssertUnfinished(t, task, scheduler.Pending)
			assert.Equal(t, task.Name() == "periodic", task.IsPeriodic())
			for _, queued := range f.Tasks() {
				assert.NotSame(t, task, queued)
			}
		})))
		tasks := []*scheduler.Task{
			Must(f.Submit(Nop)),
			Must(f.Schedule(time.Second, Nop)),
			Must(f.ScheduleAtFixedRate(0, time.Second, Nop, scheduler.Name("periodic"))),
			Must(f.ScheduleWithFixedDelay(0, time.Second, Nop, scheduler.Name("periodic"))),
			Must(scheduler.Call(f.Scheduler, 0, yields(1, Nop))).Task,
			Must(scheduler.InvokeAll(t.Context(), f.Scheduler, yields(1, Nop)))[0].Task,
		}
		Advance(5 * time.Second)
		AssertSameTasks(t, tasks, seen)
	})
}

func TestFirstHookIsOutermostAroundEveryRunAndPanicsPassThrough(t *testing.T) {
	var events Record[string]
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		task := Must(f.ScheduleAtFixedRate(0, time.Second, InTurn(AppendsTo(&events, "run"), panicsWith(ErrBoom))))
		assert.ErrorAs(t, task.Wait(t.Context()), new(*scheduler.PanicError))
		assert.Equal(t, []string{
			"a in", "b in", "c in", "run", "c out", "b out", "a out",
			"a in", "b in", "c in", "c out", "b out", "a out",
		}, events.All())
	}, scheduler.WithDecorateTask(traces(&events, "a"), traces(&events, "b")), scheduler.WithDecorateTask(traces(&events, "c")))
}

func TestWhatTheDecoratorReturnsIsTheOutcome(t *testing.T) {
	invert := func(_ *scheduler.Task, next scheduler.Func) scheduler.Func {
		return func(ctx context.Context) (err error) {
			defer func() {
				if recover() != nil {
					err = nil
				}
			}()
			if next(ctx) == nil {
				return ErrBoom
			}
			return nil
		}
	}
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		assert.Equal(t, ErrBoom, Must(f.Submit(Nop)).Wait(t.Context()))
		assert.NoError(t, Must(f.Submit(Fail)).Wait(t.Context()))
		assert.NoError(t, Must(f.Submit(panicsWith("ouch"))).Wait(t.Context()))
		assert.Len(t, f.Failures.All(), 1)
	}, scheduler.WithDecorateTask(invert))
}

func TestDecoratedTaskLeavesTheQueueWhenCanceled(t *testing.T) {
	var events Record[string]
	FewAndThrong(t, 1, func(t *testing.T, f *Fixture, n int) {
		for i, task := range ScheduleMany(f, n, time.Hour, Nop) {
			require.True(t, task.Cancel())
			require.Equal(t, n-1-i, f.Stats().Pending)
		}
		Advance(2 * time.Hour)
		assert.Empty(t, events.All())
	}, scheduler.WithDecorateTask(traces(&events, "hook")))
}

func TestHookThatStopsItsTaskGivesACanceledTaskAndNoError(t *testing.T) {
	stopAndCancel(t, func(t *testing.T, stop func(*scheduler.Task) bool) {
		Bubble(t, 1, func(t *testing.T, f *Fixture) {
			AssertOutcome(t, Must(f.Submit(Nop)), scheduler.Canceled, scheduler.ErrCanceled)
			AssertOutcome(t, Must(f.ScheduleAtFixedRate(0, time.Second, Nop)), scheduler.Canceled, scheduler.ErrCanceled)
			Advance(time.Minute)
			assert.Equal(t, scheduler.Stats{Workers: 1, Accepted: 2, Canceled: 2}, f.Stats())
		}, scheduler.WithPolicy(scheduler.Policy{KeepCanceled: true}), scheduler.WithDecorateTask(onEachTask(func(task *scheduler.Task) { assert.True(t, stop(task)) })))
	})
}

func TestHookCanMoveTheFirstRun(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		fn, starts := f.Timed(Nop)
		Must(f.Schedule(time.Second, fn))
		Must(f.ScheduleAtFixedRate(2*time.Second, 10*time.Second, fn))
		Advance(20 * time.Second)
		assert.Equal(t, AtSeconds(3, 6, 16), starts.All())
	}, scheduler.WithDecorateTask(onEachTask(func(task *scheduler.Task) { assert.True(t, task.Reset(3*task.Delay())) })))
}

func TestTaskThatAHookSawAndThatIsRefusedEndsCanceledOutsideTheStats(t *testing.T) {
	for name, c := range map[string]struct {
		before   func(*Fixture)
		err      error
		accepted uint64
		rejected uint64
	}{
		"nil result": {func(*Fixture) {}, scheduler.ErrInvalid, 0, 0},
		"full":       {func(f *Fixture) { Must(f.Schedule(time.Hour, Nop)) }, scheduler.ErrFull, 1, 1},
		"shut down":  {func(f *Fixture) { f.ShutdownNow() }, scheduler.ErrShutdown, 0, 1},
	} {
		t.Run(name, func(t *testing.T) {
			var seen *scheduler.Task
			var done <-chan struct{}
			outer := func(task *scheduler.Task, next scheduler.Func) scheduler.Func {
				if task.Name() == "nil result" {
					return nil
				}
				return next
			}
			Bubble(t, 1, func(t *testing.T, f *Fixture) {
				c.before(f)
				task, err := f.Submit(Nop, scheduler.Name(name))
				assert.Nil(t, task)
				assert.ErrorIs(t, err, c.err)
				assert.True(t, HasClosed(done))
				AssertOutcome(t, seen, scheduler.Canceled, scheduler.ErrCanceled)
				assert.False(t, seen.Reset(0))
				assert.False(t, seen.Stop())
				synctest.Wait()
				assert.Equal(t, scheduler.Stats{Workers: 1, Pending: int(c.accepted), Accepted: c.accepted, Rejected: c.rejected}, f.Stats())
			}, scheduler.WithMaxTasks(1), scheduler.WithDecorateTask(outer, onEachTask(func(task *scheduler.Task) { seen, done = task, task.Done() })))
		})
	}
}
