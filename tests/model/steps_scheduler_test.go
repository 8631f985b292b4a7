package model

import (
	"slices"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/internal/probe"
)

// This file holds the steps that call the scheduler's methods, but for those that make tasks.

func (r *rig) stepSetWorkers() {
	n := r.dice.IntN(5)
	if len(r.m.filter(func(t *task) bool { return t.periodic() && (t.startWithin > 0 || t.forfeited) })) > 1 {
		n = min(n, r.m.workers+1) // two new workers that each drop a slot would queue the make-up runs in either order
	}
	var err error
	r.call(r.drawCaller(), func() { err = r.s.SetWorkers(n) })
	r.note("SetWorkers(%d)", n)
	if n < 1 {
		agree(r, nil, "the error of SetWorkers", traitsOf(err), invalid)
		return
	}
	agree(r, nil, "the error of SetWorkers", traitsOf(err), 0)
	r.m.workers = n
}

func (r *rig) stepSetPolicy() {
	agree(r, nil, "Policy", r.s.Policy(), r.m.policy)
	p := r.drawPolicy()
	r.call(r.drawCaller(), func() { r.s.SetPolicy(p) })
	r.note("SetPolicy(%+v)", p)
	r.m.setPolicy(p)
}

func (r *rig) stepPurge() {
	var n int
	r.call(r.drawCaller(), func() { n = r.s.Purge() })
	r.note("Purge")
	agree(r, nil, "Purge", n, r.m.purge())
}

func (r *rig) stepLists() {
	var all, active, periodic []*scheduler.Task
	r.call(r.drawCaller(), func() { all, active, periodic = r.s.Tasks(), r.s.RunningTasks(), r.s.PeriodicTasks() })
	r.note("Tasks, RunningTasks and PeriodicTasks")
	r.compareList("Tasks", all, append(r.m.runningTasks(), r.m.waiting()...), func(_, b *task) bool { return b.state == running })
	r.compareList("RunningTasks", active, r.m.runningTasks(), func(a, b *task) bool { return a.run.started == b.run.started })
	r.compareList("PeriodicTasks", periodic, r.m.filter((*task).periodic), nil)
}

func (r *rig) stepStats() {
	r.note("Stats")
	r.compareStats(r.drawCaller())
}

func (r *rig) stepOpenShards() {
	r.note("shards open")
	r.call(nil, func() { probe.OpenShards(r.s) })
}

func (r *rig) stepShutdown() {
	oneOf(r, r.stepDrain, r.stepDrain, r.stepDrainWithin, r.stepDrainWithin, r.stepHalt)()
}

func (r *rig) stepDrain() {
	ctx, deadline := r.drawPatience()
	r.note("Shutdown, until %v", deadline)
	var err error
	r.spawn(nil, "whether Shutdown has returned", func() { err = r.s.Shutdown(ctx) },
		func() bool { return r.m.terminated() || r.m.now >= deadline },
		func() {
			want := byDeadline
			if r.m.terminated() {
				want = 0
			}
			agree(r, nil, "the error of Shutdown", traitsOf(err), want)
		})
	r.m.shutDown()
}

func (r *rig) stepDrainWithin() {
	grace := r.drawDelay()
	if grace <= 0 && slices.ContainsFunc(r.m.tasks, func(t *task) bool { return t.onShutdown == flush }) {
		grace = r.unit // or its end would race with the workers for what is flushed
	}
	deadline := later(r.m.now, grace)
	r.note("ShutdownWithin(%v)", grace)
	var err error
	r.spawn(nil, "whether ShutdownWithin has returned", func() { err = r.s.ShutdownWithin(grace) },
		func() bool { return r.m.terminated() || r.m.now >= deadline },
		func() {
			var want traits
			if r.m.lostWork {
				want = byDeadline
			}
			agree(r, nil, "the error of ShutdownWithin", traitsOf(err), want)
		})
	r.m.shutDownWithin(deadline)
}

func (r *rig) stepHalt() {
	if r.chance(40) {
		var got []*scheduler.Task
		r.call(r.drawCaller(), func() { got = r.s.ShutdownNow() })
		r.note("ShutdownNow")
		r.compareList("ShutdownNow", got, r.m.shutDownNow(), nil)
		return
	}
	r.note("Close")
	var err error
	r.spawn(nil, "whether Close has returned", func() { err = r.s.Close() }, r.m.terminated,
		func() { agree(r, nil, "the error of Close", traitsOf(err), 0) })
	r.m.close()
}
