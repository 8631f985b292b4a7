package tests

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"sync"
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

// logKeyed returns a Keyed that calls fn for any key, and the log of its attempts.
func logKeyed(f *Fixture, fn scheduler.Func, opts ...scheduler.TaskOption) (*scheduler.Keyed[string], *runLog) {
	fn, log := logRuns(f, fn)
	return Must(scheduler.NewKeyed(f.Scheduler, func(ctx context.Context, _ string) error { return fn(ctx) }, opts...)), log
}

// keyCalls holds the ways to give a key a time. Each reports whether it was taken.
var keyCalls = map[string]func(*scheduler.Keyed[string], time.Duration) bool{
	"Set":        func(k *scheduler.Keyed[string], d time.Duration) bool { return k.Set("a", d) == nil },
	"SetEarlier": func(k *scheduler.Keyed[string], d time.Duration) bool { return k.SetEarlier("a", d) == nil },
	"Reset":      func(k *scheduler.Keyed[string], d time.Duration) bool { return k.Reset("a", d) },
}

func TestKeyedRunsEachKeyAtItsOwnTime(t *testing.T) {
	type hookKey struct{}
	for _, opt := range []scheduler.Option{scheduler.WithMaxTasks(0), scheduler.WithDecorateTask(func(_ *scheduler.Task, next scheduler.Func) scheduler.Func {
		return func(ctx context.Context) error { return next(context.WithValue(ctx, hookKey{}, true)) }
	})} {
		Bubble(t, 2, func(t *testing.T, f *Fixture) {
			var runs Record[string]
			k := Must(scheduler.NewKeyed(f.Scheduler, func(_ context.Context, key string) error {
				runs.Add(fmt.Sprint(key, "@", f.Elapsed()))
				return nil
			}))
			require.NoError(t, k.Set("a", 20*ms))
			require.NoError(t, k.SetEarlier("b", 10*ms))
			require.NoError(t, k.Set("", -ms))
			Advance(ms)
			assert.Equal(t, 2, k.Len())
			Advance(time.Second)
			assert.Equal(t, []string{"@0s", "b@10ms", "a@20ms"}, runs.All())
			assert.Zero(t, k.Len())
		}, opt)
	}
}

// The key is set for 10 ms, and its first attempt takes 10 ms. A retry waits 20 ms.
func TestKeyedCallsWhereverAKeyStands(t *testing.T) {
	type result struct {
		taken  bool
		starts []time.Duration
	}
	slow, failing := Sleeps(10*ms), FailsAfter(10*ms, ErrBoom)
	for name, c := range map[string]struct {
		first                  scheduler.Func
		at, delay              time.Duration
		set, setEarlier, reset result
	}{
		"pending, sooner":  {slow, 5 * ms, ms, result{true, Millis(6)}, result{true, Millis(6)}, result{true, Millis(6)}},
		"pending, later":   {slow, 5 * ms, 9 * ms, result{true, Millis(14)}, result{true, Millis(10)}, result{true, Millis(14)}},
		"running, sooner":  {slow, 15 * ms, 0, result{true, Millis(10, 20)}, result{true, Millis(10, 20)}, result{false, Millis(10)}},
		"running, later":   {slow, 15 * ms, 9 * ms, result{true, Millis(10, 24)}, result{true, Millis(10, 24)}, result{false, Millis(10)}},
		"failing":          {failing, 15 * ms, 35 * ms, result{true, Millis(10, 50)}, result{true, Millis(10, 40)}, result{false, Millis(10, 40)}},
		"retrying, sooner": {failing, 25 * ms, ms, result{true, Millis(10, 26)}, result{true, Millis(10, 26)}, result{false, Millis(10, 40)}},
		"retrying, later":  {failing, 25 * ms, 25 * ms, result{true, Millis(10, 50)}, result{true, Millis(10, 40)}, result{false, Millis(10, 40)}},
		"idle":             {slow, 25 * ms, ms, result{true, Millis(10, 26)}, result{true, Millis(10, 26)}, result{false, Millis(10)}},
	} {
		for call, want := range map[string]result{"Set": c.set, "SetEarlier": c.setEarlier, "Reset": c.reset} {
			t.Run(name+"/"+call, func(t *testing.T) {
				Bubble(t, 2, func(t *testing.T, f *Fixture) {
					k, log := logKeyed(f, atFirst(c.first), retryEvery(20*ms))
					require.NoError(t, k.Set("a", 10*ms))
					Advance(c.at)
					taken := keyCalls[call](k, c.delay)
					assert.LessOrEqual(t, k.Len(), 1)
					Advance(time.Second)
					assert.Equal(t, want, result{taken, log.starts.All()})
					assert.Zero(t, k.Len())
				})
			})
		}
	}
}

func TestKeyedCallsMoveThePendingRunOfAPlainOrRunningKey(t *testing.T) {
	for call, want := range map[string]time.Duration{"Set": 40 * ms, "SetEarlier": 20 * ms, "Reset": 40 * ms} {
		for _, busy := range []bool{false, true} {
			Bubble(t, 2, func(t *testing.T, f *Fixture) {
				k, log := logKeyed(f, Sleeps(10*ms))
				var starts []time.Duration
				if busy {
					require.NoError(t, k.Set("a", 0))
					synctest.Wait()
					starts = Millis(0)
				}
				require.NoError(t, k.Set("a", 30*ms))
				assert.True(t, keyCalls[call](k, 20*ms))
				assert.True(t, keyCalls[call](k, 40*ms))
				Advance(time.Second)
				assert.Equal(t, append(starts, want), log.starts.All(), call)
			})
		}
	}
}

func TestKeyedSetDuringARunGivesOneMoreWhateverItReturns(t *testing.T) {
	for name, end := range map[string]scheduler.Func{
		"nil":         Nop,
		"an error":    Fail,
		"ErrFinished": func(context.Context) error { return scheduler.ErrFinished },
		"a panic":     panicsWith(ErrBoom),
		"Goexit":      exitsGoroutine,
		"canceled": func(ctx context.Context) error {
			run, _ := scheduler.RunInfo(ctx)
			run.Task.Cancel()
			return ctx.Err()
		},
	} {
		t.Run(name, func(t *testing.T) {
			for _, retry := range []scheduler.TaskOption{scheduler.Retry(nil), retryEvery(ms)} {
				Bubble(t, 3, func(t *testing.T, f *Fixture) {
					k, log := logKeyed(f, atFirst(func(ctx context.Context) error {
						time.Sleep(10 * ms)
						return end(ctx)
					}), retry)
					for range 4 {
						require.NoError(t, k.Set("a", 0))
						Advance(ms)
					}
					Advance(time.Second)
					assert.Equal(t, Millis(0, 10), log.starts.All())
					require.Equal(t, []int{1, 1}, log.attempts())
					assert.Equal(t, 10*ms, log.runs.All()[1].Due.Sub(f.Start), "due when the run before it ended")
				})
			}
		})
	}
}

func TestKeyedFinishingRunLeavesTheNewerEntry(t *testing.T) {
	Bubble(t, 2, func(t *testing.T, f *Fixture) {
		k, log := logKeyed(f, Sleeps(10*ms))
		require.NoError(t, k.Set("a", 0))
		Advance(5 * ms)
		require.NoError(t, k.Set("a", time.Hour))
		Advance(10 * ms)
		assert.Equal(t, 1, k.Len())
		assert.True(t, k.Reset("a", 5*ms))
		Advance(2 * time.Hour)
		assert.Equal(t, Millis(0, 20), log.starts.All())
	})
}

func TestKeyedFunctionCanSetItsOwnKey(t *testing.T) {
	Bubble(t, 2, func(t *testing.T, f *Fixture) {
		var k *scheduler.Keyed[string]
		k, log := logKeyed(f, func(context.Context) error { return k.Set("a", 10*ms) })
		require.NoError(t, k.Set("a", 0))
		Advance(30 * ms)
		assert.Equal(t, Millis(0, 10, 20, 30), log.starts.All())
	}, scheduler.WithMaxTasks(1))
}

func TestKeyedSetStartsAgainAtTheFirstAttempt(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		k, log := logKeyed(f, Fail, retryEvery(10*ms))
		require.NoError(t, k.Set("a", 0))
		Advance(15 * ms)
		require.NoError(t, k.Set("a", ms))
		Advance(15 * ms)
		assert.Equal(t, []int{1, 2, 1, 2}, log.attempts())
		assert.Equal(t, Millis(0, 0, 16, 16), log.slots())
		assert.Equal(t, scheduler.Canceled, log.runs.All()[0].Task.State())
	})
}

func TestKeyedStopDropsWhatIsPendingAndLeavesARunAlone(t *testing.T) {
	for name, c := range map[string]struct {
		at       time.Duration
		setAgain bool
		dropped  bool
		live     int
		starts   []time.Duration
	}{
		"pending":               {5 * ms, false, true, 0, nil},
		"running":               {15 * ms, false, false, 1, Millis(10)},
		"running and set again": {15 * ms, true, true, 1, Millis(10)},
		"retrying":              {25 * ms, false, true, 0, Millis(10)},
	} {
		t.Run(name, func(t *testing.T) {
			Bubble(t, 2, func(t *testing.T, f *Fixture) {
				k, log := logKeyed(f, func(ctx context.Context) error {
					time.Sleep(10 * ms)
					assert.NoError(t, ctx.Err())
					return ErrBoom
				}, retryEvery(20*ms))
				require.NoError(t, k.Set("a", 10*ms))
				Advance(c.at)
				if c.setAgain {
					require.NoError(t, k.Set("a", 0))
				}
				assert.False(t, k.Stop("b"))
				assert.Equal(t, c.dropped, k.Stop("a"))
				assert.False(t, k.Stop("a"))
				assert.Equal(t, c.live, k.Len())
				Advance(time.Second)
				assert.Equal(t, c.starts, log.starts.All())
				assert.Zero(t, k.Len())
			}, scheduler.WithPolicy(scheduler.Policy{KeepCanceled: true}))
		})
	}
}

func TestKeyedStopAndSetDuringARunDoNotOverlapIt(t *testing.T) {
	Bubble(t, 2, func(t *testing.T, f *Fixture) {
		k, log := logKeyed(f, Sleeps(10*ms))
		for range 3 {
			k.Stop("a")
			require.NoError(t, k.Set("a", 0))
			Advance(ms)
		}
		Advance(time.Second)
		assert.Equal(t, Millis(0, 10), log.starts.All())
	})
}

func TestKeyedNeverOverlapsOrLosesAKeyUnderContention(t *testing.T) {
	Bubble(t, 4, func(t *testing.T, f *Fixture) {
		var active, dirty [3]atomic.Bool
		k := Must(scheduler.NewKeyed(f.Scheduler, func(_ context.Context, key int) error {
			assert.False(t, active[key].Swap(true), "two runs of one key")
			dirty[key].Store(false)
			runtime.Gosched()
			active[key].Store(false)
			return nil
		}))
		for range 20 {
			var setters sync.WaitGroup
			for range 4 {
				setters.Go(func() {
					for i := range 15 {
						dirty[i%3].Store(true)
						assert.NoError(t, k.Set(i%3, 0))
					}
				})
			}
			setters.Wait()
			synctest.Wait()
			for key := range dirty {
				assert.False(t, dirty[key].Load(), "no run followed the last Set")
			}
			assert.Zero(t, k.Len())
		}
	}, scheduler.WithMaxTasks(3), scheduler.WithDecorateTask(func(_ *scheduler.Task, next scheduler.Func) scheduler.Func {
		runtime.Gosched() // lets another Set come between
		return next
	}))
}

func TestKeyedSetFromItsOwnHookLeavesOneRun(t *testing.T) {
	var k *scheduler.Keyed[string]
	var seen []*scheduler.Task
	nested := atFirst(func(context.Context) error { return k.Set("a", 5*ms) })
	Bubble(t, 2, func(t *testing.T, f *Fixture) {
		var log *runLog
		k, log = logKeyed(f, Nop)
		require.NoError(t, k.Set("a", 10*ms))
		assert.Equal(t, 1, k.Len())
		Advance(time.Second)
		assert.Equal(t, Millis(10), log.starts.All())
		assert.ElementsMatch(t, []scheduler.State{scheduler.Succeeded, scheduler.Canceled}, pluck(seen, (*scheduler.Task).State))
	}, scheduler.WithDecorateTask(func(task *scheduler.Task, next scheduler.Func) scheduler.Func {
		seen = append(seen, task)
		assert.NoError(t, nested(t.Context()))
		return next
	}))
}

func TestKeyedLiveKeyCountsOnceAndIsNeverRefusedAsFull(t *testing.T) {
	for name, at := range map[string]time.Duration{"pending": 5 * ms, "running": 15 * ms, "retrying": 25 * ms} {
		t.Run(name, func(t *testing.T) {
			Bubble(t, 2, func(t *testing.T, f *Fixture) {
				k, _ := logKeyed(f, atFirst(FailsAfter(10*ms, ErrBoom)), retryEvery(20*ms))
				require.NoError(t, k.Set("a", 10*ms))
				require.NoError(t, k.Set("b", time.Hour))
				Advance(at)
				assert.NoError(t, k.Set("a", time.Hour))
				for range 2 { // before and after any run returns
					assert.ErrorIs(t, k.Set("c", time.Hour), scheduler.ErrFull)
					assert.Equal(t, 2, k.Len())
					assert.True(t, k.Stop("b"))
					assert.NoError(t, k.Set("b", time.Hour), "a takes only one place")
					Advance(time.Second)
				}
			}, scheduler.WithMaxTasks(2))
		})
	}
}

func TestKeyedFailuresGiveTheKeyToTheHandler(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		k, _ := logKeyed(f, atFirst(Fail, panicsWith(ErrBoom)), retryEvery(ms), scheduler.Name("expiry"))
		require.NoError(t, k.Set("user 100%d", 0))
		Advance(time.Second)
		require.Equal(t, []bool{false, true}, finalFlags(f))
		for _, failure := range f.Failures.All() {
			assert.Equal(t, "user 100%d", failure.Task.Key())
			assert.ErrorIs(t, failure.Err, ErrBoom)
			assert.Equal(t, "expiry", failure.Task.Name())
		}
		assert.ErrorAs(t, f.Failures.All()[1].Err, new(*scheduler.PanicError))
	})
}

func TestKeyedRunBehindAnotherFollowsTheShutdownPolicy(t *testing.T) {
	for name, c := range map[string]struct {
		delay  time.Duration
		policy scheduler.Option
		opt    scheduler.TaskOption
		starts []time.Duration
	}{
		"default":            {20 * ms, lenientPolicy, scheduler.Name(""), Millis(0, 20)},
		"strict and delayed": {7 * ms, strictPolicy, scheduler.Name(""), Millis(0)},
		"strict but due":     {ms, strictPolicy, scheduler.Name(""), Millis(0, 10)},
		"never":              {Forever, lenientPolicy, scheduler.Name(""), Millis(0)},
		"DropOnShutdown":     {ms, lenientPolicy, scheduler.DropOnShutdown(), Millis(0)},
		"FlushOnShutdown":    {Forever, strictPolicy, scheduler.FlushOnShutdown(), Millis(0, 10)},
	} {
		t.Run(name, func(t *testing.T) {
			Bubble(t, 2, func(t *testing.T, f *Fixture) {
				k, log := logKeyed(f, Sleeps(10*ms), c.opt)
				require.NoError(t, k.Set("a", 0))
				synctest.Wait()
				require.NoError(t, k.Set("a", c.delay))
				Advance(5 * ms)
				drainWithin(t, f, time.Second)
				assert.Equal(t, c.starts, log.starts.All())
				assert.Zero(t, k.Len())
			}, c.policy)
		})
	}
}

func TestKeyedRunBehindAnotherIsAWaitingTaskLikeAny(t *testing.T) {
	Bubble(t, 2, func(t *testing.T, f *Fixture) {
		k, log := logKeyed(f, UntilCanceled)
		for range 2 {
			require.NoError(t, k.Set("a", 0))
			Advance(ms)
		}
		tasks := f.Tasks()
		require.Equal(t, []scheduler.State{scheduler.Running, scheduler.Pending}, pluck(tasks, (*scheduler.Task).State))
		assert.Equal(t, scheduler.Stats{Workers: 2, Running: 1, Pending: 1, Accepted: 2}, f.Stats())
		assert.Equal(t, tasks[1:], f.ShutdownNow())
		<-f.Done()
		assert.Equal(t, Millis(0), log.starts.All())
		assert.Zero(t, k.Len())
	})
}

func TestKeyedWithCancelWithDropsEveryKey(t *testing.T) {
	Bubble(t, 2, func(t *testing.T, f *Fixture) {
		ctx, cancel := context.WithCancel(t.Context())
		k, log := logKeyed(f, UntilCanceled, scheduler.CancelWith(ctx))
		require.NoError(t, k.Set("running", 0))
		synctest.Wait()
		require.NoError(t, k.Set("running", 0))
		require.NoError(t, k.Set("pending", time.Hour))
		cancel()
		assert.ErrorIs(t, k.Set("late", 0), scheduler.ErrCanceled)
		synctest.Wait()
		assert.Zero(t, k.Len())
		assert.Equal(t, Millis(0), log.starts.All())
	})
}

func TestKeyedJitterAppliesToEachSetButNotToReset(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		k, _ := logKeyed(f, Nop, scheduler.Jitter(time.Minute))
		require.NoError(t, k.Set("a", oneDay))
		task := f.Tasks()[0]
		var extra []time.Duration
		for range jitterSamples {
			require.NoError(t, k.Set("a", time.Hour))
			due := task.Delay()
			extra = append(extra, due-time.Hour)
			require.NoError(t, k.SetEarlier("a", time.Hour))
			require.Equal(t, due, task.Delay(), "the same time is not earlier")
			require.NoError(t, k.SetEarlier("a", time.Hour-1))
			require.LessOrEqual(t, task.Delay(), due, "SetEarlier postponed the run")
		}
		assertSpread(t, extra, time.Minute)
		assert.True(t, k.Reset("a", time.Hour))
		assert.Equal(t, time.Hour, task.Delay())
	})
}

func TestKeyedRefusesBadArguments(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		fn := func(context.Context, any) error { return nil }
		_, err := scheduler.NewKeyed(nil, fn)
		assert.ErrorIs(t, err, scheduler.ErrInvalid)
		_, err = scheduler.NewKeyed[any](f.Scheduler, nil)
		assert.ErrorIs(t, err, scheduler.ErrInvalid)
		_, err = scheduler.NewKeyed(f.Scheduler, fn, nil)
		assert.ErrorIs(t, err, scheduler.ErrInvalid)

		k := Must(scheduler.NewKeyed(f.Scheduler, fn))
		assert.ErrorIs(t, k.Set(math.NaN(), 0), scheduler.ErrInvalid)
		assert.False(t, k.Reset(math.NaN(), 0))
		assert.False(t, k.Stop(math.NaN()))
		assert.Panics(t, func() { _ = k.Set([]int{1}, 0) }, "as a map does")
		assert.Zero(t, k.Len())
	})
}

func TestKeyedSetThatAHookRefusesLeavesTheKeyIdle(t *testing.T) {
	for want, hook := range map[error]scheduler.DecorateTask{
		scheduler.ErrInvalid: func(*scheduler.Task, scheduler.Func) scheduler.Func { return nil },
		nil:                  onEachTask(func(task *scheduler.Task) { task.Stop() }),
	} {
		Bubble(t, 1, func(t *testing.T, f *Fixture) {
			k, _ := logKeyed(f, Nop)
			assert.ErrorIs(t, k.Set("a", time.Hour), want)
			assert.Zero(t, k.Len())
		}, scheduler.WithDecorateTask(hook))
	}
}

func TestKeyedSetOnALiveKeyAllocatesNothing(t *testing.T) {
	for name, opts := range map[string][]scheduler.TaskOption{
		"plain":        nil,
		"with options": {scheduler.Name("n"), scheduler.Timeout(ms), scheduler.Jitter(ms), retryEvery(ms), scheduler.CancelWith(context.Background())},
	} {
		t.Run(name, func(t *testing.T) {
			Bubble(t, 1, func(t *testing.T, f *Fixture) {
				k, _ := logKeyed(f, Nop, opts...)
				for i := range 100 {
					require.NoError(t, k.Set(fmt.Sprint(i), time.Hour))
				}
				require.NoError(t, k.Set("a", time.Hour))
				synctest.Wait()
				for name, call := range keyCalls {
					assert.Zero(t, testing.AllocsPerRun(50, func() {
						call(k, 2*time.Hour)
						call(k, time.Hour)
					}), name)
				}
			})
		})
	}
}

func TestKeyedHoldsNoIdleKey(t *testing.T) {
	Bubble(t, 2, func(t *testing.T, f *Fixture) {
		type session [64]byte
		k := Must(scheduler.NewKeyed(f.Scheduler, func(context.Context, *session) error {
			time.Sleep(10 * ms)
			return nil
		}))
		ran, ranTwice, stopped := new(session), new(session), new(session)
		keys := pluck([]*session{ran, ranTwice, stopped}, weak.Make)
		require.NoError(t, k.Set(ran, 0))
		require.NoError(t, k.Set(ranTwice, 0))
		require.NoError(t, k.Set(stopped, time.Hour))
		Advance(ms)
		require.NoError(t, k.Set(ranTwice, 0))
		k.Stop(stopped)
		Advance(time.Second)

		runtime.GC()
		assert.Equal(t, []*session{nil, nil, nil}, pluck(keys, weak.Pointer[session].Value))
		assert.Zero(t, k.Len())
	})
}

func TestKeyedGivesMemoryBackAfterAPeak(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		const keys = 8000
		type wide [15]int64 // stored in the map itself, so that its size shows
		k := Must(scheduler.NewKeyed(f.Scheduler, func(context.Context, wide) error { return nil }))
		before := liveHeapBytes()
		for i := range int64(keys) {
			require.NoError(t, k.Set(wide{i}, time.Hour))
		}
		peak := liveHeapBytes() - before
		for i := range int64(keys - 1) {
			k.Stop(wide{i})
		}
		assert.Less(t, liveHeapBytes()-before, peak/5)
		assert.True(t, k.Stop(wide{keys - 1}), "a live key survives the shrinking")
	})
}

func TestKeyedSetEarlierKeepsARetryThatIsDueAtTheSameTime(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		k, log := logKeyed(f, atFirst(Fail), retryEvery(10*ms))
		require.NoError(t, k.Set("a", 0))
		Advance(4 * ms)
		require.NoError(t, k.SetEarlier("a", 6*ms))
		Advance(time.Second)
		assert.Equal(t, []int{1, 2}, log.attempts())
	})
}

func TestKeyedCostsNoMoreAfterAPeakThanBefore(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		OccupyWorker(f, time.Second)
		k := Must(scheduler.NewKeyed(f.Scheduler, func(context.Context, int) error { return nil }))
		setAndStop := func(keys int) {
			for key := range keys {
				require.NoError(t, k.Set(key, time.Hour))
			}
			for key := range keys {
				k.Stop(key)
			}
		}
		before, _ := costPerCall(400, func(int) { setAndStop(1) })
		setAndStop(2000)
		after, _ := costPerCall(400, func(int) { setAndStop(1) })
		assert.Equal(t, before, after)
	})
}

// Each attempt takes 10 ms, and a retry waits 20 ms.
func TestKeyedSetEarlierKeepsTheAttemptCountUntilASuccessOrTheBackoffGivesUp(t *testing.T) {
	failing, slow := FailsAfter(10*ms, ErrBoom), Sleeps(10*ms)
	for name, c := range map[string]struct {
		runs      []scheduler.Func
		at, delay time.Duration
		starts    []time.Duration
		attempts  []int
	}{
		"a retry waits":               {[]scheduler.Func{failing, failing}, 15 * ms, ms, Millis(0, 16, 46), []int{1, 2, 3}},
		"the run fails, call sooner":  {[]scheduler.Func{failing, failing}, 5 * ms, 7 * ms, Millis(0, 12, 42), []int{1, 2, 3}},
		"the run fails, retry sooner": {[]scheduler.Func{failing, failing}, 5 * ms, 99 * ms, Millis(0, 30, 60), []int{1, 2, 3}},
		"the retry succeeds":          {[]scheduler.Func{failing, slow}, 35 * ms, 0, Millis(0, 30, 40), []int{1, 2, 1}},
		"the backoff gives up":        {[]scheduler.Func{failing, failing, failing}, 65 * ms, 50 * ms, Millis(0, 30, 60, 115), []int{1, 2, 3, 1}},
	} {
		t.Run(name, func(t *testing.T) {
			Bubble(t, 2, func(t *testing.T, f *Fixture) {
				k, log := logKeyed(f, atFirst(c.runs...), retryUpTo(3, 20*ms))
				require.NoError(t, k.Set("a", 0))
				Advance(c.at)
				require.NoError(t, k.SetEarlier("a", c.delay))
				Advance(time.Second)
				assert.Equal(t, c.starts, log.starts.All())
				assert.Equal(t, c.attempts, log.attempts())
				assert.Zero(t, k.Len())
			})
		})
	}
}

func TestKeyedSetDuringAFailingRunOverridesAnEarlierSetEarlier(t *testing.T) {
	Bubble(t, 2, func(t *testing.T, f *Fixture) {
		k, log := logKeyed(f, atFirst(FailsAfter(10*ms, ErrBoom)), retryEvery(ms))
		require.NoError(t, k.Set("a", 0))
		Advance(5 * ms)
		require.NoError(t, errors.Join(k.SetEarlier("a", time.Hour), k.Set("a", 45*ms)))
		Advance(time.Second)
		assert.Equal(t, Millis(0, 50), log.starts.All())
		assert.Equal(t, []int{1, 1}, log.attempts())
	})
}

func TestKeyedSetEarlierDuringARunIsNotLostWhenItsRetryIsStopped(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		k, log := logKeyed(f, atFirst(FailsAfter(10*ms, ErrBoom)), retryEvery(time.Hour))
		require.NoError(t, k.Set("a", 0))
		Advance(ms)
		require.NoError(t, k.SetEarlier("a", 20*ms))
		log.runs.All()[0].Task.Stop()
		Advance(oneDay)
		assert.Equal(t, Millis(0, 21), log.starts.All())
	})
}
