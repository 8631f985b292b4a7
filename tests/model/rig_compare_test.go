package model

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/internal/probe"
)

// compare checks all that can be seen without disturbing the scheduler.
func (r *rig) compare() {
	r.m.dispatch()
	r.compareWaits()
	r.mu.Lock()
	arrivals := r.arrivals
	r.mu.Unlock()
	for _, c := range arrivals {
		r.compareCall(c)
	}
	r.mu.Lock()
	r.arrivals = r.arrivals[:0]
	r.mu.Unlock()
	for _, w := range r.live {
		agree(r, w, "whether a call is in progress", w.held != nil, w.state == running)
		r.compareTask(w)
	}
	r.live = slices.DeleteFunc(r.live, (*twin).finished)
	agree(r, nil, "IsShutdown", r.s.IsShutdown(), r.m.shutdown())
	agree(r, nil, "whether Done is closed", isClosed(r.s.Done()), r.m.terminated())
	if err := probe.Check(r.s); err != nil {
		r.failf("%v", err)
	}
}

func (r *rig) compareWaits() {
	r.waits = slices.DeleteFunc(r.waits, func(w *wait) bool {
		ready := w.ready()
		agree(r, nil, w.name, w.returned.Load(), ready)
		if ready {
			w.check()
		}
		return ready
	})
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// sinceStart returns the model's time for t. The zero time is 0.
func (r *rig) sinceStart(t time.Time) time.Duration {
	if t.IsZero() {
		return 0
	}
	return t.Sub(r.start)
}

// compareCall checks a call that has just begun.
func (r *rig) compareCall(c *heldCall) {
	run, _ := scheduler.RunInfo(c.ctx)
	w := r.byHandle[run.Task]
	if w == nil {
		r.failf("%q was called for an unknown task", c.label)
	}
	if w.state != running || w.held != nil {
		r.failf("task %d: %q was called at %v, but in the model it is %v", w.id, c.label, c.at, w.status())
	}
	w.held = c
	agree(r, w, "the time of its call", c.at, r.m.now)
	agree(r, w, "whether the call is the error handler's", c.failure != nil, w.failure != nil)
	if f := c.failure; f != nil {
		r.note("the handler is told of task %d", w.id)
		agree(r, w, "Failure.Run", f.Run, run)
		agree(r, w, "Failure.Err", traitsOf(f.Err), w.failure.err)
		agree(r, w, "Failure.Final", f.Final, w.failure.final)
		agree(r, w, "whether the failure shows the key", w.key != "" && strings.Contains(f.Err.Error(), w.key[1:]), false)
	} else {
		r.note("task %d starts", w.id)
		agree(r, w, "its function", c.label, w.label)
		decorators, _ := c.ctx.Value(hookKey{}).(int)
		agree(r, w, "the number of decorators, called in order,", decorators, r.hooks)
	}
	if c.failure == nil || w.called || !w.periodic() { // otherwise its trigger failed to name a slot
		agree(r, w, "Run.Scheduled", run.Scheduled.Sub(r.start), w.run.scheduled)
		if !w.run.missed.allows(uint64(run.Missed)) {
			r.failf("task %d: Run.Missed is %d, and in the model %+v", w.id, run.Missed, w.run.missed)
		}
	}
	agree(r, w, "Run.Due", run.Due.Sub(r.start), w.run.due)
	agree(r, w, "Run.Started", run.Started.Sub(r.start), w.run.started)
	agree(r, w, "Run.Attempt", run.Attempt, w.run.attempt)
	agree(r, w, "its context's value", c.ctx.Value(valueKey{}), w.value)
}

func (r *rig) compareTask(w *twin) {
	agree(r, w, "State", w.handle.State(), w.status())
	agree(r, w, "Delay", w.handle.Delay(), r.m.delay(w.task))
	agree(r, w, "Err", traitsOf(w.handle.Err()), w.err)
	if w.done != nil {
		agree(r, w, "whether Done is closed", isClosed(w.done), w.finished())
	}
	if w.held != nil {
		cause := r.m.contextCause(w.task)
		agree(r, w, "its context's error", traitsOf(w.held.ctx.Err()), cause&(byDeadline|isContextCanceled))
		agree(r, w, "its context's cause", traitsOf(context.Cause(w.held.ctx)), cause)
	}
	r.compareInfo(w)
}

func (r *rig) compareInfo(w *twin) {
	got := w.handle.Info()
	agree(r, w, "Info", info{
		state: got.State, next: r.sinceStart(got.Next), started: r.sinceStart(got.Started), attempt: got.Attempt,
		past: history{
			runs: got.Runs, failures: got.Failures, err: traitsOf(got.LastErr),
			started: r.sinceStart(got.LastStarted), took: got.LastDuration, succeeded: r.sinceStart(got.LastSuccess),
		},
	}, r.m.info(w.task))
	switch {
	case w.name != "":
		agree(r, w, "Info.Name", got.Name, w.name)
	case got.Name == "" && (w.finished() || r.hooks > 0 && !w.periodic()):
	case !strings.Contains(got.Name, "model."):
		r.failf("task %d: Info.Name is %q, which is not its function's", w.id, got.Name)
	}
}

// inspect also asks what never changes, and what makes the scheduler do something for the task.
func (r *rig) inspect(w *twin) {
	w.done = w.handle.Done()
	r.compareTask(w)
	agree(r, w, "Name", w.handle.Name(), w.name)
	agree(r, w, "IsPeriodic", w.handle.IsPeriodic(), w.periodic())
	agree(r, w, "Value", w.handle.Value(valueKey{}), w.value)
	var key any
	if w.key != "" {
		key = w.key[1:]
	}
	agree(r, w, "Key", w.handle.Key(), key)
	if w.held != nil {
		deadline := forever
		if at, ok := w.held.ctx.Deadline(); ok {
			deadline = at.Sub(r.start)
		}
		agree(r, w, "its context's deadline", deadline, w.deadline())
		agree(r, w, "whether its context is done", isClosed(w.held.ctx.Done()), r.m.contextCause(w.task) != 0)
	}
}

func (r *rig) compareResult(w *twin, value int, err error) {
	agree(r, w, "the error of Get", traitsOf(err), w.err)
	if w.state == succeeded {
		agree(r, w, "its value", value, w.result)
	} else {
		agree(r, w, "its value", value, 0)
	}
}

// compareStats is no part of compare, because Stats may turn the wheels and call
// a worker, which would make up for a wake-up that was lost.
func (r *rig) compareStats(from *twin) {
	var got scheduler.Stats
	r.call(from, func() { got = r.s.Stats() })
	want := r.m.snapshot()
	if want.Missed = r.m.missed.least; r.m.missed.allows(got.Missed) {
		want.Missed = got.Missed
	}
	if inPool := r.m.workers - r.m.freeWorkers(); inPool <= got.Running && got.Running <= want.Running {
		want.Running = got.Running // a run on a lent worker may go uncounted
	}
	agree(r, nil, "Stats", got, want)
}

// compareList compares two lists of tasks. Neighbors for which tied holds may come in either order.
func (r *rig) compareList(what string, handles []*scheduler.Task, tasks []*task, tied func(a, b *task) bool) {
	var got, want []int
	for _, handle := range handles {
		w := r.byHandle[handle]
		if w == nil {
			r.failf("%s lists an unknown task", what)
		}
		got = append(got, w.id)
	}
	for _, t := range tasks {
		want = append(want, t.id)
	}
	for from, to := 0, 1; tied != nil && len(got) == len(want) && to <= len(want); to++ {
		if to == len(want) || !tied(tasks[from], tasks[to]) {
			slices.Sort(got[from:to])
			slices.Sort(want[from:to])
			from = to
		}
	}
	if !slices.Equal(got, want) {
		r.failf("%s lists %v, and the model %v", what, got, want)
	}
}
