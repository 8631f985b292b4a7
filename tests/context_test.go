package tests

import (
	"context"
	"errors"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
	. "github.com/scheduler/scheduler/tests/testkit" //nolint:revive // the tests' shared vocabulary
)

type tenantKey struct{}

func TestValuesReachRunsAndOutliveTheirContext(t *testing.T) {
	allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		request, cancel := context.WithTimeoutCause(context.WithValue(t.Context(), tenantKey{}, "acme"), ms, ErrBoom)
		defer cancel()
		task, _ := m.launch(f, 10*ms, func(ctx context.Context) error {
			assert.Equal(t, "acme", ctx.Value(tenantKey{}))
			assert.NoError(t, context.Cause(ctx))
			select {
			case <-ctx.Done():
				assert.Fail(t, "the run's context ended with the request's")
			default:
			}
			assert.Equal(t, "acme", ctx.Value(tenantKey{}), "after Done")
			_, hasDeadline := ctx.Deadline()
			assert.False(t, hasDeadline)
			return scheduler.ErrFinished
		}, scheduler.Values(request))

		assert.Equal(t, "acme", task.Value(tenantKey{}))
		assert.NoError(t, task.Wait(t.Context()))
		assert.Equal(t, "acme", task.Value(tenantKey{}), "after the end")
		assert.Nil(t, task.Value("other"))
	})
}

func TestValuesOfAnotherRunBringNeitherItsInfoNorItsCause(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		var child *scheduler.Task
		parent := Must(f.Submit(func(ctx context.Context) error {
			<-ctx.Done()
			child = Must(f.Submit(func(ctx context.Context) error {
				run, _ := scheduler.RunInfo(ctx)
				assert.Equal(t, "child", run.Task.Name())
				<-ctx.Done()
				return context.Cause(ctx)
			}, scheduler.Name("child"), scheduler.Values(ctx), scheduler.Timeout(ms)))
			return nil
		}))
		synctest.Wait()
		parent.Cancel()
		<-parent.Done()
		assert.Equal(t, context.DeadlineExceeded, child.Wait(t.Context()))
	})
}

func TestCancelWithLendsNoValues(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		task := Must(f.Submit(Nop, scheduler.CancelWith(context.WithValue(t.Context(), tenantKey{}, "acme"))))
		assert.Nil(t, task.Value(tenantKey{}))
	})
}

func TestCancelWithCancelsATaskWhereverItStands(t *testing.T) {
	for name, c := range map[string]struct {
		fn     scheduler.Func
		pause  bool
		at     time.Duration
		starts []time.Duration
	}{
		"waiting":  {fn: Nop, at: 5 * ms},
		"paused":   {fn: Nop, pause: true, at: 15 * ms},
		"running":  {fn: UntilCanceled, at: 15 * ms, starts: Millis(10)},
		"retrying": {fn: Fail, at: 15 * ms, starts: Millis(10)},
	} {
		t.Run(name, func(t *testing.T) {
			allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
				cause := errors.New("tenant left")
				ctx, cancel := context.WithCancelCause(t.Context())
				task, log := m.launch(f, 10*ms, c.fn, scheduler.CancelWith(ctx), retryEvery(20*ms))
				if c.pause {
					task.Pause()
				}
				Advance(c.at)
				reported := len(f.Failures.All())
				cancel(cause)
				synctest.Wait()

				AssertOutcome(t, task, scheduler.Canceled, scheduler.ErrCanceled, cause)
				assert.Zero(t, f.Stats().Pending)
				Advance(time.Second)
				assert.Equal(t, c.starts, log.starts.All())
				assert.Len(t, f.Failures.All(), reported)
			})
		})
	}
}

func TestCancelWithJudgesARunByWhatItReturns(t *testing.T) {
	for name, c := range map[string]struct {
		result func(run, group context.Context) error
		want   scheduler.State
	}{
		"its context's cause": {func(run, _ context.Context) error { return context.Cause(run) }, scheduler.Canceled},
		"the group's error":   {func(_, group context.Context) error { return group.Err() }, scheduler.Canceled},
		"another error":       {func(_, _ context.Context) error { return ErrBoom }, scheduler.Failed},
		"nil":                 {func(_, _ context.Context) error { return nil }, scheduler.Succeeded},
	} {
		t.Run(name, func(t *testing.T) {
			Bubble(t, 1, func(t *testing.T, f *Fixture) {
				group, cancel := context.WithTimeout(t.Context(), 5*ms)
				defer cancel()
				task := Must(f.Submit(func(ctx context.Context) error {
					<-ctx.Done()
					return c.result(ctx, group)
				}, scheduler.CancelWith(group)))
				<-task.Done()
				assert.Equal(t, c.want, task.State())
				assert.Equal(t, c.want == scheduler.Failed, len(f.Failures.All()) > 0)
			})
		})
	}
}

// A muteContext counts what is registered on it, and tells none of it of its end.
type muteContext struct {
	context.Context
	registered atomic.Int32
}

func (*muteContext) Value(any) any { return nil } // hides the standard context within

func (c *muteContext) AfterFunc(func()) func() bool {
	c.registered.Add(1)
	return func() bool { return c.registered.Add(-1) >= 0 }
}

func TestCancelWithLetsNoAttemptBeginBeforeTheNewsArrives(t *testing.T) {
	for name, c := range map[string]struct {
		at     time.Duration
		starts []time.Duration
	}{
		"first attempt": {5 * ms, nil},
		"retry":         {15 * ms, Millis(10)},
	} {
		t.Run(name, func(t *testing.T) {
			allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
				ctx, cancel := context.WithTimeout(t.Context(), c.at)
				defer cancel()
				task, log := m.launch(f, 10*ms, Fail, scheduler.CancelWith(&muteContext{Context: ctx}), retryEvery(20*ms))
				Advance(time.Second)
				assert.Equal(t, c.starts, log.starts.All())
				assert.ErrorIs(t, task.Err(), scheduler.ErrCanceled)
				assert.ErrorIs(t, task.Err(), context.DeadlineExceeded)
				assert.EqualValues(t, len(c.starts), f.Stats().Runs)
			})
		})
	}
}

func TestCancelWithAnEndedContextGivesACanceledTask(t *testing.T) {
	append(makers{viaSchedule, viaAt, viaCall}, periodicMakers...).each(t, func(t *testing.T, f *Fixture, m maker) {
		ctx, cancel := context.WithCancelCause(t.Context())
		cancel(ErrBoom)
		task, log := m.launch(f, ms, Nop, scheduler.CancelWith(ctx))
		AssertOutcome(t, task, scheduler.Canceled, scheduler.ErrCanceled, ErrBoom)
		Advance(time.Second)
		assert.Empty(t, log.starts.All())
		assert.Equal(t, scheduler.Stats{Workers: 1, Accepted: 1, Canceled: 1}, f.Stats())
	})
}

func TestCancelWithCancelsAGroupAndCostsNoGoroutines(t *testing.T) {
	const size = 300
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		group, cancel := context.WithCancel(t.Context())
		outsider := Must(f.Schedule(time.Hour, Nop))
		before := runtime.NumGoroutine()
		for range size {
			Must(f.Schedule(time.Hour, Nop, scheduler.CancelWith(group)))
		}
		assert.Less(t, runtime.NumGoroutine()-before, size/10)

		cancel()
		synctest.Wait()
		assert.Equal(t, []*scheduler.Task{outsider}, f.Tasks())
		assert.EqualValues(t, size, f.Stats().Canceled)
	})
}

func TestCancelWithUnregistersHoweverTheTaskEnds(t *testing.T) {
	for name, c := range map[string]struct {
		fn  scheduler.Func
		end func(*Fixture, *scheduler.Task)
	}{
		"success":     {func(context.Context) error { return scheduler.ErrFinished }, func(_ *Fixture, task *scheduler.Task) { <-task.Done() }},
		"failure":     {Fail, func(_ *Fixture, task *scheduler.Task) { <-task.Done() }},
		"Stop":        {Nop, func(_ *Fixture, task *scheduler.Task) { task.Stop() }},
		"ShutdownNow": {Nop, func(f *Fixture, _ *scheduler.Task) { f.ShutdownNow() }},
	} {
		t.Run(name, func(t *testing.T) {
			allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
				parent := &muteContext{Context: t.Context()}
				task, _ := m.launch(f, ms, c.fn, scheduler.CancelWith(parent))
				require.EqualValues(t, 1, parent.registered.Load())
				c.end(f, task)
				synctest.Wait()
				assert.Zero(t, parent.registered.Load())
			}, scheduler.WithPolicy(scheduler.Policy{KeepCanceled: true}), stopOnErrorByDefault)
		})
	}
}

func TestCancelWithLeavesNothingOfATaskThatNeverQueued(t *testing.T) {
	veto := scheduler.WithDecorateTask(func(task *scheduler.Task, next scheduler.Func) scheduler.Func {
		if task.Name() == "vetoed" {
			task.Stop()
		}
		return next
	})
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		parent := &muteContext{Context: t.Context()}
		Must(f.Submit(Nop, scheduler.CancelWith(parent), scheduler.Name("vetoed")))
		Must(f.Schedule(time.Hour, Nop))
		_, err := f.Submit(Nop, scheduler.CancelWith(parent))
		assert.ErrorIs(t, err, scheduler.ErrFull)
		f.ShutdownNow()
		_, err = f.Submit(Nop, scheduler.CancelWith(parent))
		assert.ErrorIs(t, err, scheduler.ErrShutdown)
		assert.Zero(t, parent.registered.Load())
	}, scheduler.WithMaxTasks(1), veto)
}

func TestCancelWithAsADefaultKeepsNoFinishedTaskAlive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		parent, cancel := context.WithCancel(t.Context())
		f := NewFixture(t, 1, scheduler.WithTaskDefaults(scheduler.CancelWith(parent)))
		first := weak.Make(Must(f.Schedule(ms, Nop)))
		pending := Must(f.Schedule(time.Hour, Nop))
		second := weak.Make(Must(f.Schedule(ms, Nop)))
		Advance(ms)
		runtime.GC()
		assert.Nil(t, first.Value())
		assert.Nil(t, second.Value())

		cancel()
		synctest.Wait()
		assert.Equal(t, scheduler.Canceled, pending.State())
	})
}

func TestTimeoutCountsFromTheAttemptsStart(t *testing.T) {
	allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		Must(f.Submit(Sleeps(50 * ms)))
		task, _ := m.launch(f, 10*ms, func(ctx context.Context) error {
			deadline, _ := ctx.Deadline()
			assert.Equal(t, 57*ms, deadline.Sub(f.Start))
			return UntilCanceled(ctx)
		}, scheduler.Timeout(7*ms))

		assert.ErrorIs(t, task.Wait(t.Context()), context.DeadlineExceeded)
		assert.Equal(t, 57*ms, f.Elapsed())
		assert.Equal(t, scheduler.Failed, task.State())
		assert.Equal(t, []bool{true}, finalFlags(f))
	}, stopOnErrorByDefault)
}

func TestTimeoutIsSeenByARunThatOnlyPolls(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		task := Must(f.Submit(func(ctx context.Context) error {
			time.Sleep(5*ms - 1)
			assert.NoError(t, ctx.Err())
			time.Sleep(time.Nanosecond)
			assert.Equal(t, context.DeadlineExceeded, ctx.Err())
			assert.Equal(t, context.DeadlineExceeded, context.Cause(ctx))
			return nil
		}, scheduler.Timeout(5*ms)))
		assert.NoError(t, task.Wait(t.Context()), "the outcome is what the function returned")
	})
}

func TestTimeoutAndCancelGoByWhichCameFirst(t *testing.T) {
	for want, cancelAt := range map[scheduler.State]time.Duration{scheduler.Canceled: 3 * ms, scheduler.Failed: 7 * ms} {
		Bubble(t, 1, func(t *testing.T, f *Fixture) {
			task := Must(f.Submit(func(ctx context.Context) error {
				time.Sleep(10 * ms)
				return ctx.Err()
			}, scheduler.Timeout(5*ms)))
			Advance(cancelAt)
			task.Cancel()
			<-task.Done()
			assert.Equal(t, want, task.State())
		})
	}
}

func TestTimeoutOfZeroOrNeverSetsNoDeadline(t *testing.T) {
	for _, timeout := range []time.Duration{0, Forever} {
		allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
			task, _ := m.launch(f, ms, func(ctx context.Context) error {
				time.Sleep(time.Second)
				_, hasDeadline := ctx.Deadline()
				assert.False(t, hasDeadline)
				assert.NoError(t, ctx.Err())
				return scheduler.ErrFinished
			}, scheduler.Timeout(timeout))
			assert.NoError(t, task.Wait(t.Context()))
		}, scheduler.WithTaskDefaults(scheduler.Timeout(ms)))
	}
}

func TestDefaultFeaturesReachEveryKindOfTask(t *testing.T) {
	values := scheduler.Values(context.WithValue(t.Context(), tenantKey{}, "acme"))
	defaults := scheduler.WithTaskDefaults(values, scheduler.Timeout(ms), scheduler.Retry(func(attempt int, _ error) (time.Duration, bool) {
		return 2 * ms, attempt < 2
	}), scheduler.ContinueOnError(), scheduler.MaxRuns(2), scheduler.OnMissed(scheduler.Skip))
	want := map[string][]time.Duration{"FixedRate": Millis(10, 13, 20, 23), "Trigger": Millis(10, 13, 20, 23), "FixedDelay": Millis(10, 13, 24, 27)}
	allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		task, log := m.launch(f, 10*ms, UntilCanceled)
		Advance(time.Second)
		assert.Equal(t, "acme", task.Value(tenantKey{}))
		if m.periodic {
			assert.Equal(t, want[m.name], log.starts.All())
		} else {
			assert.Equal(t, Millis(10, 13), log.starts.All(), "ContinueOnError and MaxRuns do not fit")
		}
		AssertOutcome(t, task, scheduler.Failed, context.DeadlineExceeded)
	}, defaults)
}

func TestBadFeatureOptionsAreRefusedByName(t *testing.T) {
	var none context.Context
	for _, c := range []struct {
		name   string
		opt    scheduler.TaskOption
		makers makers
	}{
		{"Values", scheduler.Values(none), allMakers},
		{"CancelWith", scheduler.CancelWith(none), allMakers},
		{"Timeout", scheduler.Timeout(-1), allMakers},
		{"StartWithin", scheduler.StartWithin(-1), allMakers},
		{"Jitter", scheduler.Jitter(-1), allMakers},
		{"MaxRuns", scheduler.MaxRuns(-1), allMakers},
		{"MaxRuns", scheduler.MaxRuns(1), oneShotMakers},
		{"ContinueOnError", scheduler.ContinueOnError(), oneShotMakers},
		{"StopOnError", scheduler.StopOnError(), oneShotMakers},
		{"OnMissed", scheduler.OnMissed(scheduler.Skip + 1), allMakers},
		{"OnMissed", scheduler.OnMissed(scheduler.Skip), append(makers{viaDelay}, oneShotMakers...)},
		{"attempts", scheduler.Retry(scheduler.ExponentialBackoff(0, ms, ms)), allMakers},
		{"first", scheduler.Retry(scheduler.ExponentialBackoff(2, -1, ms)), allMakers},
		{"limit", scheduler.Retry(scheduler.ExponentialBackoff(2, ms, 0)), allMakers},
	} {
		Bubble(t, 1, func(t *testing.T, f *Fixture) {
			for _, m := range c.makers {
				task, err := m.make(f, ms, Nop, c.opt)
				assert.Nil(t, task)
				assert.ErrorIs(t, err, scheduler.ErrInvalid, m.name)
				assert.ErrorContains(t, err, c.name, m.name)
			}
			assert.Equal(t, scheduler.Stats{Workers: 1}, f.Stats())
		})
	}
}

func TestRunSeesTheEndOfItsCancelWithContextAtOnce(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		group, cancel := context.WithCancelCause(t.Context())
		var seen error
		task := Must(f.Submit(func(ctx context.Context) error {
			cancel(ErrBoom)
			seen = context.Cause(ctx)
			return nil
		}, scheduler.CancelWith(group)))
		assert.NoError(t, task.Wait(t.Context()))
		assert.ErrorIs(t, seen, ErrBoom)
		assert.ErrorIs(t, seen, scheduler.ErrCanceled)
	})
}

// A hookedContext calls onStop when a registration is taken off it.
type hookedContext struct {
	context.Context
	onStop func()
}

func (*hookedContext) Value(any) any { return nil } // hides the standard context within

func (c *hookedContext) AfterFunc(func()) func() bool {
	return func() bool {
		c.onStop()
		return true
	}
}

func TestContextOfARunThatIsOverKeepsItsDeadlineAndWhyItEnded(t *testing.T) {
	for takes, want := range map[time.Duration]error{3 * ms: context.Canceled, 7 * ms: context.DeadlineExceeded} {
		Bubble(t, 1, func(t *testing.T, f *Fixture) {
			var kept context.Context
			Must(f.Schedule(10*ms, func(ctx context.Context) error {
				kept = ctx
				return Sleeps(takes)(ctx)
			}, scheduler.Timeout(5*ms)))
			Advance(time.Second)
			deadline, ok := kept.Deadline()
			assert.True(t, ok)
			assert.Equal(t, 15*ms, deadline.Sub(f.Start))
			assert.Equal(t, want, kept.Err())
		})
	}
}
