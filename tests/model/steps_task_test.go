package model

import "github.com/scheduler/scheduler"

// This file holds the steps that let time pass, and those that call a task's methods.

func (r *rig) stepPass() {
	d := r.drawDelay()
	if next := r.m.nextEvent(); next != forever && r.chance(30) {
		d = next - r.m.now
	}
	if d > horizon-r.m.now {
		d = min(r.unit, horizon-r.m.now)
	}
	r.note("up to %v passes", max(d, 0))
	r.pass(max(d, 0), oneOf(r, 0, 3, 6, 6+len(r.live)))
}

func (r *rig) stepRelease() {
	if w := r.drawCaller(); w != nil {
		r.release(w, r.drawOutcome(w))
	}
}

// control calls a method of w, at times from w's own run, and does the same on the model.
func control[T comparable](r *rig, w *twin, name string, arg any, method func(*scheduler.Task) T, expect func(*task) T) {
	if w == nil {
		return
	}
	from := r.drawCaller()
	if w.takesOrders() && r.chance(50) {
		from = w
	}
	var got T
	r.call(from, func() { got = method(w.handle) })
	r.note("task %d: %s(%+v) is %v", w.id, name, arg, got)
	agree(r, w, name, got, expect(w.task))
}

func (r *rig) stepStop() {
	if r.chance(50) {
		control(r, r.drawTwin(), "Stop", "", (*scheduler.Task).Stop, func(t *task) bool { return r.m.stop(t, byStop) })
	} else {
		control(r, r.drawTwin(), "Cancel", "", (*scheduler.Task).Cancel, func(t *task) bool { return r.m.cancel(t, byStop) })
	}
}

// movable returns w, or nil if a run has invoked it. At any later time, that
// run's worker and a free one would race for it.
func movable(w *twin) *twin {
	if w == nil || w.host != nil {
		return nil
	}
	return w
}

func (r *rig) stepReset() {
	d := r.drawDelay()
	control(r, movable(r.drawTwin()), "Reset", d,
		func(t *scheduler.Task) bool { return t.Reset(d) },
		func(t *task) bool { return r.m.reset(t, d) })
}

func (r *rig) stepPauseOrResume() {
	w := movable(r.drawTwinThat(50, func(w *twin) bool { return w.paused || w.retrying() }))
	if w != nil && w.paused == r.chance(90) {
		control(r, w, "Resume", "", (*scheduler.Task).Resume, r.m.resume)
	} else {
		control(r, w, "Pause", "", (*scheduler.Task).Pause, r.m.pause)
	}
}

func (r *rig) stepChangeCadence() {
	w := r.drawTwinThat(90, (*twin).periodic)
	if w != nil && (w.kind == triggered) == r.chance(95) {
		trigger, g := r.drawTrigger()
		control(r, w, "SetTrigger", g,
			func(t *scheduler.Task) traits { return traitsOf(t.SetTrigger(trigger)) &^ (isPanic | isBoom) },
			func(t *task) traits { return r.m.setTrigger(t, g) })
		return
	}
	period := r.drawDelay()
	control(r, w, "SetPeriod", period,
		func(t *scheduler.Task) traits { return traitsOf(t.SetPeriod(period)) },
		func(t *task) traits { return r.m.setPeriod(t, period) })
}

func (r *rig) stepWait() {
	w := r.drawTwin()
	if w == nil {
		return
	}
	ctx, deadline := r.drawPatience()
	r.note("task %d: Wait or Get, until %v", w.id, deadline)
	future := w.future
	var value int
	var err error
	r.spawn(nil, "whether Wait or Get has returned", func() {
		if future != nil {
			value, err = future.Get(ctx)
		} else {
			err = w.handle.Wait(ctx)
		}
	}, func() bool { return w.finished() || r.m.now >= deadline }, func() {
		switch {
		case !w.finished(), r.m.now > deadline, r.m.now == deadline && traitsOf(err) == byDeadline: // a tie with a grace may go either way
			agree(r, w, "the error of Wait or Get", traitsOf(err), byDeadline)
			agree(r, w, "its value", value, 0)
		case future != nil:
			r.compareResult(w, value, err)
		default:
			agree(r, w, "the error of Wait", traitsOf(err), w.err)
		}
	})
	r.inspect(w)
}

func (r *rig) stepEndGroup() {
	g := oneOf(r, r.groups...)
	r.call(r.drawCaller(), func() { g.cancel(errGroup) })
	r.note("group %p ends", &g.group)
	r.m.endGroup(&g.group)
}
