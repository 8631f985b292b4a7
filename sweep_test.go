package scheduler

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
)

// sweepCrowd is enough tasks that a sweep gives up the lock in each of its
// stages, and that the wheel keeps holes.
const sweepCrowd = max(32*sliceLen, 2*smallWheel)

// scatter schedules one-shots into the heap, every level of the wheel and, if
// the policy allows, the lanes. Many tie. It returns them in due order.
func scatter(f *fixture, fn Func, opts ...TaskOption) []*Task {
	rng := rand.New(rand.NewPCG(1, 2))
	tasks, delays := make([]*Task, sweepCrowd), map[*Task]time.Duration{}
	for i := range tasks {
		if i == sweepCrowd*3/4 {
			f.forceLanes()
		}
		delay := time.Duration(1+rng.IntN(7)) << rng.IntN(59)
		tasks[i] = must(f.Schedule(delay, fn, opts...))
		delays[tasks[i]] = delay
	}
	slices.SortStableFunc(tasks, func(a, b *Task) int { return cmp.Compare(delays[a], delays[b]) })
	return tasks
}

// deal splits tasks into every nth one and the rest.
func deal(tasks []*Task, n int) (picked, rest []*Task) {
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
func noteTask(ran *record[*Task]) Func {
	return func(ctx context.Context) error {
		run, _ := RunInfo(ctx)
		ran.add(run.Task)
		return nil
	}
}

func tallyStates(tasks []*Task) map[State]int {
	tally := map[State]int{}
	for _, task := range tasks {
		tally[task.State()]++
	}
	return tally
}

func TestTasksListsThousandsInOrder(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		active := must(f.Submit(untilCanceled))
		paused, pending := deal(scatter(f, nop), 3)
		for _, task := range paused {
			require.True(t, task.Pause())
		}
		requireInvariants(t, f)
		assertSameTasks(t, slices.Concat([]*Task{active}, pending, paused), f.Tasks())
		requireInvariants(t, f)
	})
}

func TestHolesInTheWheelAreNeitherListedNorRun(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		var ran record[*Task]
		tasks := scatter(f, noteTask(&ran))
		f.Tasks() // empties the lanes
		// Of the farthest tasks, some are stopped, and as many moved to the end.
		const n = maxHoles + maxHoles/4
		stopped, moved := deal(tasks[sweepCrowd-n:], 2)
		for i := range stopped {
			require.True(t, stopped[i].Stop())
			require.True(t, moved[i].Reset(time.Second))
			require.True(t, moved[i].Reset(modelHorizon-time.Duration(n-i)))
		}
		require.NotZero(t, f.queue.wheel.holeCount)
		requireInvariants(t, f)

		want := slices.Concat(tasks[:sweepCrowd-n], moved)
		assertSameTasks(t, want, f.Tasks())
		assert.Equal(t, Stats{Workers: 1, Pending: len(want), Accepted: sweepCrowd, Canceled: n / 2}, f.Stats())
		require.NoError(t, f.Shutdown(t.Context()))
		assertSameTasks(t, want, ran.all())
		assert.Equal(t, map[State]int{Canceled: n / 2}, tallyStates(stopped))
	})
}

func TestPurgeDropsThousandsOfKeptEntriesAndNothingElse(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		stopped, live := deal(scatter(f, nop), 2)
		for _, task := range stopped {
			require.True(t, task.Stop())
		}
		assertSameTasks(t, live, f.Tasks())
		assert.Equal(t, sweepCrowd, f.Stats().Pending)

		assert.Equal(t, len(stopped), f.Purge())
		assert.Zero(t, f.Purge())
		assert.Equal(t, len(live), f.Stats().Pending)
		assertSameTasks(t, live, f.Tasks())
		requireInvariants(t, f)
	}, WithPolicy(Policy{KeepCanceled: true}))
}

func TestShutdownNowReturnsThousandsInOrder(t *testing.T) {
	bubble(t, 2, func(t *testing.T, f *fixture) {
		tasks := scatter(f, nop)
		paused, pending := deal(tasks, 5)
		for _, task := range paused {
			require.True(t, task.Pause())
		}
		assertSameTasks(t, slices.Concat(pending, paused), f.ShutdownNow())
		assert.Equal(t, map[State]int{Canceled: sweepCrowd}, tallyStates(tasks))
		<-f.Done()
		assert.Equal(t, Stats{Workers: 2, Accepted: sweepCrowd, Canceled: sweepCrowd}, f.Stats())
		requireInvariants(t, f)
	})
}

func TestShutdownSettlesEachOfThousandsByItsOwnRule(t *testing.T) {
	bubble(t, 2, func(t *testing.T, f *fixture) {
		delayed, flushed := scatter(f, nop), scatter(f, nop, FlushOnShutdown())
		require.NoError(t, f.Shutdown(t.Context()))
		assert.Zero(t, f.elapsed())
		assert.Equal(t, map[State]int{Canceled: sweepCrowd}, tallyStates(delayed))
		assert.Equal(t, map[State]int{Succeeded: sweepCrowd}, tallyStates(flushed))
		requireInvariants(t, f)
	}, WithPolicy(Policy{CancelDelayedOnShutdown: true}))
}

func TestShutdownLetsThousandsRunInOrderUntilThePolicyChanges(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		var ran record[*Task]
		tasks := scatter(f, noteTask(&ran))
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		assert.ErrorIs(t, f.Shutdown(ctx), context.DeadlineExceeded)
		due := slices.IndexFunc(tasks, func(task *Task) bool { return task.Delay() > 0 })
		f.SetPolicy(Policy{CancelDelayedOnShutdown: true})
		<-f.Done()

		assertSameTasks(t, tasks[:due], ran.all())
		assert.Equal(t, map[State]int{Succeeded: due, Canceled: sweepCrowd - due}, tallyStates(tasks))
	})
}

// whileSweeping calls meddle each time that a sweep by call has given up the
// lock, at least once. With one processor, a sweep that yields lets it run.
func whileSweeping(t *testing.T, f *fixture, meddle, call func()) {
	t.Helper()
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	var wg sync.WaitGroup
	var over atomic.Bool
	meddled := 0
	wg.Go(func() {
		for ; !over.Load(); runtime.Gosched() {
			f.queue.mu.Lock()
			sweeping := f.queue.sweeping
			f.queue.mu.Unlock()
			if sweeping {
				meddled++
				meddle()
			}
		}
	})
	call()
	over.Store(true)
	wg.Wait()
	require.Greater(t, meddled, sweepCrowd/sliceLen/4, "the sweep kept the lock to itself")
}

// shuffler returns a function that moves some of the tasks to other containers.
func shuffler(tasks []*Task) func() {
	rng := rand.New(rand.NewPCG(3, 4))
	return func() {
		for range sliceLen {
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
	bubble(t, 1, func(t *testing.T, f *fixture) {
		want := scatter(f, nop)
		var got []*Task
		whileSweeping(t, f, shuffler(want), func() { got = f.Tasks() })
		bySeq := func(a, b *Task) int { return cmp.Compare(a.seq, b.seq) }
		slices.SortFunc(want, bySeq)
		slices.SortFunc(got, bySeq)
		assertSameTasks(t, want, got)
		requireInvariants(t, f)
	})
}

func TestShutdownNowMissesNoTaskThatMoves(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		tasks := scatter(f, nop)
		whileSweeping(t, f, shuffler(tasks), func() { assert.Len(t, f.ShutdownNow(), sweepCrowd) })
		assert.Equal(t, map[State]int{Canceled: sweepCrowd}, tallyStates(tasks))
	})
}

func TestNoTaskSlipsPastTheSweepOfAShutdown(t *testing.T) {
	bubble(t, 2, func(t *testing.T, f *fixture) {
		tasks := scatter(f, nop, DropOnShutdown())
		rng := rand.New(rand.NewPCG(5, 6))
		var late []*Task
		whileSweeping(t, f, func() {
			if f.IsShutdown() {
				tasks[rng.IntN(len(tasks))].Reset(0) // a free worker may meet it before the sweep does
			}
			f.forceLanes()
			if task, err := f.Schedule(time.Hour, nop, DropOnShutdown()); err == nil {
				late = append(late, task)
			}
		}, func() {
			ended, cancel := context.WithCancel(t.Context())
			cancel()
			_ = f.Shutdown(ended) // nil or not, as the workers are quick to exit
		})
		<-f.Done()
		assert.Equal(t, map[State]int{Canceled: sweepCrowd + len(late)}, tallyStates(append(tasks, late...)))
	})
}

func TestPurgeCountsEachEntryOnceWhileOthersAreStopped(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		stopped, live := deal(scatter(f, nop), 2)
		for _, task := range stopped {
			task.Stop()
		}
		var purged int
		whileSweeping(t, f, func() {
			if len(live) > 0 {
				live[0].Stop()
				live = live[1:]
			}
		}, func() { purged = f.Purge() })
		assert.GreaterOrEqual(t, purged, len(stopped))
		assert.Equal(t, sweepCrowd-len(live), purged+f.Purge())
		assertSameTasks(t, live, f.Tasks())
	}, WithPolicy(Policy{KeepCanceled: true}))
}

func TestTasksMissesNoTaskOfABucketThatShrinksMeanwhile(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		stopped, live := deal(scheduleMany(f, sweepCrowd, time.Hour, nop), 4)
		var got []*Task
		whileSweeping(t, f, sync.OnceFunc(func() {
			for _, task := range stopped {
				task.Stop()
			}
		}), func() { got = f.Tasks() })
		assertSameTasks(t, live, slices.DeleteFunc(got, func(task *Task) bool { return task.State() == Canceled }))
	})
}

func TestDoneStaysOpenUntilAShutdownHasDroppedEveryKeptEntry(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		must(f.Schedule(time.Minute, nop)) // the first that the sweep meets
		for _, task := range scheduleMany(f, sweepCrowd, time.Hour, nop) {
			task.Stop()
		}
		whileSweeping(t, f, func() {
			if hasClosed(f.Done()) {
				assert.Zero(t, f.Stats().Pending)
			}
		}, func() { f.ShutdownNow() })
	}, WithPolicy(Policy{KeepCanceled: true}))
}

func TestResumeSavesNoTaskFromTheSweepOfAShutdown(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		tasks := scheduleMany(f, sweepCrowd, time.Hour, nop)
		for _, task := range tasks {
			task.Pause()
		}
		whileSweeping(t, f, func() {
			if f.IsShutdown() {
				assert.False(t, tasks[sweepCrowd/2].Resume())
			}
		}, func() {
			ended, cancel := context.WithCancel(t.Context())
			cancel()
			_ = f.Shutdown(ended) // nil or not, as the workers are quick to exit
		})
		assert.Equal(t, map[State]int{Canceled: sweepCrowd}, tallyStates(tasks))
	})
}

func TestSweepCallsAContextOnlyOnceItHoldsNoLock(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		var wasFree record[bool]
		must(f.Schedule(time.Minute, nop, CancelWith(&hookedContext{t.Context(), func() {
			free := f.sweepMu.TryLock()
			if wasFree.add(free); free {
				f.sweepMu.Unlock()
			}
		}})))
		scheduleMany(f, 2*sliceLen, time.Hour, nop)
		require.NoError(t, f.Close())
		advance(0)
		assert.Equal(t, []bool{true}, wasFree.all())
	})
}
