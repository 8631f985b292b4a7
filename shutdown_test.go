package scheduler

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// startDrain calls Shutdown without waiting for termination.
func startDrain(f *fixture) {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	_ = f.Shutdown(ctx) // nil or ctx's error
	synctest.Wait()
}

// waysToEnd holds the three shutdowns, each with a wait for termination.
var waysToEnd = map[string]func(*Scheduler) error{
	"Shutdown": func(s *Scheduler) error { return s.Shutdown(context.Background()) },
	"Close":    (*Scheduler).Close,
	"ShutdownNow": func(s *Scheduler) error {
		s.ShutdownNow()
		<-s.Done()
		return nil
	},
}

func TestShutdownRunsPendingOneShotsAtTheirTimeAndWaitsForThem(t *testing.T) {
	fewAndThrong(t, 2, func(t *testing.T, f *fixture, n int) {
		fn, starts := f.timed(sleeps(ms))
		var want []time.Duration
		for i := range n {
			want = append(want, time.Duration(i)*time.Second)
			must(f.Schedule(want[i], fn))
		}
		require.NoError(t, f.Shutdown(t.Context()))
		assert.Equal(t, want, starts.all())
		assert.Equal(t, want[n-1]+ms, f.elapsed())
		assert.True(t, hasClosed(f.Done()))
	})
}

func TestShutdownReturnsItsContextsErrorAndTheDrainGoesOn(t *testing.T) {
	aloneAndCrowded(t, 2, func(t *testing.T, f *fixture) {
		running := must(f.Submit(func(ctx context.Context) error {
			time.Sleep(5 * time.Second)
			return ctx.Err()
		}))
		waiting := must(f.Schedule(10*time.Second, nop))
		assert.False(t, f.IsShutdown())
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		assert.Equal(t, context.DeadlineExceeded, f.Shutdown(ctx))
		assert.Equal(t, time.Second, f.elapsed())
		assert.True(t, f.IsShutdown())

		<-f.Done()
		assert.Equal(t, 10*time.Second, f.elapsed())
		assertOutcome(t, running, Succeeded)
		assertOutcome(t, waiting, Succeeded)
		assert.NoError(t, f.Shutdown(ctx), "termination wins over an ended context")
	})
}

func TestEveryCallIsRefusedFromTheStartOfAShutdown(t *testing.T) {
	for name, end := range waysToEnd {
		t.Run(name, func(t *testing.T) {
			bubble(t, 1, func(t *testing.T, f *fixture) {
				occupyWorker(f, time.Second)
				go func() { assert.NoError(t, end(f.Scheduler)) }()
				for _, terminated := range []bool{false, true} {
					synctest.Wait()
					assert.True(t, f.IsShutdown())
					assert.Equal(t, terminated, hasClosed(f.Done()))
					assertAllRefused(t, f, ErrShutdown)
					advance(time.Second)
				}
			})
		})
	}
}

func TestShutdownCancelsPeriodicTasksOnceTheirRunReturns(t *testing.T) {
	rateAndDelay(t, 1, func(t *testing.T, f *fixture, repeat repeater) {
		running := must(repeat(f.Scheduler, 0, time.Second, func(ctx context.Context) error {
			time.Sleep(5 * time.Second)
			assert.NoError(t, ctx.Err())
			return nil
		}))
		overdue := must(repeat(f.Scheduler, time.Second, time.Second, nop))
		later := must(repeat(f.Scheduler, time.Hour, time.Second, nop))
		advance(2 * time.Second)
		startDrain(f)
		assertOutcome(t, overdue, Canceled, ErrCanceled, ErrShutdown)
		assertOutcome(t, later, Canceled, ErrCanceled, ErrShutdown)
		assertUnfinished(t, running, Running)

		<-f.Done()
		assert.Equal(t, 5*time.Second, f.elapsed())
		assertOutcome(t, running, Canceled, ErrCanceled, ErrShutdown)
		assert.EqualValues(t, 1, f.Stats().Runs)
	})
}

func TestStoppedTaskDoesNotHoldUpTermination(t *testing.T) {
	for name, policy := range map[string]Policy{"removed": {}, "kept": {KeepCanceled: true}} {
		t.Run(name, func(t *testing.T) {
			fewAndThrong(t, 1, func(t *testing.T, f *fixture, n int) {
				tasks := scheduleMany(f, n, time.Hour, nop)
				for _, task := range tasks[:n/2] {
					task.Stop()
				}
				startDrain(f)
				advance(time.Second)
				for _, task := range tasks[n/2:] {
					require.False(t, hasClosed(f.Done()))
					require.True(t, task.Stop())
				}
				<-f.Done()
				assert.Equal(t, time.Second, f.elapsed())
				assert.Zero(t, f.Stats().Pending)
				assert.NotErrorIs(t, tasks[0].Err(), ErrShutdown)
				assert.NotErrorIs(t, tasks[n-1].Err(), ErrShutdown)
			}, WithPolicy(policy))
		})
	}
}

func TestTaskDueNeverDoesNotHoldUpTermination(t *testing.T) {
	rateAndDelay(t, 1, func(t *testing.T, f *fixture, repeat repeater) {
		tasks := []*Task{
			must(f.Schedule(forever, nop)),
			must(f.Schedule(time.Second, nop)),
			must(repeat(f.Scheduler, forever, time.Second, nop)),
			must(repeat(f.Scheduler, 2*time.Second, forever, nop)), // due never after its first run
		}
		require.True(t, tasks[1].Reset(forever))
		require.NoError(t, f.Shutdown(t.Context()))
		assert.Equal(t, 2*time.Second, f.elapsed())
		for _, task := range tasks {
			assertOutcome(t, task, Canceled, ErrCanceled, ErrShutdown)
		}
	}, WithPolicy(Policy{ContinuePeriodicAfterShutdown: true}))
}

func TestResetAfterShutdownCanHastenARunButNotPostponeIt(t *testing.T) {
	aloneAndCrowded(t, 1, func(t *testing.T, f *fixture) {
		fn, starts := f.timed(nop)
		first, second := must(f.Schedule(10*time.Second, fn)), must(f.Schedule(time.Hour, fn))
		startDrain(f)
		assert.False(t, first.Reset(10*time.Second+1))
		assert.False(t, first.Reset(forever))
		assert.True(t, first.Reset(10*time.Second))
		assert.True(t, second.Reset(3*time.Second))
		<-f.Done()
		assert.Equal(t, atSeconds(3, 10), starts.all())
		assert.Equal(t, 10*time.Second, f.elapsed())
	})
}

func TestResetAfterShutdownCannotPostponeTheRunAfterTheCurrentOne(t *testing.T) {
	rateAndDelay(t, 1, func(t *testing.T, f *fixture, repeat repeater) {
		fn, starts := f.timed(inTurn(sleeps(time.Second), failsAfter(0, ErrFinished)))
		task := must(repeat(f.Scheduler, 0, 10*time.Second, fn))
		synctest.Wait()
		startDrain(f)
		assert.False(t, task.Reset(12*time.Second))
		assert.True(t, task.Reset(4*time.Second))
		assert.False(t, task.Reset(5*time.Second))
		<-f.Done()
		assert.Equal(t, atSeconds(0, 4), starts.all())
	}, WithPolicy(Policy{ContinuePeriodicAfterShutdown: true}))
}

func TestResetAfterShutdownCannotPostponeTheNextSlotOfAFixedRate(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		task := must(f.ScheduleAtFixedRate(0, 10*time.Second, sleeps(5*time.Second)))
		advance(4 * time.Second)
		startDrain(f)
		assert.False(t, task.Reset(6*time.Second+1))
		assert.True(t, task.Reset(6*time.Second))
	}, WithPolicy(Policy{ContinuePeriodicAfterShutdown: true}))
}

func TestResetAfterShutdownCannotPostponeAMakeUpRun(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		fn, starts := f.timed(inTurn(sleeps(35*time.Second), sleeps(time.Second), failsAfter(0, ErrFinished)))
		task := must(f.ScheduleAtFixedRate(0, 10*time.Second, fn))
		advance(35 * time.Second) // the run for 10 s has begun, and the one for 20 s is to follow at once
		startDrain(f)
		assert.False(t, task.Reset(9*time.Second))
		<-f.Done()
		assert.Equal(t, atSeconds(0, 35, 36), starts.all())
	}, WithPolicy(Policy{ContinuePeriodicAfterShutdown: true}))
}

func TestShutdownNowReturnsTheLiveWaitingTasksCanceledAndInDueOrder(t *testing.T) {
	fewAndThrong(t, 1, func(t *testing.T, f *fixture, n int) {
		occupyWorker(f, time.Minute)
		last := must(f.Schedule(forever, nop))
		periodic := must(f.ScheduleAtFixedRate(time.Hour, time.Second, nop))
		waiting := scheduleShuffled(f, n, func(int) Func { return nop })
		advance(2 * time.Second)
		require.True(t, waiting[0].Stop())
		require.True(t, must(f.Schedule(time.Hour, nop)).Stop())

		got := f.ShutdownNow()
		assert.Equal(t, 2*time.Second, f.elapsed())
		assertSameTasks(t, append(waiting[1:], periodic, last), got)
		for _, task := range got {
			assertOutcome(t, task, Canceled, ErrCanceled, ErrShutdown)
		}
		assert.NotErrorIs(t, waiting[0].Err(), ErrShutdown)
		assert.Zero(t, f.Stats().Pending)
		assert.Empty(t, f.ShutdownNow())
		<-f.Done()
		assert.EqualValues(t, 1, f.Stats().Runs)
	}, WithPolicy(Policy{KeepCanceled: true, ContinuePeriodicAfterShutdown: true}))
}

func TestShutdownNowCancelsEveryRunAndEachOutcomeSaysWhatItsFunctionDid(t *testing.T) {
	rateAndDelay(t, 4, func(t *testing.T, f *fixture, repeat repeater) {
		heeds := must(f.Submit(func(ctx context.Context) error {
			<-ctx.Done()
			assert.ErrorIs(t, context.Cause(ctx), ErrCanceled)
			assert.ErrorIs(t, context.Cause(ctx), ErrShutdown)
			return ctx.Err()
		}))
		succeeds, fails := must(f.Submit(sleeps(time.Second))), must(f.Submit(failsAfter(time.Second, errBoom)))
		periodic := must(repeat(f.Scheduler, 0, ms, sleeps(time.Second)))
		synctest.Wait()
		for _, task := range f.ShutdownNow() {
			assert.False(t, slices.Contains([]*Task{heeds, succeeds, fails, periodic}, task), "a running task is listed")
		}
		synctest.Wait()
		assertOutcome(t, heeds, Canceled, ErrCanceled, ErrShutdown)
		assertUnfinished(t, periodic, Running)
		assert.False(t, periodic.Reset(0))

		<-f.Done()
		assert.Equal(t, time.Second, f.elapsed())
		assertOutcome(t, succeeds, Succeeded)
		assertOutcome(t, fails, Failed, errBoom)
		assertOutcome(t, periodic, Canceled, ErrCanceled, ErrShutdown)
		assert.Len(t, f.failures.all(), 1)
	}, WithPolicy(Policy{ContinuePeriodicAfterShutdown: true}))
}

func TestShutdownNowCutsADrainShort(t *testing.T) {
	aloneAndCrowded(t, 1, func(t *testing.T, f *fixture) {
		running, waiting := must(f.Submit(untilCanceled)), must(f.Schedule(time.Hour, nop))
		time.AfterFunc(time.Second, func() { assert.True(t, slices.Equal([]*Task{waiting}, f.ShutdownNow())) })
		require.NoError(t, f.Shutdown(t.Context()))
		assert.Equal(t, time.Second, f.elapsed())
		assertOutcome(t, running, Canceled, ErrCanceled, ErrShutdown)
	})
}

func TestCloseCancelsEverythingAndWaitsForRuns(t *testing.T) {
	aloneAndCrowded(t, 2, func(t *testing.T, f *fixture) {
		heeds := must(f.Submit(untilCanceled))
		ignores := occupyWorker(f, 5*time.Second)
		overdue, later := must(f.Submit(nop)), must(f.Schedule(time.Second, nop))
		require.NoError(t, f.Close())
		assert.Equal(t, 5*time.Second, f.elapsed())
		assert.True(t, hasClosed(f.Done()))
		assertOutcome(t, ignores, Succeeded)
		for _, task := range []*Task{heeds, overdue, later} {
			assertOutcome(t, task, Canceled, ErrCanceled, ErrShutdown)
		}
	})
}

func TestShutdownsMayBeRepeatedInAnyOrderFromAnyGoroutine(t *testing.T) {
	for firstName, first := range waysToEnd {
		for secondName, second := range waysToEnd {
			t.Run(firstName+" then "+secondName, func(t *testing.T) {
				bubble(t, 2, func(t *testing.T, f *fixture) {
					occupyWorker(f, 5*time.Second)
					scheduleMany(f, 2*smallHeap, time.Second, nop)
					var wg sync.WaitGroup
					for _, end := range []func(*Scheduler) error{first, second} {
						for range 2 {
							wg.Go(func() {
								assert.NoError(t, end(f.Scheduler))
								assert.Equal(t, 5*time.Second, f.elapsed())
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
		bubble(t, 4, func(t *testing.T, f *fixture) {
			assert.False(t, hasClosed(f.Done()), name)
			assert.NoError(t, end(f.Scheduler), name)
			assert.True(t, hasClosed(f.Done()), name)
			assert.Zero(t, f.elapsed(), name)
		})
	}
}

func TestTerminationLeavesNoGoroutineAndNoCallStartsOne(t *testing.T) {
	for name, end := range waysToEnd {
		t.Run(name, func(t *testing.T) {
			aloneAndCrowded(t, 4, func(t *testing.T, f *fixture) {
				scheduleMany(f, 4, 0, sleeps(time.Second))
				task := must(f.ScheduleAtFixedRate(time.Hour, time.Hour, nop))
				advance(time.Minute)
				require.Equal(t, 4, goroutinesInBubble())
				require.NoError(t, end(f.Scheduler))
				assert.Equal(t, time.Minute, f.elapsed())
				assert.Zero(t, goroutinesInBubble())

				assert.NoError(t, f.SetWorkers(8))
				f.SetPolicy(Policy{ContinuePeriodicAfterShutdown: true})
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
	for name, end := range map[string]func(*fixture, *Task){
		"Stop":        func(_ *fixture, task *Task) { task.Stop() },
		"Shutdown":    func(f *fixture, _ *Task) { startDrain(f) },
		"ShutdownNow": func(f *fixture, _ *Task) { f.ShutdownNow() },
	} {
		t.Run(name, func(t *testing.T) {
			for range 30 { // timers due at one instant fire in random order
				bubble(t, 2, func(t *testing.T, f *fixture) {
					task := must(f.ScheduleAtFixedRate(0, time.Minute, sleeps(time.Second)))
					time.Sleep(time.Second)
					end(f, task)
					synctest.Wait()
					assertOutcome(t, task, Canceled, ErrCanceled)
					advance(time.Hour)
					assert.Equal(t, Stats{Workers: 2, Accepted: 1, Canceled: 1, Runs: 1}, f.Stats())
				})
			}
		})
	}
}

func TestTerminationLeavesNoTimerRunning(t *testing.T) {
	for name, end := range waysToEnd {
		t.Run(name, func(t *testing.T) {
			bubble(t, 3, func(t *testing.T, f *fixture) {
				scheduleMany(f, 3, 0, sleeps(ms))
				must(f.ScheduleOn(Every(time.Hour), nop))
				advance(time.Second)
				f.queue.mu.Lock()
				timers := append(pluck(f.workers, func(w *worker) *time.Timer { return w.timer }), f.wall.timer)
				f.queue.mu.Unlock()
				require.Len(t, timers, 4, "a leader, two followers and the wall clock's watch")

				require.NoError(t, end(f.Scheduler))
				assert.Equal(t, make([]bool, 4), pluck(timers, (*time.Timer).Stop))
			}, WithIdleTimeout(time.Minute))
		})
	}
}

func TestDoneStaysOpenUntilIdleWorkersHaveExited(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		must(f.Submit(nop))
		synctest.Wait()
		f.queue.mu.Lock() // the worker cannot exit without it
		f.phase.Store(draining)
		f.tryTerminate()
		assert.False(t, hasClosed(f.Done()))
		f.queue.unlock()
		synctest.Wait()
		assert.True(t, hasClosed(f.Done()))
	})
}

func TestResetAfterShutdownCanAskForNowInARunThatOutlastsItsPeriod(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		task := must(f.ScheduleAtFixedRate(0, time.Second, untilCanceled))
		advance(time.Minute)
		startDrain(f)
		assert.False(t, task.Reset(1))
		assert.True(t, task.Reset(0))
	}, lenientPolicy)
}

func TestShutdownNowLeavesNoKeptEntryPendingWhileARunGoesOn(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		occupyWorker(f, time.Minute)
		must(f.Submit(nop)).Stop()
		require.Equal(t, 1, f.Stats().Pending)
		f.ShutdownNow()
		assert.Zero(t, f.Stats().Pending)
	}, WithPolicy(Policy{KeepCanceled: true}))
}
