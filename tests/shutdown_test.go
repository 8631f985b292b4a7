package tests

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
	. "github.com/scheduler/scheduler/tests/testkit" //nolint:revive // the tests' shared vocabulary
)

// startDrain calls Shutdown without waiting for termination.
func startDrain(f *Fixture) {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	_ = f.Shutdown(ctx) // nil or ctx's error
	synctest.Wait()
}

// waysToEnd holds the three shutdowns, each with a wait for termination.
var waysToEnd = map[string]func(*scheduler.Scheduler) error{
	"Shutdown": func(s *scheduler.Scheduler) error { return s.Shutdown(context.Background()) },
	"Close":    (*scheduler.Scheduler).Close,
	"ShutdownNow": func(s *scheduler.Scheduler) error {
		s.ShutdownNow()
		<-s.Done()
		return nil
	},
}

func TestShutdownRunsPendingOneShotsAtTheirTimeAndWaitsForThem(t *testing.T) {
	FewAndThrong(t, 2, func(t *testing.T, f *Fixture, n int) {
		fn, starts := f.Timed(Sleeps(ms))
		var want []time.Duration
		for i := range n {
			want = append(want, time.Duration(i)*time.Second)
			Must(f.Schedule(want[i], fn))
		}
		require.NoError(t, f.Shutdown(t.Context()))
		assert.Equal(t, want, starts.All())
		assert.Equal(t, want[n-1]+ms, f.Elapsed())
		assert.True(t, HasClosed(f.Done()))
	})
}

func TestShutdownReturnsItsContextsErrorAndTheDrainGoesOn(t *testing.T) {
	AloneAndCrowded(t, 2, func(t *testing.T, f *Fixture) {
		running := Must(f.Submit(func(ctx context.Context) error {
			time.Sleep(5 * time.Second)
			return ctx.Err()
		}))
		waiting := Must(f.Schedule(10*time.Second, Nop))
		assert.False(t, f.IsShutdown())
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		assert.Equal(t, context.DeadlineExceeded, f.Shutdown(ctx))
		assert.Equal(t, time.Second, f.Elapsed())
		assert.True(t, f.IsShutdown())

		<-f.Done()
		assert.Equal(t, 10*time.Second, f.Elapsed())
		AssertOutcome(t, running, scheduler.Succeeded)
		AssertOutcome(t, waiting, scheduler.Succeeded)
		assert.NoError(t, f.Shutdown(ctx), "termination wins over an ended context")
	})
}

func TestEveryCallIsRefusedFromTheStartOfAShutdown(t *testing.T) {
	for name, end := range waysToEnd {
		t.Run(name, func(t *testing.T) {
			Bubble(t, 1, func(t *testing.T, f *Fixture) {
				OccupyWorker(f, time.Second)
				go func() { assert.NoError(t, end(f.Scheduler)) }()
				for _, terminated := range []bool{false, true} {
					synctest.Wait()
					assert.True(t, f.IsShutdown())
					assert.Equal(t, terminated, HasClosed(f.Done()))
					assertAllRefused(t, f, scheduler.ErrShutdown)
					Advance(time.Second)
				}
			})
		})
	}
}

func TestShutdownCancelsPeriodicTasksOnceTheirRunReturns(t *testing.T) {
	RateAndDelay(t, 1, func(t *testing.T, f *Fixture, repeat Repeater) {
		running := Must(repeat(f.Scheduler, 0, time.Second, func(ctx context.Context) error {
			time.Sleep(5 * time.Second)
			assert.NoError(t, ctx.Err())
			return nil
		}))
		overdue := Must(repeat(f.Scheduler, time.Second, time.Second, Nop))
		later := Must(repeat(f.Scheduler, time.Hour, time.Second, Nop))
		Advance(2 * time.Second)
		startDrain(f)
		AssertOutcome(t, overdue, scheduler.Canceled, scheduler.ErrCanceled, scheduler.ErrShutdown)
		AssertOutcome(t, later, scheduler.Canceled, scheduler.ErrCanceled, scheduler.ErrShutdown)
		AssertUnfinished(t, running, scheduler.Running)

		<-f.Done()
		assert.Equal(t, 5*time.Second, f.Elapsed())
		AssertOutcome(t, running, scheduler.Canceled, scheduler.ErrCanceled, scheduler.ErrShutdown)
		assert.EqualValues(t, 1, f.Stats().Runs)
	})
}

func TestStoppedTaskDoesNotHoldUpTermination(t *testing.T) {
	for name, policy := range map[string]scheduler.Policy{"removed": {}, "kept": {KeepCanceled: true}} {
		t.Run(name, func(t *testing.T) {
			FewAndThrong(t, 1, func(t *testing.T, f *Fixture, n int) {
				tasks := ScheduleMany(f, n, time.Hour, Nop)
				for _, task := range tasks[:n/2] {
					task.Stop()
				}
				startDrain(f)
				Advance(time.Second)
				for _, task := range tasks[n/2:] {
					require.False(t, HasClosed(f.Done()))
					require.True(t, task.Stop())
				}
				<-f.Done()
				assert.Equal(t, time.Second, f.Elapsed())
				assert.Zero(t, f.Stats().Pending)
				assert.NotErrorIs(t, tasks[0].Err(), scheduler.ErrShutdown)
				assert.NotErrorIs(t, tasks[n-1].Err(), scheduler.ErrShutdown)
			}, scheduler.WithPolicy(policy))
		})
	}
}

func TestTaskDueNeverDoesNotHoldUpTermination(t *testing.T) {
	RateAndDelay(t, 1, func(t *testing.T, f *Fixture, repeat Repeater) {
		tasks := []*scheduler.Task{
			Must(f.Schedule(Forever, Nop)),
			Must(f.Schedule(time.Second, Nop)),
			Must(repeat(f.Scheduler, Forever, time.Second, Nop)),
			Must(repeat(f.Scheduler, 2*time.Second, Forever, Nop)), // due never after its first run
		}
		require.True(t, tasks[1].Reset(Forever))
		require.NoError(t, f.Shutdown(t.Context()))
		assert.Equal(t, 2*time.Second, f.Elapsed())
		for _, task := range tasks {
			AssertOutcome(t, task, scheduler.Canceled, scheduler.ErrCanceled, scheduler.ErrShutdown)
		}
	}, scheduler.WithPolicy(scheduler.Policy{ContinuePeriodicAfterShutdown: true}))
}

func TestShutdownNowReturnsTheLiveWaitingTasksCanceledAndInDueOrder(t *testing.T) {
	FewAndThrong(t, 1, func(t *testing.T, f *Fixture, n int) {
		OccupyWorker(f, time.Minute)
		last := Must(f.Schedule(Forever, Nop))
		periodic := Must(f.ScheduleAtFixedRate(time.Hour, time.Second, Nop))
		waiting := ScheduleShuffled(f, n, func(int) scheduler.Func { return Nop })
		Advance(2 * time.Second)
		require.True(t, waiting[0].Stop())
		require.True(t, Must(f.Schedule(time.Hour, Nop)).Stop())

		got := f.ShutdownNow()
		assert.Equal(t, 2*time.Second, f.Elapsed())
		AssertSameTasks(t, append(waiting[1:], periodic, last), got)
		for _, task := range got {
			AssertOutcome(t, task, scheduler.Canceled, scheduler.ErrCanceled, scheduler.ErrShutdown)
		}
		assert.NotErrorIs(t, waiting[0].Err(), scheduler.ErrShutdown)
		assert.Zero(t, f.Stats().Pending)
		assert.Empty(t, f.ShutdownNow())
		<-f.Done()
		assert.EqualValues(t, 1, f.Stats().Runs)
	}, scheduler.WithPolicy(scheduler.Policy{KeepCanceled: true, ContinuePeriodicAfterShutdown: true}))
}

func TestShutdownNowCancelsEveryRunAndEachOutcomeSaysWhatItsFunctionDid(t *testing.T) {
	RateAndDelay(t, 4, func(t *testing.T, f *Fixture, repeat Repeater) {
		heeds := Must(f.Submit(func(ctx context.Context) error {
			<-ctx.Done()
			assert.ErrorIs(t, context.Cause(ctx), scheduler.ErrCanceled)
			assert.ErrorIs(t, context.Cause(ctx), scheduler.ErrShutdown)
			return ctx.Err()
		}))
		succeeds, fails := Must(f.Submit(Sleeps(time.Second))), Must(f.Submit(FailsAfter(time.Second, ErrBoom)))
		periodic := Must(repeat(f.Scheduler, 0, ms, Sleeps(time.Second)))
		synctest.Wait()
		for _, task := range f.ShutdownNow() {
			assert.False(t, slices.Contains([]*scheduler.Task{heeds, succeeds, fails, periodic}, task), "a running task is listed")
		}
		synctest.Wait()
		AssertOutcome(t, heeds, scheduler.Canceled, scheduler.ErrCanceled, scheduler.ErrShutdown)
		AssertUnfinished(t, periodic, scheduler.Running)
		assert.False(t, periodic.Reset(0))

		<-f.Done()
		assert.Equal(t, time.Second, f.Elapsed())
		AssertOutcome(t, succeeds, scheduler.Succeeded)
		AssertOutcome(t, fails, scheduler.Failed, ErrBoom)
		AssertOutcome(t, periodic, scheduler.Canceled, scheduler.ErrCanceled, scheduler.ErrShutdown)
		assert.Len(t, f.Failures.All(), 1)
	}, scheduler.WithPolicy(scheduler.Policy{ContinuePeriodicAfterShutdown: true}))
}

func TestShutdownNowCutsADrainShort(t *testing.T) {
	AloneAndCrowded(t, 1, func(t *testing.T, f *Fixture) {
		running, waiting := Must(f.Submit(UntilCanceled)), Must(f.Schedule(time.Hour, Nop))
		time.AfterFunc(time.Second, func() { assert.True(t, slices.Equal([]*scheduler.Task{waiting}, f.ShutdownNow())) })
		require.NoError(t, f.Shutdown(t.Context()))
		assert.Equal(t, time.Second, f.Elapsed())
		AssertOutcome(t, running, scheduler.Canceled, scheduler.ErrCanceled, scheduler.ErrShutdown)
	})
}

func TestCloseCancelsEverythingAndWaitsForRuns(t *testing.T) {
	AloneAndCrowded(t, 2, func(t *testing.T, f *Fixture) {
		heeds := Must(f.Submit(UntilCanceled))
		ignores := OccupyWorker(f, 5*time.Second)
		overdue, later := Must(f.Submit(Nop)), Must(f.Schedule(time.Second, Nop))
		require.NoError(t, f.Close())
		assert.Equal(t, 5*time.Second, f.Elapsed())
		assert.True(t, HasClosed(f.Done()))
		AssertOutcome(t, ignores, scheduler.Succeeded)
		for _, task := range []*scheduler.Task{heeds, overdue, later} {
			AssertOutcome(t, task, scheduler.Canceled, scheduler.ErrCanceled, scheduler.ErrShutdown)
		}
	})
}

func TestShutdownsMayBeRepeatedInAnyOrderFromAnyGoroutine(t *testing.T) {
	for firstName, first := range waysToEnd {
		for secondName, second := range waysToEnd {
			t.Run(firstName+" then "+secondName, func(t *testing.T) {
				Bubble(t, 2, func(t *testing.T, f *Fixture) {
					OccupyWorker(f, 5*time.Second)
					ScheduleMany(f, Throng, time.Second, Nop)
					var wg sync.WaitGroup
					for _, end := range []func(*scheduler.Scheduler) error{first, second} {
						for range 2 {
							wg.Go(func() {
								assert.NoError(t, end(f.Scheduler))
								assert.Equal(t, 5*time.Second, f.Elapsed())
								assert.NoError(t, first(f.Scheduler))
							})
						}
						synctest.Wait()
					}
					wg.Wait()
					stats := f.Stats()
					assert.Equal(t, stats.Accepted, stats.Runs+stats.Canceled)
				})
			})
		}
	}
}

func TestUnusedSchedulerTerminatesAtOnce(t *testing.T) {
	for name, end := range waysToEnd {
		Bubble(t, 4, func(t *testing.T, f *Fixture) {
			assert.False(t, HasClosed(f.Done()), name)
			assert.NoError(t, end(f.Scheduler), name)
			assert.True(t, HasClosed(f.Done()), name)
			assert.Zero(t, f.Elapsed(), name)
		})
	}
}

func TestTerminationLeavesNoGoroutineAndNoCallStartsOne(t *testing.T) {
	for name, end := range waysToEnd {
		t.Run(name, func(t *testing.T) {
			AloneAndCrowded(t, 4, func(t *testing.T, f *Fixture) {
				ScheduleMany(f, 4, 0, Sleeps(time.Second))
				task := Must(f.ScheduleAtFixedRate(time.Hour, time.Hour, Nop))
				Advance(time.Minute)
				require.Equal(t, 4, goroutinesInBubble())
				require.NoError(t, end(f.Scheduler))
				assert.Equal(t, time.Minute, f.Elapsed())
				assert.Zero(t, goroutinesInBubble())

				assert.NoError(t, f.SetWorkers(8))
				f.SetPolicy(scheduler.Policy{ContinuePeriodicAfterShutdown: true})
				assert.False(t, task.Reset(0))
				assert.Empty(t, f.Tasks())
				assert.Zero(t, f.Purge())
				assert.Zero(t, f.Stats().Pending)
				assert.Zero(t, goroutinesInBubble())
			})
		})
	}
}

func TestPeriodicTaskIsNotQueuedAgainAfterAStopOrShutdownAsItsRunReturns(t *testing.T) {
	for name, end := range map[string]func(*Fixture, *scheduler.Task){
		"Stop":        func(_ *Fixture, task *scheduler.Task) { task.Stop() },
		"Shutdown":    func(f *Fixture, _ *scheduler.Task) { startDrain(f) },
		"ShutdownNow": func(f *Fixture, _ *scheduler.Task) { f.ShutdownNow() },
	} {
		t.Run(name, func(t *testing.T) {
			for range 30 { // timers due at one instant fire in random order
				Bubble(t, 2, func(t *testing.T, f *Fixture) {
					task := Must(f.ScheduleAtFixedRate(0, time.Minute, Sleeps(time.Second)))
					time.Sleep(time.Second)
					end(f, task)
					synctest.Wait()
					AssertOutcome(t, task, scheduler.Canceled, scheduler.ErrCanceled)
					Advance(time.Hour)
					assert.Equal(t, scheduler.Stats{Workers: 2, Accepted: 1, Canceled: 1, Runs: 1}, f.Stats())
				})
			}
		})
	}
}

// A timer that was left running would start a goroutine when it fires.
func TestTerminationLeavesNoTimerRunning(t *testing.T) {
	const schedulers = 40
	for name, end := range waysToEnd {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var started uint64
				for range schedulers {
					f := NewFixture(t, 3, scheduler.WithIdleTimeout(time.Minute))
					for range 3 {
						Must(f.Submit(Sleeps(ms), scheduler.Timeout(time.Hour)))
					}
					Must(f.ScheduleOn(scheduler.Every(time.Hour), Nop))
					Advance(time.Second)
					require.NoError(t, end(f.Scheduler))
					before := goroutinesStarted()
					Advance(oneDay)
					started += goroutinesStarted() - before
				}
				assert.Less(t, started, uint64(schedulers/2), "the runtime may start a few of its own")
			})
		})
	}
}

func TestShutdownNowLeavesNoKeptEntryPendingWhileARunGoesOn(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		OccupyWorker(f, time.Minute)
		Must(f.Submit(Nop)).Stop()
		require.Equal(t, 1, f.Stats().Pending)
		f.ShutdownNow()
		assert.Zero(t, f.Stats().Pending)
	}, scheduler.WithPolicy(scheduler.Policy{KeepCanceled: true}))
}
