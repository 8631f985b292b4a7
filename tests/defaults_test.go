package tests

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/cron"
	. "github.com/scheduler/scheduler/tests/testkit" //nolint:revive // the tests' shared vocabulary
)

// Each test here is a small program as a service would write it, in which a
// careless default would stop a schedule, lose work or leak.

func TestCronJobThatFailsOnceRunsAgain(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		sendReport, log := logRuns(f, atFirst(Fail))
		Must(f.ScheduleOn(Must(cron.Parse("CRON_TZ=Europe/Berlin 0 9 * * MON-FRI", nil)), sendReport))
		Advance(7 * oneDay)
		assert.Len(t, log.slots(), 5)
		assert.Equal(t, []bool{false}, finalFlags(f))
	})
}

func TestHeartbeatOutlivesOneSlowCall(t *testing.T) {
	periodicMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		task, log := m.launch(f, 10*time.Second, atFirst(Nop, UntilCanceled), scheduler.Timeout(time.Second))
		Advance(45 * time.Second)
		assert.Len(t, log.slots(), 4)
		AssertUnfinished(t, task, scheduler.Pending)
	})
}

func TestTaskWhoseLastRunFailsEndsFailed(t *testing.T) {
	periodicMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		last := errors.New("the last run's error")
		task, _ := m.launch(f, time.Second, atFirst(Fail, FailsAfter(0, last)), scheduler.MaxRuns(2), scheduler.ContinueOnError())
		Advance(time.Minute)
		AssertOutcome(t, task, scheduler.Failed, last)
		assert.Equal(t, []bool{false, true}, finalFlags(f))
	})
}

func TestErrFinishedEndsATaskUnderADecoratorThatWrapsErrors(t *testing.T) {
	allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		task, _ := m.launch(f, time.Second, FailsAfter(0, scheduler.ErrFinished))
		Advance(time.Minute)
		AssertOutcome(t, task, scheduler.Succeeded)
		assert.Equal(t, scheduler.Stats{Workers: 1, Accepted: 1, Runs: 1}, f.Stats())
	}, scheduler.WithDecorateTask(func(_ *scheduler.Task, next scheduler.Func) scheduler.Func {
		return func(ctx context.Context) error { return fmt.Errorf("job: %w", next(ctx)) }
	}))
}

func TestLeaseLivesThroughADrainWhileItIsRenewed(t *testing.T) {
	const lease = 10 * time.Second
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		revoke, revoked := f.Timed(Nop)
		task := Must(f.Schedule(lease, revoke))
		k, _ := logKeyed(f, revoke)
		require.NoError(t, errors.Join(k.Set("by Set", lease), k.Set("by Reset", lease)))
		startDrain(f)
		for range 10 {
			Advance(3 * time.Second)
			assert.True(t, task.Reset(lease))
			assert.NoError(t, k.Set("by Set", lease))
			assert.True(t, k.Reset("by Reset", lease))
		}
		<-f.Done()
		assert.Equal(t, AtSeconds(40, 40, 40), revoked.All())
	})
}

func TestSaveThatFailsDuringADrainIsRetried(t *testing.T) {
	oneShotMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		task, log := m.launch(f, time.Second, atFirst(Fail), retryEvery(2*time.Second))
		drainWithin(t, f, 30*time.Second)
		assert.Equal(t, AtSeconds(1, 3), log.starts.All())
		AssertOutcome(t, task, scheduler.Succeeded)
	})
}

func TestPeriodicTaskThatFailsDuringADrainStillGetsItsFlush(t *testing.T) {
	periodicMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		task, log := m.launch(f, 10*ms, atFirst(FailsAfter(2*ms, ErrBoom)), scheduler.FlushOnShutdown())
		Advance(11 * ms)
		drainWithin(t, f, time.Second)
		assert.Equal(t, Millis(10, 12), log.starts.All())
		assertEndedByShutdown(t, task)
	})
}

func TestCloseAloneSavesTheLastEdit(t *testing.T) {
	allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		saved := false
		m.launch(f, time.Hour, func(ctx context.Context) error {
			time.Sleep(time.Second)
			saved = ctx.Err() == nil
			return nil
		}, scheduler.FlushOnShutdown())
		require.NoError(t, f.Close())
		assert.True(t, saved)
		assert.Equal(t, time.Second, f.Elapsed())
	})
}

func TestSetEarlierDuringARunThatFailsKeepsTheSoonerRetry(t *testing.T) {
	Bubble(t, 2, func(t *testing.T, f *Fixture) {
		k, log := logKeyed(f, atFirst(FailsAfter(2*time.Second, ErrBoom)), retryEvery(time.Second))
		require.NoError(t, k.Set("a", 0))
		Advance(time.Second)
		require.NoError(t, k.SetEarlier("a", time.Hour))
		Advance(2 * time.Hour)
		assert.Equal(t, AtSeconds(0, 3), log.starts.All())
		assert.Equal(t, []int{1, 2}, log.attempts())
	})
}

func TestBackoffOfABrokenKeyKeepsGrowingUnderSetEarlier(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		k, log := logKeyed(f, Fail, scheduler.Retry(scheduler.ExponentialBackoff(math.MaxInt, 5*ms, 1000*time.Second)))
		for range 120 {
			require.NoError(t, k.SetEarlier("broken", 0))
			Advance(30 * time.Second)
		}
		// One attempt for each call, and those of the backoff until it passes 30 s.
		assert.InDelta(t, 120+14, len(log.attempts()), 5)
		assert.True(t, slices.IsSorted(log.attempts()), "the count started again")
	})
}

func TestKeyedRefusesWorkOnceItsContextHasEnded(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		ctx, cancel := context.WithCancelCause(t.Context())
		k, log := logKeyed(f, Nop, scheduler.CancelWith(ctx))
		require.NoError(t, k.Set("live", time.Hour))
		cancel(ErrBoom)
		for range 2 { // before and after the scheduler has heard of it
			for _, key := range []string{"live", "new"} {
				assert.ErrorIs(t, k.Set(key, 0), scheduler.ErrCanceled)
				assert.ErrorIs(t, k.SetEarlier(key, 0), scheduler.ErrCanceled)
			}
			Advance(time.Second)
		}
		assert.Empty(t, log.slots())
		assert.Zero(t, k.Len())
	})
}

func TestFailingKeyThatIsASecretIsNotLogged(t *testing.T) {
	lines := defaultLog(t, func(s *scheduler.Scheduler) {
		k := Must(scheduler.NewKeyed(s, func(context.Context, string) error { return ErrBoom }, scheduler.Name("expiry")))
		require.NoError(t, k.Set("secret-token", 0))
	})
	assert.Equal(t, []loggedFailure{{Level: "ERROR", Task: "expiry", Error: "boom", Final: true}}, lines)
}

func TestNightlyJobWithSkipThatIsResumedByDayWaitsForTheNight(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		fn, log := logRuns(f, Nop)
		task := Must(f.ScheduleOn(Must(cron.Parse("0 3 * * *", time.UTC)), fn, scheduler.OnMissed(scheduler.Skip)))
		task.Pause()
		Advance(14 * time.Hour)
		task.Resume()
		Advance(oneDay)
		assert.Equal(t, []time.Duration{27 * time.Hour}, log.starts.All())
		assert.Equal(t, []int{1}, log.missed())
	})
}

func TestTasksThatFillThePoolCanEachInvokeMore(t *testing.T) {
	allAndAny(t, 4, func(t *testing.T, f *Fixture, invoke invoker) {
		tasks := ScheduleMany(f, 4, 0, func(ctx context.Context) error {
			time.Sleep(time.Second) // all four have their workers
			return invoke(ctx, f.Scheduler, yields(1, Sleeps(time.Second)), yields(2, Sleeps(time.Second)))
		})
		Advance(time.Minute)
		for _, task := range tasks {
			AssertOutcome(t, task, scheduler.Succeeded)
		}
	})
}

func TestChainOfTasksUnderATracingDecoratorKeepsMemoryFlat(t *testing.T) {
	type spanKey struct{}
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		var poll scheduler.Func
		poll = func(ctx context.Context) error { return errorOf(f.Schedule(time.Second, poll, scheduler.Values(ctx))) }
		Must(f.Submit(poll))
		Advance(100 * time.Second)
		before := liveHeapBytes()
		const runs = 3000
		Advance(runs * time.Second)
		assert.Less(t, liveHeapBytes()-before, int64(runs*100), "each span has 1,000 bytes")
		assert.EqualValues(t, 101+runs, f.Stats().Runs)
	}, scheduler.WithDecorateTask(func(_ *scheduler.Task, next scheduler.Func) scheduler.Func {
		return func(ctx context.Context) error { return next(context.WithValue(ctx, spanKey{}, new([1000]byte))) }
	}))
}

func TestEndingAContextCostsOneGoroutineHoweverItsTasksAreInterleaved(t *testing.T) {
	for _, groups := range []int{2, 3, 100} {
		AloneAndCrowded(t, 1, func(t *testing.T, f *Fixture) {
			var contexts []context.Context
			var cancels []context.CancelFunc
			for range groups {
				ctx, cancel := context.WithCancel(t.Context())
				contexts, cancels = append(contexts, ctx), append(cancels, cancel)
			}
			for i := range thousands {
				Must(f.Schedule(time.Hour, Nop, scheduler.CancelWith(contexts[i%groups])))
			}
			runtime.GC() // the first collection starts goroutines too
			synctest.Wait()
			before := goroutinesStarted()
			for _, cancel := range cancels {
				cancel()
			}
			synctest.Wait()
			assert.LessOrEqual(t, goroutinesStarted()-before, uint64(groups+5), "with a few to spare for the runtime")
			assert.EqualValues(t, thousands, f.Stats().Canceled)
		})
	}
}

// ownLabels returns the calling goroutine's entry in a profile, which shows its labels.
func ownLabels() string {
	var profile strings.Builder
	if err := pprof.Lookup("goroutine").WriteTo(&profile, 1); err != nil {
		panic(err)
	}
	for entry := range strings.SplitSeq(profile.String(), "\n\n") {
		if strings.Contains(entry, "ownLabels") {
			return entry
		}
	}
	panic("the profile lacks this goroutine")
}

func TestNextTaskHasNoProfileLabelsOfARequest(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		request := pprof.WithLabels(t.Context(), pprof.Labels("tenant", "acme"))
		Must(f.Submit(func(ctx context.Context) error {
			pprof.Do(ctx, pprof.Labels("step", "query"), func(context.Context) { assert.Contains(t, ownLabels(), "acme") })
			return nil
		}, scheduler.Values(request)))
		next := Must(scheduler.Call(f.Scheduler, 0, func(context.Context) (string, error) { return ownLabels(), nil }))
		assert.NotContains(t, Must(next.Get(t.Context())), "acme")
	})
}

func TestSlowTriggerUsesNoneOfTheTimeout(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		OccupyWorker(f, time.Minute)
		task := Must(f.ScheduleOn(slowTrigger(10*time.Second, time.Second), func(ctx context.Context) error {
			deadline, _ := ctx.Deadline()
			assert.Equal(t, 2*time.Second, time.Until(deadline))
			return ctx.Err()
		}, scheduler.Timeout(2*time.Second), scheduler.MaxRuns(1)))
		assert.NoError(t, task.Wait(t.Context()))
	})
}
