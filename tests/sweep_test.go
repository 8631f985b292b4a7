package tests

import (
	"cmp"
	"context"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/internal/probe"
	. "github.com/scheduler/scheduler/tests/testkit" //nolint:revive // the tests' shared vocabulary
)

// scatter schedules thousands of one-shots at every distance, the last quarter
// of them over several shards. Many tie. It returns them in due order.
func scatter(f *Fixture, fn scheduler.Func, opts ...scheduler.TaskOption) []*scheduler.Task {
	rng := rand.New(rand.NewPCG(1, 2))
	tasks, delays := make([]*scheduler.Task, thousands), map[*scheduler.Task]time.Duration{}
	for i := range tasks {
		if i == thousands*3/4 {
			probe.OpenShards(f.Scheduler)
		}
		delay := time.Duration(1+rng.IntN(7)) << rng.IntN(59)
		tasks[i] = Must(f.Schedule(delay, fn, opts...))
		delays[tasks[i]] = delay
	}
	slices.SortStableFunc(tasks, func(a, b *scheduler.Task) int { return cmp.Compare(delays[a], delays[b]) })
	return tasks
}

// deal splits tasks into every nth one and the rest.
func deal(tasks []*scheduler.Task, n int) (picked, rest []*scheduler.Task) {
	for i, task := range tasks {
		if i%n == 0 {
			picked = append(picked, task)
		} else {
			rest = append(rest, task)
		}
	}
	return picked, rest
}

// noteTask returns a function that adds the task that runs it to ran.
func noteTask(ran *Record[*scheduler.Task]) scheduler.Func {
	return func(ctx context.Context) error {
		run, _ := scheduler.RunInfo(ctx)
		ran.Add(run.Task)
		return nil
	}
}

func tallyStates(tasks []*scheduler.Task) map[scheduler.State]int {
	tally := map[scheduler.State]int{}
	for _, task := range tasks {
		tally[task.State()]++
	}
	return tally
}

func TestTasksListsThousandsInOrder(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		active := Must(f.Submit(UntilCanceled))
		paused, pending := deal(scatter(f, Nop), 3)
		for _, task := range paused {
			require.True(t, task.Pause())
		}
		RequireInvariants(t, f)
		AssertSameTasks(t, slices.Concat([]*scheduler.Task{active}, pending, paused), f.Tasks())
		RequireInvariants(t, f)
	})
}

func TestTasksStoppedOrMovedAmongThousandsLeaveNothingToListOrRun(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		var ran Record[*scheduler.Task]
		tasks := scatter(f, noteTask(&ran))
		// Of the farthest tasks, some are stopped, and as many moved to the end.
		const n = 200
		stopped, moved := deal(tasks[thousands-n:], 2)
		for i := range stopped {
			require.True(t, stopped[i].Stop())
			require.True(t, moved[i].Reset(time.Second))
			require.True(t, moved[i].Reset(1<<62-time.Duration(n-i)))
		}
		RequireInvariants(t, f)

		want := slices.Concat(tasks[:thousands-n], moved)
		AssertSameTasks(t, want, f.Tasks())
		assert.Equal(t, scheduler.Stats{Workers: 1, Pending: len(want), Accepted: thousands, Canceled: n / 2}, f.Stats())
		require.NoError(t, f.Shutdown(t.Context()))
		AssertSameTasks(t, want, ran.All())
		assert.Equal(t, map[scheduler.State]int{scheduler.Canceled: n / 2}, tallyStates(stopped))
	})
}

func TestPurgeDropsThousandsOfKeptEntriesAndNothingElse(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		stopped, live := deal(scatter(f, Nop), 2)
		for _, task := range stopped {
			require.True(t, task.Stop())
		}
		AssertSameTasks(t, live, f.Tasks())
		assert.Equal(t, thousands, f.Stats().Pending)

		assert.Equal(t, len(stopped), f.Purge())
		assert.Zero(t, f.Purge())
		assert.Equal(t, len(live), f.Stats().Pending)
		AssertSameTasks(t, live, f.Tasks())
		RequireInvariants(t, f)
	}, scheduler.WithPolicy(scheduler.Policy{KeepCanceled: true}))
}

func TestShutdownNowReturnsThousandsInOrder(t *testing.T) {
	Bubble(t, 2, func(t *testing.T, f *Fixture) {
		tasks := scatter(f, Nop)
		paused, pending := deal(tasks, 5)
		for _, task := range paused {
			require.True(t, task.Pause())
		}
		AssertSameTasks(t, slices.Concat(pending, paused), f.ShutdownNow())
		assert.Equal(t, map[scheduler.State]int{scheduler.Canceled: thousands}, tallyStates(tasks))
		<-f.Done()
		assert.Equal(t, scheduler.Stats{Workers: 2, Accepted: thousands, Canceled: thousands}, f.Stats())
		RequireInvariants(t, f)
	})
}

func TestShutdownSettlesEachOfThousandsByItsOwnRule(t *testing.T) {
	Bubble(t, 2, func(t *testing.T, f *Fixture) {
		delayed, flushed := scatter(f, Nop), scatter(f, Nop, scheduler.FlushOnShutdown())
		require.NoError(t, f.Shutdown(t.Context()))
		assert.Zero(t, f.Elapsed())
		assert.Equal(t, map[scheduler.State]int{scheduler.Canceled: thousands}, tallyStates(delayed))
		assert.Equal(t, map[scheduler.State]int{scheduler.Succeeded: thousands}, tallyStates(flushed))
		RequireInvariants(t, f)
	}, scheduler.WithPolicy(scheduler.Policy{CancelDelayedOnShutdown: true}))
}

func TestShutdownLetsThousandsRunInOrderUntilThePolicyChanges(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		var ran Record[*scheduler.Task]
		tasks := scatter(f, noteTask(&ran))
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		assert.ErrorIs(t, f.Shutdown(ctx), context.DeadlineExceeded)
		due := slices.IndexFunc(tasks, func(task *scheduler.Task) bool { return task.Delay() > 0 })
		f.SetPolicy(scheduler.Policy{CancelDelayedOnShutdown: true})
		<-f.Done()

		AssertSameTasks(t, tasks[:due], ran.All())
		assert.Equal(t, map[scheduler.State]int{scheduler.Succeeded: due, scheduler.Canceled: thousands - due}, tallyStates(tasks))
	})
}

// whileSweeping calls meddle again and again while call walks over the tasks.
// With one processor, meddle runs only when the walk gives way to it, so this
// also checks that a long walk does.
func whileSweeping(t *testing.T, meddle, call func()) {
	t.Helper()
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	var wg sync.WaitGroup
	var began, over atomic.Bool
	meddled := 0
	wg.Go(func() {
		for ; !over.Load(); runtime.Gosched() {
			if began.Load() {
				meddled++
				meddle()
			}
		}
	})
	began.Store(true)
	call()
	over.Store(true)
	wg.Wait()
	require.Greater(t, meddled, 3, "the walk never gave way")
}

// shuffler returns a function that moves some of the tasks to other containers.
func shuffler(tasks []*scheduler.Task) func() {
	rng := rand.New(rand.NewPCG(3, 4))
	return func() {
		for range 100 {
			switch task := tasks[rng.IntN(len(tasks))]; {
			case task.Resume():
			case rng.IntN(3) == 0:
				task.Pause()
			default:
				task.Reset(1 << rng.IntN(62))
			}
		}
	}
}

func TestTasksListsEachTaskOnceWhileTheyMove(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		want := scatter(f, Nop)
		var got []*scheduler.Task
		whileSweeping(t, shuffler(want), func() { got = f.Tasks() })
		rank := map[*scheduler.Task]int{}
		for i, task := range want {
			rank[task] = i
		}
		slices.SortFunc(got, func(a, b *scheduler.Task) int { return cmp.Compare(rank[a], rank[b]) })
		AssertSameTasks(t, want, got)
		RequireInvariants(t, f)
	})
}

func TestShutdownNowMissesNoTaskThatMoves(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		tasks := scatter(f, Nop)
		whileSweeping(t, shuffler(tasks), func() { assert.Len(t, f.ShutdownNow(), thousands) })
		assert.Equal(t, map[scheduler.State]int{scheduler.Canceled: thousands}, tallyStates(tasks))
	})
}

func TestNoTaskSlipsPastTheSweepOfAShutdown(t *testing.T) {
	Bubble(t, 2, func(t *testing.T, f *Fixture) {
		tasks := scatter(f, Nop, scheduler.DropOnShutdown())
		rng := rand.New(rand.NewPCG(5, 6))
		var late []*scheduler.Task
		whileSweeping(t, func() {
			if f.IsShutdown() {
				tasks[rng.IntN(len(tasks))].Reset(0) // a free worker may meet it before the sweep does
			}
			if task, err := f.Schedule(time.Hour, Nop, scheduler.DropOnShutdown()); err == nil {
				late = append(late, task)
			}
		}, func() {
			ended, cancel := context.WithCancel(t.Context())
			cancel()
			_ = f.Shutdown(ended) // nil or not, as the workers are quick to exit
		})
		<-f.Done()
		assert.Equal(t, map[scheduler.State]int{scheduler.Canceled: thousands + len(late)}, tallyStates(append(tasks, late...)))
	})
}

func TestPurgeCountsEachEntryOnceWhileOthersAreStopped(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		stopped, live := deal(scatter(f, Nop), 2)
		for _, task := range stopped {
			task.Stop()
		}
		more, live := deal(live, 2)
		var wg sync.WaitGroup
		wg.Go(func() {
			for _, task := range more {
				task.Stop()
			}
		})
		var purged int
		for range 100 {
			purged += f.Purge()
		}
		wg.Wait()
		assert.GreaterOrEqual(t, purged, len(stopped))
		assert.Equal(t, thousands-len(live), purged+f.Purge())
		AssertSameTasks(t, live, f.Tasks())
	}, scheduler.WithPolicy(scheduler.Policy{KeepCanceled: true}))
}

func TestTasksMissesNoTaskOfABucketThatShrinksMeanwhile(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		stopped, live := deal(ScheduleMany(f, thousands, time.Hour, Nop), 4)
		var got []*scheduler.Task
		whileSweeping(t, sync.OnceFunc(func() {
			for _, task := range stopped {
				task.Stop()
			}
		}), func() { got = f.Tasks() })
		AssertSameTasks(t, live, slices.DeleteFunc(got, func(task *scheduler.Task) bool { return task.State() == scheduler.Canceled }))
	})
}

func TestDoneStaysOpenUntilAShutdownHasDroppedEveryKeptEntry(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		ScheduleMany(f, thousands, time.Minute, Nop)
		for _, task := range ScheduleMany(f, thousands, time.Hour, Nop) {
			task.Stop()
		}
		whileSweeping(t, func() {
			if HasClosed(f.Done()) {
				assert.Zero(t, f.Stats().Pending)
			}
		}, func() { f.ShutdownNow() })
	}, scheduler.WithPolicy(scheduler.Policy{KeepCanceled: true}))
}

func TestResumeSavesNoTaskFromTheSweepOfAShutdown(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		tasks := ScheduleMany(f, thousands, time.Hour, Nop)
		for _, task := range tasks {
			task.Pause()
		}
		whileSweeping(t, func() {
			if f.IsShutdown() {
				assert.False(t, tasks[thousands/2].Resume())
			}
		}, func() {
			ended, cancel := context.WithCancel(t.Context())
			cancel()
			_ = f.Shutdown(ended) // nil or not, as the workers are quick to exit
		})
		assert.Equal(t, map[scheduler.State]int{scheduler.Canceled: thousands}, tallyStates(tasks))
	})
}

func TestSweepCallsAContextOnlyOnceItHoldsNoLock(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		var calls atomic.Int32
		Must(f.Schedule(time.Minute, Nop, scheduler.CancelWith(&hookedContext{t.Context(), func() {
			f.Tasks() // would wait for good for a lock that the sweep holds
			calls.Add(1)
		}})))
		ScheduleMany(f, Throng, time.Hour, Nop)
		require.NoError(t, f.Close())
		Advance(0)
		assert.EqualValues(t, 1, calls.Load())
	})
}
