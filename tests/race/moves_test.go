package race

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/scheduler/scheduler"
)

// A move is a call that the goroutine numbered actor makes again and again.
type move struct {
	name string
	make func(a *arena, actor int)
}

// after returns m as a move that passes its first n turns. It serves one actor.
func (m move) after(n int) move {
	return move{m.name, func(a *arena, actor int) {
		if n--; n < 0 {
			m.make(a, actor)
		} else {
			time.Sleep(time.Millisecond)
		}
	}}
}

var (
	resize    = move{"SetWorkers", func(a *arena, _ int) { a.setWorkers(1 + rand.N(4)) }}
	snapshots = move{"Stats", func(a *arena, _ int) { a.checkSnapshots() }}
)

var moves = []move{
	{"Schedule", func(a *arena, _ int) { a.enterLate() }},
	{"Stop", func(a *arena, _ int) { a.pick().stop((*scheduler.Task).Stop) }},
	{"Cancel", func(a *arena, _ int) { a.pick().stop((*scheduler.Task).Cancel) }},
	{"Reset", func(a *arena, _ int) { a.pick().reset(rand.N(span)) }},
	{"Pause", func(a *arena, _ int) {
		if e := a.pick(); e.Pause() {
			dawdle(step)
			e.Resume()
		}
	}},
	{"SetPeriod and SetTrigger", func(a *arena, _ int) { a.changeCadence(a.pick()) }},
	{"Keyed", func(a *arena, actor int) { a.setKey(actor, aboutNow()) }},
	{"Keyed.Keys and Delay", func(a *arena, _ int) { a.checkKeys() }},
	{"Info", func(a *arena, _ int) { a.checkInfo(a.pick()) }},
	{"Tasks", func(a *arena, _ int) { a.checkListings() }},
	{"SetPolicy", func(a *arena, _ int) { a.SetPolicy(anyPolicy()) }},
	{"Purge", func(a *arena, _ int) { a.Purge() }},
	resize,
	snapshots,
}

// endings are the moves that cannot be undone.
var endings = []move{
	{"CancelWith", func(a *arena, _ int) { a.endGroup(errGroupEnded) }},
	{"Shutdown", func(a *arena, _ int) {
		ctx, cancel := context.WithTimeout(context.Background(), step)
		defer cancel()
		if err := a.Shutdown(ctx); err != nil {
			assert.ErrorIs(a.t, err, context.DeadlineExceeded)
		}
	}},
	{"ShutdownWithin", func(a *arena, _ int) {
		if err := a.ShutdownWithin(rand.N(span)); err != nil {
			assert.ErrorIs(a.t, err, context.DeadlineExceeded)
		}
	}},
	{"ShutdownNow", func(a *arena, _ int) {
		for _, task := range a.ShutdownNow() {
			assert.Equal(a.t, scheduler.Canceled, task.State())
			a.handedBack.Add(task)
		}
	}},
	{"Close", func(a *arena, _ int) {
		assert.NoError(a.t, a.Close())
		assert.Zero(a.t, a.active.Load(), "runs after Close")
	}},
}

func anyPolicy() scheduler.Policy {
	return scheduler.Policy{
		KeepCanceled: rand.N(3) == 0, CancelDelayedOnShutdown: coinFlip(), ContinuePeriodicAfterShutdown: coinFlip(),
	}
}

// aboutNow returns a delay that is short, or has already passed.
func aboutNow() time.Duration { return rand.N(2*step) - step }

// enterLate schedules a task that is due soon, or a timeout that it then stops.
func (a *arena) enterLate() {
	if coinFlip() {
		a.enter(anyKind(), aboutNow())
	} else if e := a.enter(anyFarKind(), time.Hour); e != nil {
		e.stop((*scheduler.Task).Stop)
	}
}

func (a *arena) pick() *entrant {
	if len(a.far) > 0 && rand.N(3) > 0 {
		return a.far[rand.N(len(a.far))]
	}
	return a.near[rand.N(len(a.near))]
}

func (a *arena) setWorkers(n int) {
	for old := a.ceiling.Load(); old < int64(n); old = a.ceiling.Load() {
		a.ceiling.CompareAndSwap(old, int64(n))
	}
	assert.NoError(a.t, a.SetWorkers(n))
}

// changeCadence gives e another period or trigger, which only the right kind of live task accepts.
func (a *arena) changeCadence(e *entrant) {
	period, wasOver := step/2+rand.N(step), isFinal(e.State())
	var err error
	if e.kind.has(trigger) {
		e.mayRunFrom(time.Now().Round(0))
		err = e.SetTrigger(scheduler.Every(period))
	} else {
		err = e.SetPeriod(period)
	}
	switch {
	case wasOver || !e.IsPeriodic():
		assert.ErrorIs(a.t, err, scheduler.ErrInvalid)
	case err != nil:
		assert.ErrorIs(a.t, err, scheduler.ErrInvalid)
		assert.True(a.t, isFinal(e.State()) || e.doomed.Load() || a.IsShutdown() || a.group.Err() != nil,
			"a live task refused a change: %v", err)
	}
}

// checkInfo checks that a snapshot agrees with itself, and with the runs that e has seen.
func (a *arena) checkInfo(e *entrant) {
	info := e.Info()
	running, finished := info.State == scheduler.Running, isFinal(info.State)
	assert.Equal(a.t, running, !info.Started.IsZero(), "Started, in %+v", info)
	assert.Equal(a.t, finished, info.Attempt == 0, "Attempt, in %+v", info)
	assert.LessOrEqual(a.t, info.Failures, info.Runs)
	assert.LessOrEqual(a.t, int64(info.Runs), e.work.ended.Load())
	assert.Equal(a.t, info.Runs > 0, !info.LastStarted.IsZero(), "LastStarted, in %+v", info)
	if info.LastErr == nil {
		assert.True(a.t, info.LastSuccess.Equal(info.LastStarted.Add(info.LastDuration)), "LastSuccess, in %+v", info)
	} else {
		assert.False(a.t, info.LastSuccess.After(info.LastStarted), "LastSuccess, in %+v", info)
	}
	if finished && e.IsPeriodic() {
		assert.Equal(a.t, e.work.runs, info.Runs)
		assert.Equal(a.t, e.work.failures, info.Failures)
	}
}

// checkListings checks that each list has, once, each of its tasks that outlives the call.
func (a *arena) checkListings() {
	before := a.entrants.All()
	all, periodic := a.setOf(a.Tasks()), a.setOf(a.PeriodicTasks())
	for _, e := range before {
		if !all[e.Task] || e.IsPeriodic() && !periodic[e.Task] {
			assert.True(a.t, isFinal(e.State()), "a list lacks a %s task", e.kind.name)
		}
	}
	for task := range periodic {
		assert.True(a.t, task.IsPeriodic())
	}
	assert.LessOrEqual(a.t, int64(len(a.setOf(a.RunningTasks()))), a.ceiling.Load())
}

func (a *arena) setOf(tasks []*scheduler.Task) map[*scheduler.Task]bool {
	set := make(map[*scheduler.Task]bool, len(tasks))
	for _, task := range tasks {
		assert.False(a.t, set[task], "a task is listed twice")
		set[task] = true
	}
	return set
}

func (a *arena) checkSnapshots() {
	old, s := a.Stats(), a.Stats()
	assert.True(a.t, s.Accepted >= old.Accepted && s.Canceled >= old.Canceled && s.Runs >= old.Runs &&
		s.Canceled <= s.Accepted && s.Failures <= s.Runs && s.Pending >= 0 && s.Lag >= 0 &&
		s.Running >= 0 && int64(s.Running) <= a.ceiling.Load(), "%+v, then %+v", old, s)
}
