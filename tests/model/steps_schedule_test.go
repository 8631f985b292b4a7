package model

import (
	"cmp"
	"context"
	"strconv"
	"time"

	"github.com/scheduler/scheduler"
)

// This file holds the steps that schedule a task.

// A hook is what the first hook is to do with the next task, and what came of it.
type hook struct {
	action string
	delay  time.Duration // for Reset and SetPeriod

	calls  int // of all hooks
	task   *scheduler.Task
	state  scheduler.State
	answer bool
}

type hookKey struct{}

func (r *rig) decorator(i int) scheduler.DecorateTask {
	return func(t *scheduler.Task, next scheduler.Func) scheduler.Func {
		h := &r.hook
		if h.calls++; i == 0 {
			h.task, h.state = t, t.State()
			switch h.action {
			case "Stop":
				h.answer = t.Stop()
			case "Reset":
				h.answer = t.Reset(h.delay)
			case "Pause":
				h.answer = t.Pause()
			case "SetPeriod":
				h.answer = t.SetPeriod(h.delay) == nil
			case "return nil":
				return nil
			}
		}
		return func(ctx context.Context) error {
			if outer, _ := ctx.Value(hookKey{}).(int); outer == i {
				ctx = context.WithValue(ctx, hookKey{}, i+1)
			}
			return next(ctx)
		}
	}
}

func (r *rig) drawHook() {
	r.hook = hook{}
	if r.hooks > 0 && r.chance(20) {
		r.hook.action, r.hook.delay = oneOf(r, "Stop", "Reset", "Pause", "SetPeriod", "return nil"), r.drawDelay()
	}
}

// follow does on the model what a scheduling call with valid arguments has just
// done, and compares the call's error. handle is the task, if the call gave one.
func (r *rig) follow(t *task, label string, handle *scheduler.Task, err error) *twin {
	h := &r.hook
	w := r.pair(t, label, cmp.Or(handle, h.task))
	if r.m.aim(t); t.latest != 0 {
		t.hasten(t.latest)
	}
	r.note("that is task %d: slot %v, due %v, %+v, %+v", t.id, t.slot, t.due, t.grid, t.options)
	agree(r, w, "the number of hooks called", h.calls, r.hooks)
	if r.hooks > 0 {
		agree(r, w, "the task that the hook saw", h.task, w.handle)
		agree(r, w, "the state that the hook saw", h.state, pending)
	}
	if h.action != "" {
		r.note("its hook: %s (%v)", h.action, h.delay)
	}
	switch h.action {
	case "Stop":
		agree(r, w, "Stop in a hook", h.answer, r.m.stop(t, byStop))
	case "Reset":
		agree(r, w, "Reset in a hook", h.answer, r.m.reset(t, h.delay))
	case "Pause":
		agree(r, w, "Pause in a hook", h.answer, r.m.pause(t))
	case "SetPeriod":
		agree(r, w, "whether SetPeriod works in a hook", h.answer, r.m.setPeriod(t, h.delay) == 0)
	case "return nil":
		r.m.stop(t, byStop)
		agree(r, w, "the error of scheduling", traitsOf(err), invalid)
		return w
	}
	agree(r, w, "the error of scheduling", traitsOf(err), r.m.admit(t))
	return w
}

// A scheduling makes a scheduling call, with the function that has this label.
type scheduling func(label string, opts []scheduler.TaskOption) (*scheduler.Task, error)

// schedule makes a scheduling call for t with random options. It returns nil if
// they, or the call's other arguments, are invalid.
func (r *rig) schedule(name string, t *task, valid bool, call scheduling) *twin {
	c := r.drawOptions(t.kind)
	t.options = c.options
	r.drawHook()
	label := strconv.Itoa(len(r.twins))
	var handle *scheduler.Task
	var err error
	r.call(r.drawCaller(), func() { handle, err = call(label, c.list) })
	r.note("%s", name)
	agree(r, nil, "whether the call gave a task", handle != nil, err == nil)
	if !valid || c.invalid {
		agree(r, nil, "the error of an invalid call", traitsOf(err)&^(isPanic|isBoom), invalid)
		agree(r, nil, "the number of hooks called", r.hook.calls, 0)
		return nil
	}
	return r.follow(t, label, handle, err)
}

func (r *rig) scheduleAfter(d time.Duration) {
	r.schedule("Schedule or Submit", &task{slot: later(r.m.now, d)}, true,
		func(label string, opts []scheduler.TaskOption) (*scheduler.Task, error) {
			if d == 0 {
				return r.s.Submit(r.function(label), opts...)
			}
			return r.s.Schedule(d, r.function(label), opts...)
		})
}

func (r *rig) stepOneShot() {
	d := r.drawDelay()
	if r.chance(70) {
		r.scheduleAfter(d)
		return
	}
	var future *scheduler.Future[int]
	w := r.schedule("Call", &task{slot: later(r.m.now, d)}, true,
		func(label string, opts []scheduler.TaskOption) (_ *scheduler.Task, err error) {
			if future, err = scheduler.Call(r.s, d, r.valued(label), opts...); future == nil {
				return nil, err
			}
			return future.Task, err
		})
	if w != nil {
		w.future = future
	}
}

// stepCrowd now and then schedules enough to fill a small heap, a page of a wheel or one turn of a walk.
func (r *rig) stepCrowd() {
	n := 4
	if r.chance(3) {
		n = oneOf(r, 32, 32, 64, 128) + 2
	}
	delays := []time.Duration{r.drawDelay(), r.drawDelay()}
	for range n {
		r.scheduleAfter(oneOf(r, delays...))
		r.m.dispatch()
	}
}

func (r *rig) stepPeriodic() {
	d, period := r.drawDelay(), r.drawPeriod()
	if r.chance(2) {
		period = oneOf[time.Duration](r, 0, -1)
	}
	t := &task{kind: fixedRate, slot: later(r.m.now, d), grid: grid{period: period, last: forever}}
	name, method := "ScheduleAtFixedRate", r.s.ScheduleAtFixedRate
	if r.chance(30) {
		t.kind, name, method = fixedDelay, "ScheduleWithFixedDelay", r.s.ScheduleWithFixedDelay
	}
	r.schedule(name, t, period > 0, func(label string, opts []scheduler.TaskOption) (*scheduler.Task, error) {
		return method(d, period, r.function(label), opts...)
	})
}

func (r *rig) stepScheduleAt() {
	earliest := -horizon
	if r.uses[usesJitter] {
		earliest = 1 - r.m.now // the jitter of an earlier time counts from New
	}
	at := time.Now().Add(max(r.drawDelay(), earliest))
	r.schedule("ScheduleAt", &task{slot: at.Sub(r.start), wall: true}, true,
		func(label string, opts []scheduler.TaskOption) (*scheduler.Task, error) {
			return r.s.ScheduleAt(at, r.function(label), opts...)
		})
}

func (r *rig) stepScheduleOn() {
	trigger, g := r.drawTrigger()
	t := &task{kind: triggered, grid: g, slot: g.slotAfter(r.m.now), wall: true}
	r.schedule("ScheduleOn", t, t.slot <= g.last, func(label string, opts []scheduler.TaskOption) (*scheduler.Task, error) {
		return r.s.ScheduleOn(trigger, r.function(label), opts...)
	})
}
