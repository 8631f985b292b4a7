package race

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/internal/probe"
	"github.com/scheduler/scheduler/tests/testkit"
)

const (
	span       = 400 * time.Microsecond // most tasks fall due within this
	step       = span / 8               // bounds a run, and the gap between moves
	shardDelay = 40 * time.Millisecond  // most delays below this are long enough for a task to wait in a shard
)

var errGroupEnded = errors.New("the group ended")

// A setting says how an arena's scheduler is made.
type setting struct {
	retiring  bool // idle workers time out at once
	shards    bool
	decorated bool
	capped    bool
	far       int // tasks that are hours away
}

func shardedSetting(far int) setting {
	return setting{shards: true, retiring: coinFlip(), decorated: coinFlip(), capped: coinFlip(), far: far}
}

// An arena is a scheduler for one round of races, with books of its own.
type arena struct {
	*scheduler.Scheduler
	setting
	t        *testing.T
	group    context.Context
	endGroup context.CancelCauseFunc
	keyed    *scheduler.Keyed[*key]
	keys     [2]key

	near, far  []*entrant // fixed before the moves begin
	entrants   testkit.Record[*entrant]
	handedBack testkit.Record[*scheduler.Task] // by ShutdownNow
	cutShort   bool                            // by a shutdown among the moves

	active, ceiling                   atomic.Int64 // runs in progress, and their limit
	rejected, reported, keysWithdrawn atomic.Uint64
}

// together calls f on n goroutines, and waits for them.
func together(n int, f func(i int)) {
	var group sync.WaitGroup
	for i := range n {
		group.Go(func() { f(i) })
	}
	group.Wait()
}

// play has one goroutine for each of moves make it so many times.
func play(t *testing.T, s setting, turns int, moves ...move) {
	round := fmt.Sprintf("%s %+v", t.Name(), s)
	for _, m := range moves {
		round += ", " + m.name
	}
	defer watchdog(round).Stop()

	a := newArena(t, s, len(moves))
	together(len(moves), func(actor int) {
		dawdle(span)
		for range turns {
			moves[actor].make(a, actor)
			dawdle(step)
		}
	})
	a.settle()
	a.checkBooks()
	require.False(t, t.Failed(), round)
}

func passThrough(_ *scheduler.Task, next scheduler.Func) scheduler.Func {
	return func(ctx context.Context) error { return next(ctx) }
}

// openShards sends even a few tasks through shards and wheels. It needs an unused scheduler.
func openShards(s *scheduler.Scheduler) {
	probe.SetSmallHeap(s, 0)
	probe.OpenShards(s)
}

func newSharded(t *testing.T, workers int, opts ...scheduler.Option) *testkit.Fixture {
	f := testkit.NewFixture(t, workers, opts...)
	openShards(f.Scheduler)
	return f
}

func newArena(t *testing.T, s setting, actors int) *arena {
	const mostNear = 4 // Few, because each task's wake-up could make up for one that was lost.
	a := &arena{t: t, setting: s}
	opts := []scheduler.Option{
		scheduler.WithErrorHandler(func(context.Context, scheduler.Failure) { a.reported.Add(1) }),
		scheduler.WithPolicy(anyPolicy()),
	}
	if s.retiring {
		opts = append(opts, scheduler.WithIdleTimeout(1+rand.N(2*step)))
	}
	if s.decorated {
		opts = append(opts, scheduler.WithDecorateTask(passThrough))
	}
	if s.capped {
		opts = append(opts, scheduler.WithMaxTasks(s.far+mostNear+len(a.keys)+rand.N(10*actors)))
	}
	workers := 1 + rand.N(3)
	a.Scheduler = testkit.Must(scheduler.New(workers, opts...))
	if s.shards {
		openShards(a.Scheduler)
	}
	a.ceiling.Store(int64(workers))
	a.group, a.endGroup = context.WithCancelCause(context.Background())
	a.keyed = testkit.Must(scheduler.NewKeyed(a.Scheduler, a.runKey))
	for i := range a.keys {
		a.keys[i].due, a.keys[i].started = make([]time.Time, actors), make(chan time.Time, 1)
	}
	for range s.far {
		a.far = append(a.far, a.enter(anyFarKind(), time.Hour+rand.N(time.Hour)))
	}
	for range 1 + rand.N(mostNear) {
		a.near = append(a.near, a.enter(anyKind(), rand.N(2*span)))
	}
	return a
}

func (a *arena) refused(err error) bool {
	if err == nil {
		return false
	}
	if !a.capped || !errors.Is(err, scheduler.ErrFull) {
		assert.ErrorIs(a.t, err, scheduler.ErrShutdown)
	}
	a.rejected.Add(1)
	return true
}

// A work is the runs of one task or key.
type work struct {
	// These are plain fields, so that the race detector checks that each run
	// happens before the next, and the last before Done.
	runs, failures int
	first          time.Time

	begun, ended atomic.Int64
}

// do is the body of every run.
func (a *arena) do(ctx context.Context, w *work) {
	now := time.Now()
	if w.runs++; w.runs == 1 {
		w.first = now
	}
	run, _ := scheduler.RunInfo(ctx)
	assert.False(a.t, now.Before(run.Due), "a run is early")
	assert.Equal(a.t, w.ended.Load()+1, w.begun.Add(1), "runs overlap")
	assert.LessOrEqual(a.t, a.active.Add(1), a.ceiling.Load(), "active runs")
	switch rand.N(4) {
	case 0, 1:
		ctx.Done() // races with Cancel to make the context
	case 2:
		assert.True(a.t, a.setOf(a.RunningTasks())[run.Task], "RunningTasks lacks a running task")
	}
	dawdle(step)
	a.active.Add(-1)
	w.ended.Add(1)
}

// settle sees the scheduler to its end. It first awaits all that is due soon,
// with no call that would wake a worker, so a lost wake-up is a hang.
func (a *arena) settle() {
	a.cutShort = a.IsShutdown()
	for i := range a.keys {
		if !a.cutShort {
			a.keys[i].await()
		}
	}
	for _, e := range slices.Backward(a.entrants.All()) {
		if !e.isFar {
			a.await(e)
		}
	}
	for _, e := range a.far {
		e.stop((*scheduler.Task).Stop)
	}
	if !a.cutShort {
		a.checkPool()
		a.SetPolicy(scheduler.Policy{}) // lets every run that is still owed happen
		assert.NoError(a.t, a.Shutdown(context.Background()))
	}
	<-a.Done()
	a.endGroup(nil)
}

func (a *arena) await(e *entrant) {
	// Where a run is certain, wait for that first, which asks nothing of the scheduler.
	if !e.kind.has(grouped) && !e.doomed.Load() && !a.cutShort {
		<-e.ran
	}
	<-e.Done()
}

// checkPool checks that every worker can still be had at once.
func (a *arena) checkPool() {
	size := a.Stats().Workers
	var arrived sync.WaitGroup
	arrived.Add(size)
	meeting := kind{"meeting", 1, 0, 0, func(a *arena, d time.Duration, fn scheduler.Func) (*scheduler.Task, error) {
		return a.Schedule(d, func(ctx context.Context) error {
			arrived.Done()
			arrived.Wait()
			return fn(ctx)
		})
	}}
	for range size {
		require.NotNil(a.t, a.enter(meeting, aboutNow()), "ended tasks still count toward the cap")
	}
	arrived.Wait()
}

// checkBooks compares what was seen with what the terminated scheduler says.
func (a *arena) checkBooks() {
	t, got := a.t, a.Stats()
	want := scheduler.Stats{Workers: got.Workers, Missed: got.Missed, Rejected: a.rejected.Load()}
	handedBack := map[*scheduler.Task]int64{}
	for _, task := range a.handedBack.All() {
		handedBack[task]++
	}
	for _, e := range a.entrants.All() {
		if err := e.check(handedBack[e.Task], a.cutShort); err != nil {
			t.Errorf("%s task, %v after %d runs: %v", e.kind.name, e.State(), e.work.runs, err)
		}
		want.Accepted++
		want.Runs += uint64(e.work.runs)
		want.Failures += uint64(e.work.failures)
		if e.State() == scheduler.Canceled {
			want.Canceled++
		}
	}
	keyRuns, keysCanceled := uint64(a.keys[0].work.runs+a.keys[1].work.runs), a.keysWithdrawn.Load()
	if a.cutShort { // the shutdown may have canceled one run of each key
		keysCanceled = min(max(got.Canceled-want.Canceled, keysCanceled), keysCanceled+uint64(len(a.keys)))
	}
	if a.cutShort && got.Rejected < want.Rejected { // a Set that moves a run past the policy fails, but rejects no task
		want.Rejected -= min(want.Rejected-got.Rejected, keysCanceled)
	}
	want.Accepted += keyRuns + keysCanceled
	want.Runs += keyRuns
	want.Canceled += keysCanceled
	assert.Equal(t, want, got)
	assert.Equal(t, want.Failures, a.reported.Load(), "failures reported")
	assert.Zero(t, a.keyed.Len())
	assert.Empty(t, a.Tasks())
	assert.Empty(t, a.PeriodicTasks())
	assert.Empty(t, a.RunningTasks())
}
