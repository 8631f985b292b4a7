package scheduler_test

import (
	"context"
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
	. "github.com/scheduler/scheduler/tests/testkit" //nolint:revive // the tests' shared vocabulary
)

func TestOneShotRunsOnceExactlyAfterItsDelay(t *testing.T) {
	AloneAndCrowded(t, 2, func(t *testing.T, f *Fixture) {
		delays := []time.Duration{1, 999, time.Millisecond - 1, time.Millisecond, 70*time.Millisecond + 1, 500 * time.Millisecond, 500*time.Millisecond + 1, time.Hour + 7, 1000 * time.Hour}
		fn, starts := f.Timed(Nop)
		for _, delay := range delays {
			Must(f.Schedule(delay, fn))
		}
		Advance(10000 * time.Hour)
		assert.Equal(t, delays, starts.All())
	})
}

func TestNoRunStartsEarlyOnTheRealClock(t *testing.T) {
	f := NewFixture(t, 2)
	for i := range Throng {
		delay := time.Duration(i) * 37 * time.Microsecond
		before := time.Now()
		Must(f.Schedule(delay, func(context.Context) error {
			assert.GreaterOrEqual(t, time.Since(before), delay)
			return nil
		}))
	}
	require.NoError(t, f.Shutdown(t.Context()))
	assert.EqualValues(t, Throng, f.Stats().Runs)
}

func TestDelaysAndPeriodsIgnoreTheWallClock(t *testing.T) {
	RateAndDelay(t, 2, func(t *testing.T, f *Fixture, repeat Repeater) {
		fn, starts := f.Timed(Nop)
		Must(f.Schedule(5*time.Second, fn))
		Must(repeat(f.Scheduler, 2*time.Second, 2*time.Second, fn))
		for _, step := range []time.Duration{24 * time.Hour, -48 * time.Hour} {
			f.StepWall(step)
			Advance(3 * time.Second)
		}
		assert.Equal(t, AtSeconds(2, 4, 5, 6), starts.All())
	})
}

func TestEarlierTaskOvertakesTheOneThatWorkersAwait(t *testing.T) {
	AloneAndCrowded(t, 1, func(t *testing.T, f *Fixture) {
		fn, starts := f.Timed(Nop)
		for _, delay := range AtSeconds(100, 10, 1, 0) {
			Must(f.Schedule(delay, fn))
			synctest.Wait()
		}
		Advance(time.Hour)
		assert.Equal(t, AtSeconds(0, 1, 10, 100), starts.All())
	})
}

func TestNegativeDelayIsZeroAndJumpsNoQueue(t *testing.T) {
	for _, delay := range []time.Duration{-1, -time.Hour, math.MinInt64} {
		AloneAndCrowded(t, 1, func(t *testing.T, f *Fixture) {
			Advance(2 * time.Hour)
			OccupyWorker(f, time.Second)
			var order Record[int]
			tasks := []*scheduler.Task{
				Must(f.Submit(AppendsTo(&order, 0))),
				Must(f.Schedule(delay, AppendsTo(&order, 1))),
				Must(f.ScheduleAtFixedRate(delay, time.Minute, AppendsTo(&order, 2))),
				Must(f.ScheduleWithFixedDelay(delay, time.Minute, AppendsTo(&order, 3))),
				Must(f.Schedule(time.Hour, AppendsTo(&order, 4))),
			}
			require.True(t, tasks[4].Reset(delay))
			for _, task := range tasks {
				assert.Zero(t, task.Delay())
			}
			Advance(time.Minute - 1)
			assert.Equal(t, []int{0, 1, 2, 3, 4}, order.All())
		})
	}
}

func TestHugeDelayNeitherBlocksNorOvertakesOverdueTasks(t *testing.T) {
	FewAndThrong(t, 1, func(t *testing.T, f *Fixture, n int) {
		OccupyWorker(f, time.Minute)
		due, dueStarts := f.Timed(Nop)
		ScheduleMany(f, n, time.Second, due)
		Advance(30 * time.Second)

		huge, hugeStarts := f.Timed(Nop)
		var tasks []*scheduler.Task
		for _, delay := range []time.Duration{Forever, Forever - 1, Forever - 30*time.Second} {
			moved := Must(f.Submit(huge))
			require.True(t, moved.Reset(delay))
			tasks = append(tasks, moved,
				Must(f.Schedule(delay, huge)),
				Must(f.ScheduleAtFixedRate(delay, delay, huge)),
				Must(f.ScheduleWithFixedDelay(delay, delay, huge)))
		}
		Advance(30 * time.Second)
		assert.Len(t, dueStarts.All(), n)

		Advance(200 * Year)
		assert.Empty(t, hugeStarts.All())
		for _, task := range tasks {
			assert.Equal(t, Forever, task.Delay())
		}
	})
}

func TestHugePeriodGivesOneRunAndDisturbsNoOtherTask(t *testing.T) {
	RateAndDelay(t, 1, func(t *testing.T, f *Fixture, repeat Repeater) {
		fn, starts := f.Timed(Sleeps(2 * time.Second))
		task := Must(repeat(f.Scheduler, time.Second, Forever, fn))
		Must(f.Schedule(2*time.Second, fn))
		Must(f.Schedule(9*time.Second, fn))
		Advance(200 * Year)
		assert.Equal(t, AtSeconds(1, 3, 9), starts.All())
		AssertUnfinished(t, task, scheduler.Pending)
		assert.Equal(t, Forever, task.Delay())
	})
}

func TestTasksRunInDueOrderAndTiesInSchedulingOrder(t *testing.T) {
	for name, busy := range map[string]time.Duration{"on time": 0, "overdue": time.Hour} {
		t.Run(name, func(t *testing.T) {
			FewAndThrong(t, 1, func(t *testing.T, f *Fixture, n int) {
				OccupyWorker(f, busy)
				var order Record[int]
				ScheduleShuffled(f, n, func(rank int) scheduler.Func { return AppendsTo(&order, rank) })
				Advance(time.Hour)
				assert.Len(t, order.All(), n)
				assert.IsIncreasing(t, order.All())
			})
		})
	}
}

func TestTiesKeepTheOrderOfFirstSchedulingThroughPeriodsAndResets(t *testing.T) {
	RateAndDelay(t, 1, func(t *testing.T, f *Fixture, repeat Repeater) {
		var order Record[string]
		moved := Must(f.Schedule(time.Hour, AppendsTo(&order, "moved")))
		Must(repeat(f.Scheduler, time.Second, time.Second, AppendsTo(&order, "periodic")))
		Must(f.Schedule(2*time.Second, AppendsTo(&order, "last")))
		Advance(time.Second)
		require.True(t, moved.Reset(time.Second))
		Advance(time.Second)
		assert.Equal(t, []string{"periodic", "moved", "periodic", "last"}, order.All())
	})
}

func TestExactlyAsManyRunsAreActiveAsThereAreWorkers(t *testing.T) {
	const workers = 3
	FewAndThrong(t, workers, func(t *testing.T, f *Fixture, n int) {
		fn, starts := f.Timed(Sleeps(time.Second))
		ScheduleMany(f, n, time.Second, fn)
		var want []time.Duration
		for i := range n {
			want = append(want, time.Duration(1+i/workers)*time.Second)
		}
		Advance(time.Hour)
		assert.Equal(t, want, starts.All())
	})
}

func TestNoDueTaskWaitsBehindALongRunWhileAWorkerIsFree(t *testing.T) {
	AloneAndCrowded(t, 4, func(t *testing.T, f *Fixture) {
		for range 2 { // with workers to start, and then with idle ones
			f.Start = time.Now()
			fn, starts := f.Timed(Sleeps(10 * time.Second))
			for _, delay := range AtSeconds(1, 2, 2, 3, 4) {
				Must(f.Schedule(delay, fn))
			}
			Advance(time.Minute)
			assert.Equal(t, AtSeconds(1, 2, 2, 3, 11), starts.All())
		}
	})
}

func TestOverdueTaskCanBeCountedStoppedAndResetUntilItStarts(t *testing.T) {
	FewAndThrong(t, 1, func(t *testing.T, f *Fixture, n int) {
		OccupyWorker(f, 10*time.Second)
		fn, starts := f.Timed(Nop)
		tasks := ScheduleMany(f, n, time.Second, fn)
		Advance(9 * time.Second)
		assert.Equal(t, n, f.Stats().Pending)
		require.True(t, tasks[0].Reset(3*time.Second))
		for _, task := range tasks[1:] {
			require.True(t, task.Stop())
		}
		Advance(time.Hour)
		assert.Equal(t, AtSeconds(12), starts.All())
	})
}

func TestPeriodicSpacing(t *testing.T) {
	rate, delay := (*scheduler.Scheduler).ScheduleAtFixedRate, (*scheduler.Scheduler).ScheduleWithFixedDelay
	short, long := Sleeps(3*time.Second), Sleeps(25*time.Second)
	for name, c := range map[string]struct {
		repeat Repeater
		runs   []scheduler.Func
		want   []time.Duration
	}{
		"a fixed rate ignores the run time":           {rate, []scheduler.Func{short}, AtSeconds(1, 11, 21, 31, 41, 51)},
		"a fixed rate with runs of one period":        {rate, []scheduler.Func{Sleeps(10 * time.Second)}, AtSeconds(1, 11, 21, 31, 41, 51)},
		"a fixed rate that overruns has the run time": {rate, []scheduler.Func{long}, AtSeconds(1, 26, 51)},
		"a fixed rate makes up all and regains its grid": {
			rate, []scheduler.Func{long, short}, AtSeconds(1, 26, 29, 32, 41, 51),
		},
		"a fixed delay counts from the return": {delay, []scheduler.Func{short}, AtSeconds(1, 14, 27, 40, 53)},
		"a fixed delay makes up nothing":       {delay, []scheduler.Func{long, short}, AtSeconds(1, 36, 49)},
	} {
		t.Run(name, func(t *testing.T) {
			AloneAndCrowded(t, 4, func(t *testing.T, f *Fixture) {
				fn, starts := f.Timed(InTurn(c.runs...))
				Must(c.repeat(f.Scheduler, time.Second, 10*time.Second, fn))
				Advance(time.Minute)
				assert.Equal(t, c.want, starts.All())
			})
		})
	}
}

func TestFixedRateKeepsItsGridAfterWaitingForAWorker(t *testing.T) {
	AloneAndCrowded(t, 1, func(t *testing.T, f *Fixture) {
		OccupyWorker(f, 4*time.Second)
		fn, starts := f.Timed(Nop)
		Must(f.ScheduleAtFixedRate(time.Second, 10*time.Second, fn))
		Must(f.Schedule(20*time.Second, Sleeps(5*time.Second)))
		Advance(35 * time.Second)
		assert.Equal(t, AtSeconds(4, 11, 25, 31), starts.All())
	})
}

func TestMakeUpRunGoesBehindAllThatIsDueWhenItsPredecessorReturns(t *testing.T) {
	AloneAndCrowded(t, 1, func(t *testing.T, f *Fixture) {
		var order Record[string]
		Must(f.ScheduleAtFixedRate(0, 2*time.Second, InTurn(Sleeps(5*time.Second), AppendsTo(&order, "rate"))))
		Must(f.Schedule(3*time.Second, AppendsTo(&order, "due before")))
		Must(f.Schedule(5*time.Second, AppendsTo(&order, "due then")))
		Must(f.Schedule(5*time.Second+1, AppendsTo(&order, "due after")))
		Must(f.Schedule(6*time.Second, AppendsTo(&order, "tied with the grid")))
		Advance(6 * time.Second)
		assert.Equal(t, []string{"due before", "due then", "rate", "rate", "due after", "rate", "tied with the grid"}, order.All())
	})
}

func TestResetOfAMakeUpRunRestoresTheTasksPlaceAmongTies(t *testing.T) {
	for name, blocked := range map[string]time.Duration{"while it waits": 2 * time.Second, "while it runs": 0} {
		t.Run(name, func(t *testing.T) {
			AloneAndCrowded(t, 1, func(t *testing.T, f *Fixture) {
				var order Record[string]
				task := Must(f.ScheduleAtFixedRate(0, 4*time.Second, func(ctx context.Context) error {
					order.Add("rate")
					return Sleeps(5 * time.Second)(ctx)
				}))
				Must(f.Schedule(time.Second, Sleeps(blocked)))
				Must(f.Schedule(time.Minute, AppendsTo(&order, "one-shot")))
				Advance(6 * time.Second)
				require.True(t, task.Reset(time.Minute-f.Elapsed()))
				before := len(order.All())
				Advance(time.Minute)
				assert.Equal(t, []string{"rate", "one-shot", "rate"}, order.All()[before:])
			})
		})
	}
}

func TestOverrunningFixedRatesTakeTurns(t *testing.T) {
	AloneAndCrowded(t, 1, func(t *testing.T, f *Fixture) {
		fast, fastStarts := f.Timed(Sleeps(10 * time.Second))
		slow, slowStarts := f.Timed(Sleeps(10 * time.Second))
		Must(f.ScheduleAtFixedRate(time.Second, 1, fast))
		Must(f.ScheduleAtFixedRate(time.Second, 5*time.Second, slow))
		Advance(time.Minute)
		assert.Equal(t, AtSeconds(1, 21, 41), fastStarts.All())
		assert.Equal(t, AtSeconds(11, 31, 51), slowStarts.All())
	})
}

func TestRunsOfOneTaskNeverOverlapWithTheirDecoratorsAndHandler(t *testing.T) {
	slowHook := scheduler.WithDecorateTask(func(_ *scheduler.Task, next scheduler.Func) scheduler.Func {
		return func(ctx context.Context) error {
			defer time.Sleep(2 * time.Second)
			return next(ctx)
		}
	})
	slowHandler := scheduler.WithErrorHandler(func(_ context.Context, f scheduler.Failure) {
		f.Task.Reset(0)
		time.Sleep(4 * time.Second)
	})
	RateAndDelay(t, 4, func(t *testing.T, f *Fixture, repeat Repeater) {
		fn, starts := f.Timed(FailsAfter(time.Second, ErrBoom))
		Must(repeat(f.Scheduler, 0, time.Millisecond, fn))
		Advance(25 * time.Second)
		assert.Equal(t, AtSeconds(0, 7, 14, 21), starts.All())
	}, slowHook, slowHandler)
}

// The race detector is the judge here: count has no guard but the scheduler.
func TestSchedulingRunsAndDoneHappenInOrder(t *testing.T) {
	f := NewFixture(t, 4)
	counts := make([]int, 8)
	var tasks []*scheduler.Task
	for i := range counts {
		counts[i] = 100
		tasks = append(tasks, Must(f.ScheduleAtFixedRate(0, 1, func(context.Context) error {
			if counts[i]--; counts[i] == 0 {
				return scheduler.ErrFinished
			}
			return nil
		})))
	}
	for i, task := range tasks {
		<-task.Done()
		assert.Zero(t, counts[i])
	}
}

func TestSchedulingDoesNotWaitForAWorker(t *testing.T) {
	FewAndThrong(t, 1, func(t *testing.T, f *Fixture, n int) {
		OccupyWorker(f, time.Hour)
		ScheduleMany(f, n, 0, Nop)
		assert.Zero(t, f.Elapsed())
		assert.Equal(t, n, f.Stats().Pending)
	})
}

func TestTasksHooksAndHandlersMayCallEveryMethodThatDoesNotWaitForThem(t *testing.T) {
	for _, caller := range []string{"task", "hook", "decorator", "handler"} {
		t.Run(caller, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var f *Fixture
				var calls atomic.Int32
				callAll := func(from string, self *scheduler.Task) {
					if from != caller || self.Name() != "subject" {
						return
					}
					assert.NoError(t, f.SetWorkers(2))
					assert.NoError(t, Must(f.Submit(Nop)).Wait(t.Context()))
					assert.True(t, Must(f.Schedule(time.Hour, Nop)).Stop())
					f.SetPolicy(f.Policy())
					assert.Zero(t, f.Purge())
					assert.Len(t, f.Tasks(), f.Stats().Running)
					assert.False(t, HasClosed(self.Done()))
					assert.NoError(t, self.Err())
					assert.True(t, self.Reset(time.Second))
					assert.LessOrEqual(t, self.Delay(), time.Second)
					assert.Contains(t, []scheduler.State{scheduler.Pending, scheduler.Running}, self.State())
					assert.True(t, self.Stop())
					assert.False(t, self.Cancel())
					assert.Empty(t, f.ShutdownNow())
					calls.Add(1)
				}
				f = NewFixture(t, 1,
					scheduler.WithErrorHandler(func(_ context.Context, f scheduler.Failure) { callAll("handler", f.Task) }),
					scheduler.WithDecorateTask(func(task *scheduler.Task, next scheduler.Func) scheduler.Func {
						callAll("hook", task)
						return func(ctx context.Context) error {
							callAll("decorator", task)
							return next(ctx)
						}
					}))
				_, _ = f.ScheduleAtFixedRate(0, time.Second, func(ctx context.Context) error { // refused if the hook shuts down
					run, _ := scheduler.RunInfo(ctx)
					callAll("task", run.Task)
					return ErrBoom
				}, scheduler.Name("subject"))
				<-f.Done()
				assert.EqualValues(t, 1, calls.Load())
			})
		})
	}
}

func TestTaskThatWaitsForAnotherKeepsItsWorker(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		fn, starts := f.Timed(Nop)
		outer := Must(f.Submit(func(ctx context.Context) error {
			ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
			defer cancel()
			return Must(f.Submit(fn)).Wait(ctx)
		}))
		Advance(time.Minute)
		AssertOutcome(t, outer, scheduler.Failed, context.DeadlineExceeded)
		assert.Equal(t, AtSeconds(5), starts.All())
	})
}

func TestBubblesAtDifferentTimesEachKeepExactTime(t *testing.T) {
	var wg sync.WaitGroup
	for i := range 3 {
		wg.Go(func() {
			synctest.Test(t, func(t *testing.T) {
				time.Sleep(time.Duration(i) * Year)
				f := NewFixture(t, 2)
				const period = 10*time.Minute + 1
				fn, starts := f.Timed(Sleeps(time.Second))
				Must(f.ScheduleAtFixedRate(period, period, fn))
				Advance(24 * time.Hour)
				assert.Len(t, starts.All(), 143)
				for n, start := range starts.All() {
					assert.Equal(t, time.Duration(n+1)*period, start)
				}
			})
		})
	}
	wg.Wait()
}
