package scheduler

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// onEachTask returns a hook that shows each task to see and wraps nothing.
func onEachTask(see func(*Task)) DecorateTask {
	return func(t *Task, next Func) Func {
		see(t)
		return next
	}
}

// traces returns a hook whose wrapper records its entry and its exit.
func traces(events *record[string], name string) DecorateTask {
	return func(_ *Task, next Func) Func {
		return func(ctx context.Context) error {
			events.add(name + " in")
			defer events.add(name + " out")
			return next(ctx)
		}
	}
}

func TestHookSeesEachTaskOnceWithItsOptionsBeforeItIsQueued(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var f *fixture
		var seen []*Task // unguarded: hooks run on this goroutine
		f = newFixture(t, 1, WithDecorateTask(onEachTask(func(task *Task) {
			seen = append(seen, task)
			synctest.Wait()
			assertUnfinished(t, task, Pending)
			assert.Equal(t, task.Name() == "periodic", task.IsPeriodic())
			for _, queued := range f.Tasks() {
				assert.NotSame(t, task, queued)
			}
		})))
		tasks := []*Task{
			must(f.Submit(nop)),
			must(f.Schedule(time.Second, nop)),
			must(f.ScheduleAtFixedRate(0, time.Second, nop, Name("periodic"))),
			must(f.ScheduleWithFixedDelay(0, time.Second, nop, Name("periodic"))),
			must(Call(f.Scheduler, 0, yields(1, nop))).Task,
			must(InvokeAll(t.Context(), f.Scheduler, yields(1, nop)))[0].Task,
		}
		advance(5 * time.Second)
		assertSameTasks(t, tasks, seen)
	})
}

func TestFirstHookIsOutermostAroundEveryRunAndPanicsPassThrough(t *testing.T) {
	var events record[string]
	bubble(t, 1, func(t *testing.T, f *fixture) {
		task := must(f.ScheduleAtFixedRate(0, time.Second, inTurn(appendsTo(&events, "run"), panicsWith(errBoom))))
		assert.ErrorAs(t, task.Wait(t.Context()), new(*PanicError))
		assert.Equal(t, []string{
			"a in", "b in", "c in", "run", "c out", "b out", "a out",
			"a in", "b in", "c in", "c out", "b out", "a out",
		}, events.all())
	}, WithDecorateTask(traces(&events, "a"), traces(&events, "b")), WithDecorateTask(traces(&events, "c")))
}

func TestWhatTheDecoratorReturnsIsTheOutcome(t *testing.T) {
	invert := func(_ *Task, next Func) Func {
		return func(ctx context.Context) (err error) {
			defer func() {
				if recover() != nil {
					err = nil
				}
			}()
			if next(ctx) == nil {
				return errBoom
			}
			return nil
		}
	}
	bubble(t, 1, func(t *testing.T, f *fixture) {
		assert.Equal(t, errBoom, must(f.Submit(nop)).Wait(t.Context()))
		assert.NoError(t, must(f.Submit(fail)).Wait(t.Context()))
		assert.NoError(t, must(f.Submit(panicsWith("ouch"))).Wait(t.Context()))
		assert.Len(t, f.failures.all(), 1)
	}, WithDecorateTask(invert))
}

func TestDecoratedTaskLeavesTheQueueWhenCanceled(t *testing.T) {
	var events record[string]
	fewAndThrong(t, 1, func(t *testing.T, f *fixture, n int) {
		for i, task := range scheduleMany(f, n, time.Hour, nop) {
			require.True(t, task.Cancel())
			require.Equal(t, n-1-i, f.Stats().Pending)
		}
		advance(2 * time.Hour)
		assert.Empty(t, events.all())
	}, WithDecorateTask(traces(&events, "hook")))
}

func TestHookThatStopsItsTaskGivesACanceledTaskAndNoError(t *testing.T) {
	stopAndCancel(t, func(t *testing.T, stop func(*Task) bool) {
		bubble(t, 1, func(t *testing.T, f *fixture) {
			assertOutcome(t, must(f.Submit(nop)), Canceled, ErrCanceled)
			assertOutcome(t, must(f.ScheduleAtFixedRate(0, time.Second, nop)), Canceled, ErrCanceled)
			advance(time.Minute)
			assert.Equal(t, Stats{Workers: 1, Accepted: 2, Canceled: 2}, f.Stats())
		}, WithPolicy(Policy{KeepCanceled: true}), WithDecorateTask(onEachTask(func(task *Task) { assert.True(t, stop(task)) })))
	})
}

func TestHookCanMoveTheFirstRun(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		fn, starts := f.timed(nop)
		must(f.Schedule(time.Second, fn))
		must(f.ScheduleAtFixedRate(2*time.Second, 10*time.Second, fn))
		advance(20 * time.Second)
		assert.Equal(t, atSeconds(3, 6, 16), starts.all())
	}, WithDecorateTask(onEachTask(func(task *Task) { assert.True(t, task.Reset(3*task.Delay())) })))
}

func TestTaskThatAHookSawAndThatIsRefusedEndsCanceledOutsideTheStats(t *testing.T) {
	for name, c := range map[string]struct {
		before   func(*fixture)
		err      error
		accepted uint64
		rejected uint64
	}{
		"nil result": {func(*fixture) {}, ErrInvalid, 0, 0},
		"full":       {func(f *fixture) { must(f.Schedule(time.Hour, nop)) }, ErrFull, 1, 1},
		"shut down":  {func(f *fixture) { f.ShutdownNow() }, ErrShutdown, 0, 1},
	} {
		t.Run(name, func(t *testing.T) {
			var seen *Task
			var done <-chan struct{}
			outer := func(task *Task, next Func) Func {
				if task.Name() == "nil result" {
					return nil
				}
				return next
			}
			bubble(t, 1, func(t *testing.T, f *fixture) {
				c.before(f)
				task, err := f.Submit(nop, Name(name))
				assert.Nil(t, task)
				assert.ErrorIs(t, err, c.err)
				assert.True(t, hasClosed(done))
				assertOutcome(t, seen, Canceled, ErrCanceled)
				assert.False(t, seen.Reset(0))
				assert.False(t, seen.Stop())
				synctest.Wait()
				assert.Equal(t, Stats{Workers: 1, Pending: int(c.accepted), Accepted: c.accepted, Rejected: c.rejected}, f.Stats())
			}, WithMaxTasks(1), WithDecorateTask(outer, onEachTask(func(task *Task) { seen, done = task, task.Done() })))
		})
	}
}
