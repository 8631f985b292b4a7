package scheduler

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A maker is one way to make a task. Called at the start of a bubble, each makes
// one that is due at d and, if it is periodic, at the multiples of d.
type maker struct {
	name     string
	periodic bool
	make     func(f *fixture, d time.Duration, fn Func, opts ...TaskOption) (*Task, error)
}

var (
	viaSchedule = maker{"Schedule", false, (*fixture).Schedule}
	viaAt       = maker{"ScheduleAt", false, func(f *fixture, d time.Duration, fn Func, opts ...TaskOption) (*Task, error) {
		return f.ScheduleAt(f.start.Add(d), fn, opts...)
	}}
	viaCall = maker{"Call", false, func(f *fixture, d time.Duration, fn Func, opts ...TaskOption) (*Task, error) {
		future, err := Call(f.Scheduler, d, func(ctx context.Context) (int, error) { return 0, fn(ctx) }, opts...)
		if err != nil {
			return nil, err
		}
		return future.Task, nil
	}}
	viaKey = maker{"Keyed", false, func(f *fixture, d time.Duration, fn Func, opts ...TaskOption) (*Task, error) {
		k, err := NewKeyed(f.Scheduler, func(ctx context.Context, _ string) error { return fn(ctx) }, opts...)
		if err != nil {
			return nil, err
		}
		older := f.Tasks()
		if err := k.Set("key", d); err != nil {
			return nil, err
		}
		return slices.DeleteFunc(f.Tasks(), func(t *Task) bool { return slices.Contains(older, t) })[0], nil
	}}
	viaRate = maker{"FixedRate", true, func(f *fixture, d time.Duration, fn Func, opts ...TaskOption) (*Task, error) {
		return f.ScheduleAtFixedRate(d, d, fn, opts...)
	}}
	viaDelay = maker{"FixedDelay", true, func(f *fixture, d time.Duration, fn Func, opts ...TaskOption) (*Task, error) {
		return f.ScheduleWithFixedDelay(d, d, fn, opts...)
	}}
	viaTrigger = maker{"Trigger", true, func(f *fixture, d time.Duration, fn Func, opts ...TaskOption) (*Task, error) {
		return f.ScheduleOn(Every(d), fn, opts...)
	}}

	oneShotMakers  = makers{viaSchedule, viaAt, viaCall, viaKey}
	periodicMakers = makers{viaRate, viaDelay, viaTrigger}
	gridMakers     = makers{viaRate, viaTrigger}
	allMakers      = slices.Concat(oneShotMakers, periodicMakers)
)

type makers []maker

// each runs test for every maker, in a bubble with one worker.
func (all makers) each(t *testing.T, test func(*testing.T, *fixture, maker), opts ...Option) {
	t.Helper()
	for _, m := range all {
		t.Run(m.name, func(t *testing.T) {
			bubble(t, 1, func(t *testing.T, f *fixture) { test(t, f, m) }, opts...)
		})
	}
}

// A runLog records the attempts of a function. Its times count from the
// fixture's start.
type runLog struct {
	origin time.Time
	runs   record[Run]
	starts *record[time.Duration] // by the monotonic clock
}

func (f *fixture) logRuns(fn Func) (Func, *runLog) {
	l := &runLog{origin: f.start}
	fn, l.starts = f.timed(fn)
	return func(ctx context.Context) error {
		run, _ := RunInfo(ctx)
		l.runs.add(run)
		return fn(ctx)
	}, l
}

// launch makes a task, and logs its attempts.
func (m maker) launch(f *fixture, d time.Duration, fn Func, opts ...TaskOption) (*Task, *runLog) {
	fn, log := f.logRuns(fn)
	return must(m.make(f, d, fn, opts...)), log
}

func pluck[T, F any](items []T, field func(T) F) (fields []F) {
	for _, item := range items {
		fields = append(fields, field(item))
	}
	return fields
}

func (l *runLog) slots() []time.Duration {
	return pluck(l.runs.all(), func(r Run) time.Duration { return r.Scheduled.Sub(l.origin) })
}

func (l *runLog) missed() []int { return pluck(l.runs.all(), func(r Run) int { return r.Missed }) }

func (l *runLog) attempts() []int { return pluck(l.runs.all(), func(r Run) int { return r.Attempt }) }

// atFirst returns a function that calls each of fns once, and then does nothing.
func atFirst(fns ...Func) Func {
	var calls atomic.Int32
	return func(ctx context.Context) error {
		if i := int(calls.Add(1)) - 1; i < len(fns) {
			return fns[i](ctx)
		}
		return nil
	}
}

// retryEvery retries for good, d apart.
func retryEvery(d time.Duration) TaskOption {
	return Retry(func(int, error) (time.Duration, bool) { return d, true })
}

func (f *fixture) finalFlags() []bool {
	return pluck(f.failures.all(), func(f Failure) bool { return f.Final })
}

type tenantKey struct{}

func TestValuesReachRunsAndOutliveTheirContext(t *testing.T) {
	allMakers.each(t, func(t *testing.T, f *fixture, m maker) {
		request, cancel := context.WithTimeoutCause(context.WithValue(t.Context(), tenantKey{}, "acme"), ms, errBoom)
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
			return ErrFinished
		}, Values(request))

		assert.Equal(t, "acme", task.Value(tenantKey{}))
		assert.NoError(t, task.Wait(t.Context()))
		assert.Equal(t, "acme", task.Value(tenantKey{}), "after the end")
		assert.Nil(t, task.Value("other"))
	})
}

func TestValuesOfAnotherRunBringNeitherItsInfoNorItsCause(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		var child *Task
		parent := must(f.Submit(func(ctx context.Context) error {
			<-ctx.Done()
			child = must(f.Submit(func(ctx context.Context) error {
				run, _ := RunInfo(ctx)
				assert.Equal(t, "child", run.Task.Name())
				<-ctx.Done()
				return context.Cause(ctx)
			}, Name("child"), Values(ctx), Timeout(ms)))
			return nil
		}))
		synctest.Wait()
		parent.Cancel()
		<-parent.Done()
		assert.Equal(t, context.DeadlineExceeded, child.Wait(t.Context()))
	})
}

func TestCancelWithLendsNoValues(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		task := must(f.Submit(nop, CancelWith(context.WithValue(t.Context(), tenantKey{}, "acme"))))
		assert.Nil(t, task.Value(tenantKey{}))
	})
}

func TestCancelWithCancelsATaskWhereverItStands(t *testing.T) {
	for name, c := range map[string]struct {
		fn     Func
		pause  bool
		at     time.Duration
		starts []time.Duration
	}{
		"waiting":  {fn: nop, at: 5 * ms},
		"paused":   {fn: nop, pause: true, at: 15 * ms},
		"running":  {fn: untilCanceled, at: 15 * ms, starts: millis(10)},
		"retrying": {fn: fail, at: 15 * ms, starts: millis(10)},
	} {
		t.Run(name, func(t *testing.T) {
			allMakers.each(t, func(t *testing.T, f *fixture, m maker) {
				cause := errors.New("tenant left")
				ctx, cancel := context.WithCancelCause(t.Context())
				task, log := m.launch(f, 10*ms, c.fn, CancelWith(ctx), retryEvery(20*ms))
				if c.pause {
					task.Pause()
				}
				advance(c.at)
				reported := len(f.failures.all())
				cancel(cause)
				synctest.Wait()

				assertOutcome(t, task, Canceled, ErrCanceled, cause)
				assert.Zero(t, f.Stats().Pending)
				advance(time.Second)
				assert.Equal(t, c.starts, log.starts.all())
				assert.Len(t, f.failures.all(), reported)
			})
		})
	}
}

func TestCancelWithJudgesARunByWhatItReturns(t *testing.T) {
	for name, c := range map[string]struct {
		result func(run, group context.Context) error
		want   State
	}{
		"its context's cause": {func(run, _ context.Context) error { return context.Cause(run) }, Canceled},
		"the group's error":   {func(_, group context.Context) error { return group.Err() }, Canceled},
		"another error":       {func(_, _ context.Context) error { return errBoom }, Failed},
		"nil":                 {func(_, _ context.Context) error { return nil }, Succeeded},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, 1, func(t *testing.T, f *fixture) {
				group, cancel := context.WithTimeout(t.Context(), 5*ms)
				defer cancel()
				task := must(f.Submit(func(ctx context.Context) error {
					<-ctx.Done()
					return c.result(ctx, group)
				}, CancelWith(group)))
				<-task.Done()
				assert.Equal(t, c.want, task.State())
				assert.Equal(t, c.want == Failed, len(f.failures.all()) > 0)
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
		"retry":         {15 * ms, millis(10)},
	} {
		t.Run(name, func(t *testing.T) {
			allMakers.each(t, func(t *testing.T, f *fixture, m maker) {
				ctx, cancel := context.WithTimeout(t.Context(), c.at)
				defer cancel()
				task, log := m.launch(f, 10*ms, fail, CancelWith(&muteContext{Context: ctx}), retryEvery(20*ms))
				advance(time.Second)
				assert.Equal(t, c.starts, log.starts.all())
				assert.ErrorIs(t, task.Err(), ErrCanceled)
				assert.ErrorIs(t, task.Err(), context.DeadlineExceeded)
				assert.EqualValues(t, len(c.starts), f.Stats().Runs)
			})
		})
	}
}

func TestCancelWithAnEndedContextGivesACanceledTask(t *testing.T) {
	append(makers{viaSchedule, viaAt, viaCall}, periodicMakers...).each(t, func(t *testing.T, f *fixture, m maker) {
		ctx, cancel := context.WithCancelCause(t.Context())
		cancel(errBoom)
		task, log := m.launch(f, ms, nop, CancelWith(ctx))
		assertOutcome(t, task, Canceled, ErrCanceled, errBoom)
		advance(time.Second)
		assert.Empty(t, log.starts.all())
		assert.Equal(t, Stats{Workers: 1, Accepted: 1, Canceled: 1}, f.Stats())
	})
}

func TestCancelWithCancelsAGroupAndCostsNoGoroutines(t *testing.T) {
	const size = 300
	bubble(t, 1, func(t *testing.T, f *fixture) {
		group, cancel := context.WithCancel(t.Context())
		outsider := must(f.Schedule(time.Hour, nop))
		before := runtime.NumGoroutine()
		for range size {
			must(f.Schedule(time.Hour, nop, CancelWith(group)))
		}
		assert.Less(t, runtime.NumGoroutine()-before, size/10)

		cancel()
		synctest.Wait()
		assert.Equal(t, []*Task{outsider}, f.Tasks())
		assert.EqualValues(t, size, f.Stats().Canceled)
	})
}

func TestCancelWithUnregistersHoweverTheTaskEnds(t *testing.T) {
	for name, c := range map[string]struct {
		fn  Func
		end func(*fixture, *Task)
	}{
		"success":     {func(context.Context) error { return ErrFinished }, func(_ *fixture, task *Task) { <-task.Done() }},
		"failure":     {fail, func(_ *fixture, task *Task) { <-task.Done() }},
		"Stop":        {nop, func(_ *fixture, task *Task) { task.Stop() }},
		"ShutdownNow": {nop, func(f *fixture, _ *Task) { f.ShutdownNow() }},
	} {
		t.Run(name, func(t *testing.T) {
			allMakers.each(t, func(t *testing.T, f *fixture, m maker) {
				parent := &muteContext{Context: t.Context()}
				task, _ := m.launch(f, ms, c.fn, CancelWith(parent))
				require.EqualValues(t, 1, parent.registered.Load())
				c.end(f, task)
				synctest.Wait()
				assert.Zero(t, parent.registered.Load())
			}, WithPolicy(Policy{KeepCanceled: true}))
		})
	}
}

func TestCancelWithLeavesNothingOfATaskThatNeverQueued(t *testing.T) {
	veto := WithDecorateTask(func(task *Task, next Func) Func {
		if task.Name() == "vetoed" {
			task.Stop()
		}
		return next
	})
	bubble(t, 1, func(t *testing.T, f *fixture) {
		parent := &muteContext{Context: t.Context()}
		must(f.Submit(nop, CancelWith(parent), Name("vetoed")))
		must(f.Schedule(time.Hour, nop))
		_, err := f.Submit(nop, CancelWith(parent))
		assert.ErrorIs(t, err, ErrFull)
		f.ShutdownNow()
		_, err = f.Submit(nop, CancelWith(parent))
		assert.ErrorIs(t, err, ErrShutdown)
		assert.Zero(t, parent.registered.Load())
	}, WithMaxTasks(1), veto)
}

func TestCancelWithAsADefaultKeepsNoFinishedTaskAlive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		parent, cancel := context.WithCancel(t.Context())
		f := newFixture(t, 1, WithTaskDefaults(CancelWith(parent)))
		first := weak.Make(must(f.Schedule(ms, nop)))
		pending := must(f.Schedule(time.Hour, nop))
		second := weak.Make(must(f.Schedule(ms, nop)))
		advance(ms)
		runtime.GC()
		assert.Nil(t, first.Value())
		assert.Nil(t, second.Value())

		cancel()
		synctest.Wait()
		assert.Equal(t, Canceled, pending.State())
	})
}

func TestTimeoutCountsFromTheAttemptsStart(t *testing.T) {
	allMakers.each(t, func(t *testing.T, f *fixture, m maker) {
		must(f.Submit(sleeps(50 * ms)))
		task, _ := m.launch(f, 10*ms, func(ctx context.Context) error {
			deadline, _ := ctx.Deadline()
			assert.Equal(t, 57*ms, deadline.Sub(f.start))
			return untilCanceled(ctx)
		}, Timeout(7*ms))

		assert.ErrorIs(t, task.Wait(t.Context()), context.DeadlineExceeded)
		assert.Equal(t, 57*ms, f.elapsed())
		assert.Equal(t, Failed, task.State())
		assert.Equal(t, []bool{true}, f.finalFlags())
	})
}

func TestTimeoutIsSeenByARunThatOnlyPolls(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		task := must(f.Submit(func(ctx context.Context) error {
			time.Sleep(5*ms - 1)
			assert.NoError(t, ctx.Err())
			time.Sleep(time.Nanosecond)
			assert.Equal(t, context.DeadlineExceeded, ctx.Err())
			assert.Equal(t, context.DeadlineExceeded, context.Cause(ctx))
			return nil
		}, Timeout(5*ms)))
		assert.NoError(t, task.Wait(t.Context()), "the outcome is what the function returned")
	})
}

func TestTimeoutAndCancelGoByWhichCameFirst(t *testing.T) {
	for want, cancelAt := range map[State]time.Duration{Canceled: 3 * ms, Failed: 7 * ms} {
		bubble(t, 1, func(t *testing.T, f *fixture) {
			task := must(f.Submit(func(ctx context.Context) error {
				time.Sleep(10 * ms)
				return ctx.Err()
			}, Timeout(5*ms)))
			advance(cancelAt)
			task.Cancel()
			<-task.Done()
			assert.Equal(t, want, task.State())
		})
	}
}

func TestTimeoutOfZeroOrNeverSetsNoDeadline(t *testing.T) {
	for _, timeout := range []time.Duration{0, forever} {
		allMakers.each(t, func(t *testing.T, f *fixture, m maker) {
			task, _ := m.launch(f, ms, func(ctx context.Context) error {
				time.Sleep(time.Second)
				_, hasDeadline := ctx.Deadline()
				assert.False(t, hasDeadline)
				assert.NoError(t, ctx.Err())
				return ErrFinished
			}, Timeout(timeout))
			assert.NoError(t, task.Wait(t.Context()))
		}, WithTaskDefaults(Timeout(ms)))
	}
}

func TestDefaultFeaturesReachEveryKindOfTask(t *testing.T) {
	values := Values(context.WithValue(t.Context(), tenantKey{}, "acme"))
	defaults := WithTaskDefaults(values, Timeout(ms), Retry(func(attempt int, _ error) (time.Duration, bool) {
		return 2 * ms, attempt < 2
	}), ContinueOnError(), MaxRuns(2), OnMissed(Skip))
	want := map[string][]time.Duration{"FixedRate": millis(10, 13, 20, 23), "Trigger": millis(10, 13, 20, 23), "FixedDelay": millis(10, 13, 24, 27)}
	allMakers.each(t, func(t *testing.T, f *fixture, m maker) {
		task, log := m.launch(f, 10*ms, untilCanceled)
		advance(time.Second)
		assert.Equal(t, "acme", task.Value(tenantKey{}))
		if m.periodic {
			assert.Equal(t, want[m.name], log.starts.all())
			assert.Equal(t, Succeeded, task.State())
		} else {
			assert.Equal(t, millis(10, 13), log.starts.all())
			assert.Equal(t, Failed, task.State(), "ContinueOnError and MaxRuns do not fit")
		}
	}, defaults)
}

func TestBadFeatureOptionsAreRefusedByName(t *testing.T) {
	var none context.Context
	for _, c := range []struct {
		name   string
		opt    TaskOption
		makers makers
	}{
		{"Values", Values(none), allMakers},
		{"CancelWith", CancelWith(none), allMakers},
		{"Timeout", Timeout(-1), allMakers},
		{"Jitter", Jitter(-1), allMakers},
		{"MaxRuns", MaxRuns(-1), allMakers},
		{"MaxRuns", MaxRuns(1), oneShotMakers},
		{"OnMissed", OnMissed(Skip + 1), allMakers},
		{"OnMissed", OnMissed(Skip), append(makers{viaDelay}, oneShotMakers...)},
		{"attempts", Retry(ExponentialBackoff(0, ms, ms)), allMakers},
		{"first", Retry(ExponentialBackoff(2, -1, ms)), allMakers},
		{"limit", Retry(ExponentialBackoff(2, ms, 0)), allMakers},
	} {
		bubble(t, 1, func(t *testing.T, f *fixture) {
			for _, m := range c.makers {
				task, err := m.make(f, ms, nop, c.opt)
				assert.Nil(t, task)
				assert.ErrorIs(t, err, ErrInvalid, m.name)
				assert.ErrorContains(t, err, c.name, m.name)
			}
			assert.Equal(t, Stats{Workers: 1}, f.Stats())
		})
	}
}

func TestRunSeesTheEndOfItsCancelWithContextAtOnce(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		group, cancel := context.WithCancelCause(t.Context())
		var seen error
		task := must(f.Submit(func(ctx context.Context) error {
			cancel(errBoom)
			seen = context.Cause(ctx)
			return nil
		}, CancelWith(group)))
		assert.NoError(t, task.Wait(t.Context()))
		assert.ErrorIs(t, seen, errBoom)
		assert.ErrorIs(t, seen, ErrCanceled)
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
		bubble(t, 1, func(t *testing.T, f *fixture) {
			var kept context.Context
			must(f.Schedule(10*ms, func(ctx context.Context) error {
				kept = ctx
				return sleeps(takes)(ctx)
			}, Timeout(5*ms)))
			advance(time.Second)
			deadline, ok := kept.Deadline()
			assert.True(t, ok)
			assert.Equal(t, 15*ms, deadline.Sub(f.start))
			assert.Equal(t, want, kept.Err())
		})
	}
}
