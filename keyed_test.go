package scheduler

import (
	"context"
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
)

// logKeyed returns a Keyed that calls fn for any key, and the log of its attempts.
func (f *fixture) logKeyed(fn Func, opts ...TaskOption) (*Keyed[string], *runLog) {
	fn, log := f.logRuns(fn)
	return must(NewKeyed(f.Scheduler, func(ctx context.Context, _ string) error { return fn(ctx) }, opts...)), log
}

// keyCalls holds the ways to give a key a time. Each reports whether it was taken.
var keyCalls = map[string]func(*Keyed[string], time.Duration) bool{
	"Set":        func(k *Keyed[string], d time.Duration) bool { return k.Set("a", d) == nil },
	"SetEarlier": func(k *Keyed[string], d time.Duration) bool { return k.SetEarlier("a", d) == nil },
	"Reset":      func(k *Keyed[string], d time.Duration) bool { return k.Reset("a", d) },
}

func TestKeyedRunsEachKeyAtItsOwnTime(t *testing.T) {
	type hookKey struct{}
	for _, opt := range []Option{WithMaxTasks(0), WithDecorateTask(func(_ *Task, next Func) Func {
		return func(ctx context.Context) error { return next(context.WithValue(ctx, hookKey{}, true)) }
	})} {
		bubble(t, 2, func(t *testing.T, f *fixture) {
			var runs record[string]
			k := must(NewKeyed(f.Scheduler, func(_ context.Context, key string) error {
				runs.add(fmt.Sprint(key, "@", f.elapsed()))
				return nil
			}))
			require.NoError(t, k.Set("a", 20*ms))
			require.NoError(t, k.SetEarlier("b", 10*ms))
			require.NoError(t, k.Set("", -ms))
			advance(ms)
			assert.Equal(t, 2, k.Len())
			advance(time.Second)
			assert.Equal(t, []string{"@0s", "b@10ms", "a@20ms"}, runs.all())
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
	slow, failing := sleeps(10*ms), failsAfter(10*ms, errBoom)
	for name, c := range map[string]struct {
		first                  Func
		at, delay              time.Duration
		set, setEarlier, reset result
	}{
		"pending, sooner":  {slow, 5 * ms, ms, result{true, millis(6)}, result{true, millis(6)}, result{true, millis(6)}},
		"pending, later":   {slow, 5 * ms, 9 * ms, result{true, millis(14)}, result{true, millis(10)}, result{true, millis(14)}},
		"running, sooner":  {slow, 15 * ms, 0, result{true, millis(10, 20)}, result{true, millis(10, 20)}, result{false, millis(10)}},
		"running, later":   {slow, 15 * ms, 9 * ms, result{true, millis(10, 24)}, result{true, millis(10, 24)}, result{false, millis(10)}},
		"failing":          {failing, 15 * ms, 35 * ms, result{true, millis(10, 50)}, result{true, millis(10, 50)}, result{false, millis(10, 40)}},
		"retrying, sooner": {failing, 25 * ms, ms, result{true, millis(10, 26)}, result{true, millis(10, 26)}, result{false, millis(10, 40)}},
		"retrying, later":  {failing, 25 * ms, 25 * ms, result{true, millis(10, 50)}, result{true, millis(10, 40)}, result{false, millis(10, 40)}},
		"idle":             {slow, 25 * ms, ms, result{true, millis(10, 26)}, result{true, millis(10, 26)}, result{false, millis(10)}},
	} {
		for call, want := range map[string]result{"Set": c.set, "SetEarlier": c.setEarlier, "Reset": c.reset} {
			t.Run(name+"/"+call, func(t *testing.T) {
				bubble(t, 2, func(t *testing.T, f *fixture) {
					k, log := f.logKeyed(atFirst(c.first), retryEvery(20*ms))
					require.NoError(t, k.Set("a", 10*ms))
					advance(c.at)
					taken := keyCalls[call](k, c.delay)
					assert.LessOrEqual(t, k.Len(), 1)
					advance(time.Second)
					assert.Equal(t, want, result{taken, log.starts.all()})
					assert.Zero(t, k.Len())
				})
			})
		}
	}
}

func TestKeyedCallsMoveThePendingRunOfAPlainOrRunningKey(t *testing.T) {
	for call, want := range map[string]time.Duration{"Set": 40 * ms, "SetEarlier": 20 * ms, "Reset": 40 * ms} {
		for _, busy := range []bool{false, true} {
			bubble(t, 2, func(t *testing.T, f *fixture) {
				k, log := f.logKeyed(sleeps(10 * ms))
				var starts []time.Duration
				if busy {
					require.NoError(t, k.Set("a", 0))
					synctest.Wait()
					starts = millis(0)
				}
				require.NoError(t, k.Set("a", 30*ms))
				assert.True(t, keyCalls[call](k, 20*ms))
				assert.True(t, keyCalls[call](k, 40*ms))
				advance(time.Second)
				assert.Equal(t, append(starts, want), log.starts.all(), call)
			})
		}
	}
}

func TestKeyedSetDuringARunGivesOneMoreWhateverItReturns(t *testing.T) {
	for name, end := range map[string]Func{
		"nil":         nop,
		"an error":    fail,
		"ErrFinished": func(context.Context) error { return ErrFinished },
		"a panic":     panicsWith(errBoom),
		"Goexit":      exitsGoroutine,
		"canceled": func(ctx context.Context) error {
			run, _ := RunInfo(ctx)
			run.Task.Cancel()
			return ctx.Err()
		},
	} {
		t.Run(name, func(t *testing.T) {
			for _, retry := range []TaskOption{Retry(nil), retryEvery(ms)} {
				bubble(t, 3, func(t *testing.T, f *fixture) {
					k, log := f.logKeyed(atFirst(func(ctx context.Context) error {
						time.Sleep(10 * ms)
						return end(ctx)
					}), retry)
					for range 4 {
						require.NoError(t, k.Set("a", 0))
						advance(ms)
					}
					advance(time.Second)
					assert.Equal(t, millis(0, 10), log.starts.all())
					require.Equal(t, []int{1, 1}, log.attempts())
					assert.Equal(t, 10*ms, log.runs.all()[1].Due.Sub(f.start), "due when the run before it ended")
				})
			}
		})
	}
}

func TestKeyedFinishingRunLeavesTheNewerEntry(t *testing.T) {
	bubble(t, 2, func(t *testing.T, f *fixture) {
		k, log := f.logKeyed(sleeps(10 * ms))
		require.NoError(t, k.Set("a", 0))
		advance(5 * ms)
		require.NoError(t, k.Set("a", time.Hour))
		advance(10 * ms)
		assert.Equal(t, 1, k.Len())
		assert.True(t, k.Reset("a", 5*ms))
		advance(2 * time.Hour)
		assert.Equal(t, millis(0, 20), log.starts.all())
	})
}

func TestKeyedFunctionCanSetItsOwnKey(t *testing.T) {
	bubble(t, 2, func(t *testing.T, f *fixture) {
		var k *Keyed[string]
		k, log := f.logKeyed(func(context.Context) error { return k.Set("a", 10*ms) })
		require.NoError(t, k.Set("a", 0))
		advance(30 * ms)
		assert.Equal(t, millis(0, 10, 20, 30), log.starts.all())
	}, WithMaxTasks(1))
}

func TestKeyedSetStartsAgainAtTheFirstAttempt(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		k, log := f.logKeyed(fail, retryEvery(10*ms))
		require.NoError(t, k.Set("a", 0))
		advance(15 * ms)
		require.NoError(t, k.Set("a", ms))
		advance(15 * ms)
		assert.Equal(t, []int{1, 2, 1, 2}, log.attempts())
		assert.Equal(t, millis(0, 0, 16, 16), log.slots())
		assert.Equal(t, Canceled, log.runs.all()[0].Task.State())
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
		"running":               {15 * ms, false, false, 1, millis(10)},
		"running and set again": {15 * ms, true, true, 1, millis(10)},
		"retrying":              {25 * ms, false, true, 0, millis(10)},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, 2, func(t *testing.T, f *fixture) {
				k, log := f.logKeyed(func(ctx context.Context) error {
					time.Sleep(10 * ms)
					assert.NoError(t, ctx.Err())
					return errBoom
				}, retryEvery(20*ms))
				require.NoError(t, k.Set("a", 10*ms))
				advance(c.at)
				if c.setAgain {
					require.NoError(t, k.Set("a", 0))
				}
				assert.False(t, k.Stop("b"))
				assert.Equal(t, c.dropped, k.Stop("a"))
				assert.False(t, k.Stop("a"))
				assert.Equal(t, c.live, k.Len())
				advance(time.Second)
				assert.Equal(t, c.starts, log.starts.all())
				assert.Zero(t, k.Len())
			}, WithPolicy(Policy{KeepCanceled: true}))
		})
	}
}

func TestKeyedStopAndSetDuringARunDoNotOverlapIt(t *testing.T) {
	bubble(t, 2, func(t *testing.T, f *fixture) {
		k, log := f.logKeyed(sleeps(10 * ms))
		for range 3 {
			k.Stop("a")
			require.NoError(t, k.Set("a", 0))
			advance(ms)
		}
		advance(time.Second)
		assert.Equal(t, millis(0, 10), log.starts.all())
	})
}

func TestKeyedNeverOverlapsOrLosesAKeyUnderContention(t *testing.T) {
	bubble(t, 4, func(t *testing.T, f *fixture) {
		var active, dirty [3]atomic.Bool
		k := must(NewKeyed(f.Scheduler, func(_ context.Context, key int) error {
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
	}, WithMaxTasks(3), WithDecorateTask(func(_ *Task, next Func) Func {
		runtime.Gosched() // lets another Set come between
		return next
	}))
}

func TestKeyedSetFromItsOwnHookLeavesOneRun(t *testing.T) {
	var k *Keyed[string]
	var seen []*Task
	nested := atFirst(func(context.Context) error { return k.Set("a", 5*ms) })
	bubble(t, 2, func(t *testing.T, f *fixture) {
		var log *runLog
		k, log = f.logKeyed(nop)
		require.NoError(t, k.Set("a", 10*ms))
		assert.Equal(t, 1, k.Len())
		advance(time.Second)
		assert.Equal(t, millis(10), log.starts.all())
		assert.ElementsMatch(t, []State{Succeeded, Canceled}, pluck(seen, (*Task).State))
	}, WithDecorateTask(func(task *Task, next Func) Func {
		seen = append(seen, task)
		assert.NoError(t, nested(t.Context()))
		return next
	}))
}

func TestKeyedLiveKeyCountsOnceAndIsNeverRefusedAsFull(t *testing.T) {
	for name, at := range map[string]time.Duration{"pending": 5 * ms, "running": 15 * ms, "retrying": 25 * ms} {
		t.Run(name, func(t *testing.T) {
			bubble(t, 2, func(t *testing.T, f *fixture) {
				k, _ := f.logKeyed(atFirst(failsAfter(10*ms, errBoom)), retryEvery(20*ms))
				require.NoError(t, k.Set("a", 10*ms))
				require.NoError(t, k.Set("b", time.Hour))
				advance(at)
				assert.NoError(t, k.Set("a", time.Hour))
				for range 2 { // before and after any run returns
					assert.ErrorIs(t, k.Set("c", time.Hour), ErrFull)
					assert.Equal(t, 2, k.Len())
					assert.True(t, k.Stop("b"))
					assert.NoError(t, k.Set("b", time.Hour), "a takes only one place")
					advance(time.Second)
				}
			}, WithMaxTasks(2))
		})
	}
}

func TestKeyedFailuresNameTheKey(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		k, _ := f.logKeyed(atFirst(fail, panicsWith(errBoom)), retryEvery(ms), Name("expiry"))
		require.NoError(t, k.Set("user 100%d", 0))
		advance(time.Second)
		require.Equal(t, []bool{false, true}, f.finalFlags())
		for _, failure := range f.failures.all() {
			assert.ErrorContains(t, failure.Err, "user 100%d")
			assert.ErrorIs(t, failure.Err, errBoom)
			assert.Equal(t, "expiry", failure.Task.Name())
		}
		assert.ErrorAs(t, f.failures.all()[1].Err, new(*PanicError))
	})
}

func TestKeyedSetIsRefusedAfterShutdownAndChangesNothing(t *testing.T) {
	for name, c := range map[string]struct {
		at     time.Duration
		starts []time.Duration
	}{"pending": {5 * ms, millis(10)}, "running": {15 * ms, millis(10)}, "retrying": {25 * ms, millis(10, 40)}} {
		t.Run(name, func(t *testing.T) {
			bubble(t, 2, func(t *testing.T, f *fixture) {
				k, log := f.logKeyed(failsAfter(10*ms, errBoom), retryEvery(20*ms))
				require.NoError(t, k.Set("a", 10*ms))
				time.AfterFunc(c.at+ms, func() {
					assert.ErrorIs(t, k.Set("a", 0), ErrShutdown)
					assert.ErrorIs(t, k.SetEarlier("a", time.Hour), ErrShutdown)
					assert.ErrorIs(t, k.Set("b", 0), ErrShutdown)
					assert.False(t, k.Reset("a", time.Hour))
					assert.Equal(t, 1, k.Len())
				})
				advance(c.at)
				f.drainWithin(t, time.Second)
				assert.Equal(t, c.starts, log.starts.all())
				assert.EqualValues(t, 3, f.Stats().Rejected)
				assert.Zero(t, k.Len())
			})
		})
	}
}

func TestKeyedRunBehindAnotherFollowsTheShutdownPolicy(t *testing.T) {
	for name, c := range map[string]struct {
		delay  time.Duration
		policy Option
		opt    TaskOption
		starts []time.Duration
	}{
		"default":            {20 * ms, lenientPolicy, Name(""), millis(0, 20)},
		"strict and delayed": {7 * ms, strictPolicy, Name(""), millis(0)},
		"strict but due":     {ms, strictPolicy, Name(""), millis(0, 10)},
		"never":              {forever, lenientPolicy, Name(""), millis(0)},
		"DropOnShutdown":     {ms, lenientPolicy, DropOnShutdown(), millis(0)},
		"FlushOnShutdown":    {forever, strictPolicy, FlushOnShutdown(), millis(0, 10)},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, 2, func(t *testing.T, f *fixture) {
				k, log := f.logKeyed(sleeps(10*ms), c.opt)
				require.NoError(t, k.Set("a", 0))
				synctest.Wait()
				require.NoError(t, k.Set("a", c.delay))
				advance(5 * ms)
				f.drainWithin(t, time.Second)
				assert.Equal(t, c.starts, log.starts.all())
				assert.Zero(t, k.Len())
			}, c.policy)
		})
	}
}

func TestKeyedRunBehindAnotherIsAWaitingTaskLikeAny(t *testing.T) {
	bubble(t, 2, func(t *testing.T, f *fixture) {
		k, log := f.logKeyed(untilCanceled)
		for range 2 {
			require.NoError(t, k.Set("a", 0))
			advance(ms)
		}
		tasks := f.Tasks()
		require.Equal(t, []State{Running, Pending}, pluck(tasks, (*Task).State))
		assert.Equal(t, Stats{Workers: 2, Running: 1, Pending: 1, Accepted: 2}, f.Stats())
		assert.Equal(t, tasks[1:], f.ShutdownNow())
		<-f.Done()
		assert.Equal(t, millis(0), log.starts.all())
		assert.Zero(t, k.Len())
	})
}

func TestKeyedWithCancelWithDropsEveryKey(t *testing.T) {
	bubble(t, 2, func(t *testing.T, f *fixture) {
		ctx, cancel := context.WithCancel(t.Context())
		k, log := f.logKeyed(untilCanceled, CancelWith(ctx))
		require.NoError(t, k.Set("running", 0))
		synctest.Wait()
		require.NoError(t, k.Set("running", 0))
		require.NoError(t, k.Set("pending", time.Hour))
		cancel()
		assert.NoError(t, k.Set("late", 0))
		synctest.Wait()
		assert.Zero(t, k.Len())
		assert.Equal(t, millis(0), log.starts.all())
	})
}

func TestKeyedJitterAppliesToEachSetButNotToReset(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		k, _ := f.logKeyed(nop, Jitter(time.Minute))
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
	bubble(t, 1, func(t *testing.T, f *fixture) {
		fn := func(context.Context, any) error { return nil }
		_, err := NewKeyed(nil, fn)
		assert.ErrorIs(t, err, ErrInvalid)
		_, err = NewKeyed[any](f.Scheduler, nil)
		assert.ErrorIs(t, err, ErrInvalid)
		_, err = NewKeyed(f.Scheduler, fn, nil)
		assert.ErrorIs(t, err, ErrInvalid)

		k := must(NewKeyed(f.Scheduler, fn))
		assert.ErrorIs(t, k.Set(math.NaN(), 0), ErrInvalid)
		assert.False(t, k.Reset(math.NaN(), 0))
		assert.False(t, k.Stop(math.NaN()))
		assert.Panics(t, func() { _ = k.Set([]int{1}, 0) }, "as a map does")
		assert.Zero(t, k.Len())
	})
}

func TestKeyedSetThatAHookRefusesLeavesTheKeyIdle(t *testing.T) {
	for want, hook := range map[error]DecorateTask{
		ErrInvalid: func(*Task, Func) Func { return nil },
		nil:        onEachTask(func(task *Task) { task.Stop() }),
	} {
		bubble(t, 1, func(t *testing.T, f *fixture) {
			k, _ := f.logKeyed(nop)
			assert.ErrorIs(t, k.Set("a", time.Hour), want)
			assert.Zero(t, k.Len())
		}, WithDecorateTask(hook))
	}
}

func TestKeyedSetOnALiveKeyAllocatesNothing(t *testing.T) {
	for name, opts := range map[string][]TaskOption{
		"plain":        nil,
		"with options": {Name("n"), Timeout(ms), Jitter(ms), retryEvery(ms), CancelWith(context.Background())},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, 1, func(t *testing.T, f *fixture) {
				k, _ := f.logKeyed(nop, opts...)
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
	bubble(t, 2, func(t *testing.T, f *fixture) {
		type session [64]byte
		k := must(NewKeyed(f.Scheduler, func(context.Context, *session) error {
			time.Sleep(10 * ms)
			return nil
		}))
		ran, ranTwice, stopped := new(session), new(session), new(session)
		keys := pluck([]*session{ran, ranTwice, stopped}, weak.Make)
		require.NoError(t, k.Set(ran, 0))
		require.NoError(t, k.Set(ranTwice, 0))
		require.NoError(t, k.Set(stopped, time.Hour))
		advance(ms)
		require.NoError(t, k.Set(ranTwice, 0))
		k.Stop(stopped)
		advance(time.Second)

		runtime.GC()
		assert.Equal(t, []*session{nil, nil, nil}, pluck(keys, weak.Pointer[session].Value))
		assert.Zero(t, k.Len())
	})
}

func TestKeyedGivesMemoryBackAfterAPeak(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		const keys = 8000
		type wide [15]int64 // stored in the map itself, so that its size shows
		k := must(NewKeyed(f.Scheduler, func(context.Context, wide) error { return nil }))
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
	bubble(t, 1, func(t *testing.T, f *fixture) {
		k, log := f.logKeyed(atFirst(fail), retryEvery(10*ms))
		require.NoError(t, k.Set("a", 0))
		advance(4 * ms)
		require.NoError(t, k.SetEarlier("a", 6*ms))
		advance(time.Second)
		assert.Equal(t, []int{1, 2}, log.attempts())
	})
}

func TestKeyedCostsNoMoreAfterAPeakThanBefore(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		occupyWorker(f, time.Second)
		k := must(NewKeyed(f.Scheduler, func(context.Context, int) error { return nil }))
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
