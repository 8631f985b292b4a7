package scheduler

import (
	"context"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// throng is enough tasks for the queue to keep some outside its heap, and for a
// walk over them to take several holds of the lock.
const throng = 600

// aloneAndCrowded runs test in virtual time twice: on an empty scheduler, and on
// one where tasks that are never due fill the heap, so that the test's own go
// through the wheel.
func aloneAndCrowded(t *testing.T, workers int, test func(*testing.T, *fixture), opts ...Option) {
	t.Helper()
	t.Run("alone", func(t *testing.T) { bubble(t, workers, test, opts...) })
	t.Run("crowded", func(t *testing.T) {
		bubble(t, workers, func(t *testing.T, f *fixture) {
			scheduleMany(f, 2*smallHeap, forever, nop)
			test(t, f)
		}, opts...)
	})
}

// fewAndThrong runs test in virtual time twice: for a few tasks, and for many.
func fewAndThrong(t *testing.T, workers int, test func(t *testing.T, f *fixture, n int), opts ...Option) {
	t.Helper()
	for _, n := range []int{6, throng} {
		t.Run(fmt.Sprint(n, " tasks"), func(t *testing.T) {
			bubble(t, workers, func(t *testing.T, f *fixture) { test(t, f, n) }, opts...)
		})
	}
}

// A repeater is one of the two calls that make a task with a period.
type repeater func(*Scheduler, time.Duration, time.Duration, Func, ...TaskOption) (*Task, error)

// rateAndDelay runs test, alone and crowded, for each repeater.
func rateAndDelay(t *testing.T, workers int, test func(*testing.T, *fixture, repeater), opts ...Option) {
	t.Helper()
	for name, repeat := range map[string]repeater{
		"fixed rate":  (*Scheduler).ScheduleAtFixedRate,
		"fixed delay": (*Scheduler).ScheduleWithFixedDelay,
	} {
		t.Run(name, func(t *testing.T) {
			aloneAndCrowded(t, workers, func(t *testing.T, f *fixture) { test(t, f, repeat) }, opts...)
		})
	}
}

func scheduleMany(f *fixture, n int, delay time.Duration, fn Func) []*Task {
	tasks := make([]*Task, n)
	for i := range tasks {
		tasks[i] = must(f.Schedule(delay, fn))
	}
	return tasks
}

// occupyWorker has one worker busy for d from now.
func occupyWorker(f *fixture, d time.Duration) *Task {
	defer synctest.Wait()
	return must(f.Submit(sleeps(d)))
}

func atSeconds(ns ...int) []time.Duration {
	var ds []time.Duration
	for _, n := range ns {
		ds = append(ds, time.Duration(n)*time.Second)
	}
	return ds
}

// appendsTo returns a function that adds v to r.
func appendsTo[T any](r *record[T], v T) Func {
	return func(context.Context) error {
		r.add(v)
		return nil
	}
}

// inTurn returns a function that is each of fns in turn, and from then on the last.
func inTurn(fns ...Func) Func {
	return func(ctx context.Context) error {
		fn := fns[0]
		if len(fns) > 1 {
			fns = fns[1:]
		}
		return fn(ctx)
	}
}

// failsAfter returns a function that takes d, whatever its context says, and returns err.
func failsAfter(d time.Duration, err error) Func {
	return func(context.Context) error {
		time.Sleep(d)
		return err
	}
}

func hasClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// assertOutcome checks that every observer sees task as finished in state, with
// an error that matches all of errs, or nil if there are none.
func assertOutcome(t *testing.T, task *Task, state State, errs ...error) {
	t.Helper()
	require.Equal(t, state, task.State())
	require.True(t, hasClosed(task.Done()), "Done is open")
	if len(errs) == 0 {
		assert.NoError(t, task.Err())
	}
	for _, err := range errs {
		assert.ErrorIs(t, task.Err(), err)
	}
	assert.Equal(t, task.Err(), task.Wait(t.Context()))
}

// assertUnfinished checks that every observer sees task as still in state.
func assertUnfinished(t *testing.T, task *Task, state State) {
	t.Helper()
	assert.Equal(t, state, task.State())
	assert.False(t, hasClosed(task.Done()), "Done is closed")
	assert.NoError(t, task.Err())
}

// assertSameTasks compares handles by identity, where Equal would read their fields.
func assertSameTasks(t *testing.T, want, got []*Task) {
	t.Helper()
	require.Equal(t, len(want), len(got), "number of tasks") //nolint:testifylint // Len would print the tasks
	for i := range want {
		if want[i] != got[i] {
			require.Failf(t, "wrong task", "at index %d", i)
		}
	}
}

func TestOneShotRunsOnceExactlyAfterItsDelay(t *testing.T) {
	aloneAndCrowded(t, 2, func(t *testing.T, f *fixture) {
		delays := []time.Duration{1, 999, ms - 1, ms, 70*ms + 1, 500 * ms, 500*ms + 1, time.Hour + 7, 1000 * time.Hour}
		fn, starts := f.timed(nop)
		for _, delay := range delays {
			must(f.Schedule(delay, fn))
		}
		advance(10000 * time.Hour)
		assert.Equal(t, delays, starts.all())
	})
}

func TestNoRunStartsEarlyOnTheRealClock(t *testing.T) {
	f := newFixture(t, 2)
	for i := range throng {
		delay := time.Duration(i) * 37 * time.Microsecond
		before := time.Now()
		must(f.Schedule(delay, func(context.Context) error {
			assert.GreaterOrEqual(t, time.Since(before), delay)
			return nil
		}))
	}
	require.NoError(t, f.Shutdown(t.Context()))
	assert.EqualValues(t, throng, f.Stats().Runs)
}

func TestDelaysAndPeriodsIgnoreTheWallClock(t *testing.T) {
	rateAndDelay(t, 2, func(t *testing.T, f *fixture, repeat repeater) {
		fn, starts := f.timed(nop)
		must(f.Schedule(5*time.Second, fn))
		must(repeat(f.Scheduler, 2*time.Second, 2*time.Second, fn))
		for _, step := range []time.Duration{24 * time.Hour, -48 * time.Hour} {
			f.stepWall(step)
			advance(3 * time.Second)
		}
		assert.Equal(t, atSeconds(2, 4, 5, 6), starts.all())
	})
}

func TestEarlierTaskOvertakesTheOneThatWorkersAwait(t *testing.T) {
	aloneAndCrowded(t, 1, func(t *testing.T, f *fixture) {
		fn, starts := f.timed(nop)
		for _, delay := range atSeconds(100, 10, 1, 0) {
			must(f.Schedule(delay, fn))
			synctest.Wait()
		}
		advance(time.Hour)
		assert.Equal(t, atSeconds(0, 1, 10, 100), starts.all())
	})
}

func TestNegativeDelayIsZeroAndJumpsNoQueue(t *testing.T) {
	for _, delay := range []time.Duration{-1, -time.Hour, math.MinInt64} {
		aloneAndCrowded(t, 1, func(t *testing.T, f *fixture) {
			advance(2 * time.Hour)
			occupyWorker(f, time.Second)
			var order record[int]
			tasks := []*Task{
				must(f.Submit(appendsTo(&order, 0))),
				must(f.Schedule(delay, appendsTo(&order, 1))),
				must(f.ScheduleAtFixedRate(delay, time.Minute, appendsTo(&order, 2))),
				must(f.ScheduleWithFixedDelay(delay, time.Minute, appendsTo(&order, 3))),
				must(f.Schedule(time.Hour, appendsTo(&order, 4))),
			}
			require.True(t, tasks[4].Reset(delay))
			for _, task := range tasks {
				assert.Zero(t, task.Delay())
			}
			advance(time.Minute - 1)
			assert.Equal(t, []int{0, 1, 2, 3, 4}, order.all())
		})
	}
}

func TestHugeDelayNeitherBlocksNorOvertakesOverdueTasks(t *testing.T) {
	fewAndThrong(t, 1, func(t *testing.T, f *fixture, n int) {
		occupyWorker(f, time.Minute)
		due, dueStarts := f.timed(nop)
		scheduleMany(f, n, time.Second, due)
		advance(30 * time.Second)

		huge, hugeStarts := f.timed(nop)
		var tasks []*Task
		for _, delay := range []time.Duration{forever, forever - 1, forever - 30*time.Second} {
			moved := must(f.Submit(huge))
			require.True(t, moved.Reset(delay))
			tasks = append(tasks, moved,
				must(f.Schedule(delay, huge)),
				must(f.ScheduleAtFixedRate(delay, delay, huge)),
				must(f.ScheduleWithFixedDelay(delay, delay, huge)))
		}
		advance(30 * time.Second)
		assert.Len(t, dueStarts.all(), n)

		advance(200 * aYear)
		assert.Empty(t, hugeStarts.all())
		for _, task := range tasks {
			assert.Equal(t, forever, task.Delay())
		}
	})
}

func TestHugePeriodGivesOneRunAndDisturbsNoOtherTask(t *testing.T) {
	rateAndDelay(t, 1, func(t *testing.T, f *fixture, repeat repeater) {
		fn, starts := f.timed(sleeps(2 * time.Second))
		task := must(repeat(f.Scheduler, time.Second, forever, fn))
		must(f.Schedule(2*time.Second, fn))
		must(f.Schedule(9*time.Second, fn))
		advance(200 * aYear)
		assert.Equal(t, atSeconds(1, 3, 9), starts.all())
		assertUnfinished(t, task, Pending)
		assert.Equal(t, forever, task.Delay())
	})
}

// scheduleShuffled schedules n tasks, in pairs with equal due times, over n/2
// seconds. It returns them in the order that they must run.
func scheduleShuffled(f *fixture, n int, fn func(rank int) Func) []*Task {
	tasks := make([]*Task, n)
	for i := range n {
		second := i * 7 % (n / 2)
		rank := 2*second + i/(n/2)
		tasks[rank] = must(f.Schedule(time.Duration(1+second)*time.Second, fn(rank)))
	}
	return tasks
}

func TestTasksRunInDueOrderAndTiesInSchedulingOrder(t *testing.T) {
	for name, busy := range map[string]time.Duration{"on time": 0, "overdue": time.Hour} {
		t.Run(name, func(t *testing.T) {
			fewAndThrong(t, 1, func(t *testing.T, f *fixture, n int) {
				occupyWorker(f, busy)
				var order record[int]
				scheduleShuffled(f, n, func(rank int) Func { return appendsTo(&order, rank) })
				advance(time.Hour)
				assert.Len(t, order.all(), n)
				assert.IsIncreasing(t, order.all())
			})
		})
	}
}

func TestTiesKeepTheOrderOfFirstSchedulingThroughPeriodsAndResets(t *testing.T) {
	rateAndDelay(t, 1, func(t *testing.T, f *fixture, repeat repeater) {
		var order record[string]
		moved := must(f.Schedule(time.Hour, appendsTo(&order, "moved")))
		must(repeat(f.Scheduler, time.Second, time.Second, appendsTo(&order, "periodic")))
		must(f.Schedule(2*time.Second, appendsTo(&order, "last")))
		advance(time.Second)
		require.True(t, moved.Reset(time.Second))
		advance(time.Second)
		assert.Equal(t, []string{"periodic", "moved", "periodic", "last"}, order.all())
	})
}

func TestExactlyAsManyRunsAreActiveAsThereAreWorkers(t *testing.T) {
	const workers = 3
	fewAndThrong(t, workers, func(t *testing.T, f *fixture, n int) {
		fn, starts := f.timed(sleeps(time.Second))
		scheduleMany(f, n, time.Second, fn)
		var want []time.Duration
		for i := range n {
			want = append(want, time.Duration(1+i/workers)*time.Second)
		}
		advance(time.Hour)
		assert.Equal(t, want, starts.all())
	})
}

func TestNoDueTaskWaitsBehindALongRunWhileAWorkerIsFree(t *testing.T) {
	aloneAndCrowded(t, 4, func(t *testing.T, f *fixture) {
		for range 2 { // with workers to start, and then with idle ones
			f.start = time.Now()
			fn, starts := f.timed(sleeps(10 * time.Second))
			for _, delay := range atSeconds(1, 2, 2, 3, 4) {
				must(f.Schedule(delay, fn))
			}
			advance(time.Minute)
			assert.Equal(t, atSeconds(1, 2, 2, 3, 11), starts.all())
		}
	})
}

func TestOverdueTaskCanBeCountedStoppedAndResetUntilItStarts(t *testing.T) {
	fewAndThrong(t, 1, func(t *testing.T, f *fixture, n int) {
		occupyWorker(f, 10*time.Second)
		fn, starts := f.timed(nop)
		tasks := scheduleMany(f, n, time.Second, fn)
		advance(9 * time.Second)
		assert.Equal(t, n, f.Stats().Pending)
		require.True(t, tasks[0].Reset(3*time.Second))
		for _, task := range tasks[1:] {
			require.True(t, task.Stop())
		}
		advance(time.Hour)
		assert.Equal(t, atSeconds(12), starts.all())
	})
}

func TestPeriodicSpacing(t *testing.T) {
	rate, delay := (*Scheduler).ScheduleAtFixedRate, (*Scheduler).ScheduleWithFixedDelay
	short, long := sleeps(3*time.Second), sleeps(25*time.Second)
	for name, c := range map[string]struct {
		repeat repeater
		runs   []Func
		want   []time.Duration
	}{
		"a fixed rate ignores the run time":           {rate, []Func{short}, atSeconds(1, 11, 21, 31, 41, 51)},
		"a fixed rate with runs of one period":        {rate, []Func{sleeps(10 * time.Second)}, atSeconds(1, 11, 21, 31, 41, 51)},
		"a fixed rate that overruns has the run time": {rate, []Func{long}, atSeconds(1, 26, 51)},
		"a fixed rate makes up all and regains its grid": {
			rate, []Func{long, short}, atSeconds(1, 26, 29, 32, 41, 51),
		},
		"a fixed delay counts from the return": {delay, []Func{short}, atSeconds(1, 14, 27, 40, 53)},
		"a fixed delay makes up nothing":       {delay, []Func{long, short}, atSeconds(1, 36, 49)},
	} {
		t.Run(name, func(t *testing.T) {
			aloneAndCrowded(t, 4, func(t *testing.T, f *fixture) {
				fn, starts := f.timed(inTurn(c.runs...))
				must(c.repeat(f.Scheduler, time.Second, 10*time.Second, fn))
				advance(time.Minute)
				assert.Equal(t, c.want, starts.all())
			})
		})
	}
}

func TestFixedRateKeepsItsGridAfterWaitingForAWorker(t *testing.T) {
	aloneAndCrowded(t, 1, func(t *testing.T, f *fixture) {
		occupyWorker(f, 4*time.Second)
		fn, starts := f.timed(nop)
		must(f.ScheduleAtFixedRate(time.Second, 10*time.Second, fn))
		must(f.Schedule(20*time.Second, sleeps(5*time.Second)))
		advance(35 * time.Second)
		assert.Equal(t, atSeconds(4, 11, 25, 31), starts.all())
	})
}

func TestMakeUpRunGoesBehindAllThatIsDueWhenItsPredecessorReturns(t *testing.T) {
	aloneAndCrowded(t, 1, func(t *testing.T, f *fixture) {
		var order record[string]
		must(f.ScheduleAtFixedRate(0, 2*time.Second, inTurn(sleeps(5*time.Second), appendsTo(&order, "rate"))))
		must(f.Schedule(3*time.Second, appendsTo(&order, "due before")))
		must(f.Schedule(5*time.Second, appendsTo(&order, "due then")))
		must(f.Schedule(5*time.Second+1, appendsTo(&order, "due after")))
		must(f.Schedule(6*time.Second, appendsTo(&order, "tied with the grid")))
		advance(6 * time.Second)
		assert.Equal(t, []string{"due before", "due then", "rate", "rate", "due after", "rate", "tied with the grid"}, order.all())
	})
}

func TestResetOfAMakeUpRunRestoresTheTasksPlaceAmongTies(t *testing.T) {
	for name, blocked := range map[string]time.Duration{"while it waits": 2 * time.Second, "while it runs": 0} {
		t.Run(name, func(t *testing.T) {
			aloneAndCrowded(t, 1, func(t *testing.T, f *fixture) {
				var order record[string]
				task := must(f.ScheduleAtFixedRate(0, 4*time.Second, func(ctx context.Context) error {
					order.add("rate")
					return sleeps(5 * time.Second)(ctx)
				}))
				must(f.Schedule(time.Second, sleeps(blocked)))
				must(f.Schedule(time.Minute, appendsTo(&order, "one-shot")))
				advance(6 * time.Second)
				require.True(t, task.Reset(time.Minute-f.elapsed()))
				before := len(order.all())
				advance(time.Minute)
				assert.Equal(t, []string{"rate", "one-shot", "rate"}, order.all()[before:])
			})
		})
	}
}

func TestOverrunningFixedRatesTakeTurns(t *testing.T) {
	aloneAndCrowded(t, 1, func(t *testing.T, f *fixture) {
		fast, fastStarts := f.timed(sleeps(10 * time.Second))
		slow, slowStarts := f.timed(sleeps(10 * time.Second))
		must(f.ScheduleAtFixedRate(time.Second, 1, fast))
		must(f.ScheduleAtFixedRate(time.Second, 5*time.Second, slow))
		advance(time.Minute)
		assert.Equal(t, atSeconds(1, 21, 41), fastStarts.all())
		assert.Equal(t, atSeconds(11, 31, 51), slowStarts.all())
	})
}

func TestRunsOfOneTaskNeverOverlapWithTheirDecoratorsAndHandler(t *testing.T) {
	slowHook := WithDecorateTask(func(_ *Task, next Func) Func {
		return func(ctx context.Context) error {
			defer time.Sleep(2 * time.Second)
			return next(ctx)
		}
	})
	slowHandler := WithErrorHandler(func(_ context.Context, f Failure) {
		f.Task.Reset(0)
		time.Sleep(4 * time.Second)
	})
	rateAndDelay(t, 4, func(t *testing.T, f *fixture, repeat repeater) {
		fn, starts := f.timed(failsAfter(time.Second, errBoom))
		must(repeat(f.Scheduler, 0, ms, fn, ContinueOnError()))
		advance(25 * time.Second)
		assert.Equal(t, atSeconds(0, 7, 14, 21), starts.all())
	}, slowHook, slowHandler)
}

// The race detector is the judge here: count has no guard but the scheduler.
func TestSchedulingRunsAndDoneHappenInOrder(t *testing.T) {
	f := newFixture(t, 4)
	counts := make([]int, 8)
	var tasks []*Task
	for i := range counts {
		counts[i] = 100
		tasks = append(tasks, must(f.ScheduleAtFixedRate(0, 1, func(context.Context) error {
			if counts[i]--; counts[i] == 0 {
				return ErrFinished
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
	fewAndThrong(t, 1, func(t *testing.T, f *fixture, n int) {
		occupyWorker(f, time.Hour)
		scheduleMany(f, n, 0, nop)
		assert.Zero(t, f.elapsed())
		assert.Equal(t, n, f.Stats().Pending)
	})
}

func TestTasksHooksAndHandlersMayCallEveryMethodThatDoesNotWaitForThem(t *testing.T) {
	for _, caller := range []string{"task", "hook", "decorator", "handler"} {
		t.Run(caller, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var f *fixture
				var calls atomic.Int32
				callAll := func(from string, self *Task) {
					if from != caller || self.Name() != "subject" {
						return
					}
					assert.NoError(t, f.SetWorkers(2))
					assert.NoError(t, must(f.Submit(nop)).Wait(t.Context()))
					assert.True(t, must(f.Schedule(time.Hour, nop)).Stop())
					f.SetPolicy(f.Policy())
					assert.Zero(t, f.Purge())
					assert.Len(t, f.Tasks(), f.Stats().Running)
					assert.False(t, hasClosed(self.Done()))
					assert.NoError(t, self.Err())
					assert.True(t, self.Reset(time.Second))
					assert.LessOrEqual(t, self.Delay(), time.Second)
					assert.Contains(t, []State{Pending, Running}, self.State())
					assert.True(t, self.Stop())
					assert.False(t, self.Cancel())
					assert.Empty(t, f.ShutdownNow())
					calls.Add(1)
				}
				f = newFixture(t, 1,
					WithErrorHandler(func(_ context.Context, f Failure) { callAll("handler", f.Task) }),
					WithDecorateTask(func(task *Task, next Func) Func {
						callAll("hook", task)
						return func(ctx context.Context) error {
							callAll("decorator", task)
							return next(ctx)
						}
					}))
				_, _ = f.ScheduleAtFixedRate(0, time.Second, func(ctx context.Context) error { // refused if the hook shuts down
					run, _ := RunInfo(ctx)
					callAll("task", run.Task)
					return errBoom
				}, Name("subject"))
				<-f.Done()
				assert.EqualValues(t, 1, calls.Load())
			})
		})
	}
}

func TestTaskThatWaitsForAnotherKeepsItsWorker(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		fn, starts := f.timed(nop)
		outer := must(f.Submit(func(ctx context.Context) error {
			ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
			defer cancel()
			return must(f.Submit(fn)).Wait(ctx)
		}))
		advance(time.Minute)
		assertOutcome(t, outer, Failed, context.DeadlineExceeded)
		assert.Equal(t, atSeconds(5), starts.all())
	})
}

func TestBubblesAtDifferentTimesEachKeepExactTime(t *testing.T) {
	var wg sync.WaitGroup
	for i := range 3 {
		wg.Go(func() {
			synctest.Test(t, func(t *testing.T) {
				time.Sleep(time.Duration(i) * aYear)
				f := newFixture(t, 2)
				const period = 10*time.Minute + 1
				fn, starts := f.timed(sleeps(time.Second))
				must(f.ScheduleAtFixedRate(period, period, fn))
				advance(24 * time.Hour)
				assert.Len(t, starts.all(), 143)
				for n, start := range starts.all() {
					assert.Equal(t, time.Duration(n+1)*period, start)
				}
			})
		})
	}
	wg.Wait()
}
