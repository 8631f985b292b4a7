package scheduler

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"time"
)

// This file holds the steps of a random program that make tasks.

// A modelHook is what the first hook is to do with the next task, and what came of it.
type modelHook struct {
	action string
	delay  time.Duration // for Reset

	calls  int // of all hooks
	task   *Task
	due    time.Duration
	state  State
	answer bool
}

func (r *modelRig) decorator(i int) DecorateTask {
	return func(t *Task, next Func) Func {
		h := &r.hook
		if h.calls++; i == 0 {
			h.task, h.due, h.state = t, time.Duration(t.due), t.State()
			switch h.action {
			case "Stop":
				h.answer = t.Stop()
			case "Reset":
				h.answer = t.Reset(h.delay)
			case "Pause":
				h.answer = t.Pause()
			case "return nil":
				return nil
			}
		}
		return func(ctx context.Context) error {
			if outer, _ := ctx.Value(modelHookKey{}).(int); outer == i {
				ctx = context.WithValue(ctx, modelHookKey{}, i+1)
			}
			return next(ctx)
		}
	}
}

func (r *modelRig) drawHook() {
	r.hook = modelHook{}
	if r.hooks > 0 && r.chance(25) {
		r.hook.action, r.hook.delay = oneOfThese(r, "Stop", "Reset", "Pause", "return nil"), r.drawDelay()
	}
}

// follow does on the model what a scheduling call with valid arguments has just
// done, and compares the call's error. handle is the task, if the call gave one.
func (r *modelRig) follow(t *modelTask, label string, handle *Task, err error) *modelTwin {
	h := &r.hook
	w := r.pair(t, label, cmp.Or(handle, h.task))
	r.note("that is task %d: slot %v, period %v, %+v", t.id, t.slot, t.period, t.modelOptions)
	r.m.aim(t)
	agree(r, t.id, "the number of hooks called", h.calls, r.hooks)
	if r.hooks > 0 {
		agree(r, t.id, "the task that the hook saw", h.task, w.handle)
		agree(r, t.id, "the state that the hook saw", h.state, Pending)
	}
	if h.action != "" {
		r.note("its hook: %s (%v)", h.action, h.delay)
	}
	switch h.action {
	case "Stop":
		agree(r, t.id, "Stop in a hook", h.answer, r.m.stop(t, byStop))
	case "Reset":
		agree(r, t.id, "Reset in a hook", h.answer, r.m.reset(t, h.delay, false))
	case "Pause":
		agree(r, t.id, "Pause in a hook", h.answer, r.m.pause(t))
	case "return nil":
		r.m.stop(t, byStop)
		agree(r, t.id, "the error of scheduling", traitsOf(err), traitError|traitInvalid)
		return w
	}
	agree(r, t.id, "the error of scheduling", traitsOf(err), r.m.admit(t))
	return w
}

// schedule makes a scheduling call for t with random options. It returns nil if
// they, or the call's other arguments, are invalid.
func (r *modelRig) schedule(name string, t *modelTask, valid bool, call func(string, []TaskOption) (*Task, error)) *modelTwin {
	c := r.drawOptions(t.kind)
	if c.onShutdown == flush && c.onMissed == Coalesce && c.jitter > 0 {
		c.jitter, c.list = 0, append(c.list, Jitter(0)) // the slot would rest on a jitter that the flush hides
	}
	t.modelOptions, t.last = c.modelOptions, cmp.Or(t.last, forever)
	r.drawHook()
	label := strconv.Itoa(len(r.twins))
	var handle *Task
	var err error
	r.call(r.drawCaller(), func() { handle, err = call(label, c.list) })
	r.note("%s", name)
	agree(r, -1, "whether the call gave a task", handle != nil, err == nil)
	if !valid || c.invalid {
		agree(r, -1, "the error of an invalid call", traitsOf(err)&^(traitPanic|traitBoom), traitError|traitInvalid)
		agree(r, -1, "the number of hooks called", r.hook.calls, 0)
		return nil
	}
	return r.follow(t, label, handle, err)
}

func (r *modelRig) stepOneShot() {
	d := r.drawDelay()
	t := &modelTask{slot: modelLater(r.m.now, d)}
	if r.chance(70) {
		r.schedule("Schedule or Submit", t, true, func(label string, opts []TaskOption) (*Task, error) {
			if d == 0 {
				return r.s.Submit(r.function(label), opts...)
			}
			return r.s.Schedule(d, r.function(label), opts...)
		})
		return
	}
	var future *Future[int]
	w := r.schedule("Call", t, true, func(label string, opts []TaskOption) (_ *Task, err error) {
		if future, err = Call(r.s, d, r.valued(label), opts...); future == nil {
			return nil, err
		}
		return future.Task, err
	})
	if w != nil {
		w.future = future
	}
}

func (r *modelRig) valued(label string) func(context.Context) (int, error) {
	return func(ctx context.Context) (int, error) { return r.hold(ctx, label, nil) }
}

// stepCrowd now and then schedules enough to fill the heap, a page or a slice.
func (r *modelRig) stepCrowd() {
	n := 4
	if r.chance(3) {
		n = oneOfThese(r, smallHeap, smallHeap, pageLen, sliceLen) + 2
	}
	delays := []time.Duration{r.drawDelay(), r.drawDelay()}
	for range n {
		d := oneOfThese(r, delays...)
		r.schedule("Schedule", &modelTask{slot: modelLater(r.m.now, d)}, true, func(label string, opts []TaskOption) (*Task, error) {
			return r.s.Schedule(d, r.function(label), opts...)
		})
		r.m.dispatch()
	}
}

func (r *modelRig) stepPeriodic() {
	d, period := r.drawDelay(), r.drawPeriod()
	if r.chance(2) {
		period = oneOfThese[time.Duration](r, 0, -1)
	}
	t := &modelTask{kind: fixedRate, slot: modelLater(r.m.now, d), period: period}
	name, method := "ScheduleAtFixedRate", r.s.ScheduleAtFixedRate
	if r.chance(30) {
		t.kind, name, method = fixedDelay, "ScheduleWithFixedDelay", r.s.ScheduleWithFixedDelay
	}
	r.schedule(name, t, period > 0, func(label string, opts []TaskOption) (*Task, error) {
		return method(d, period, r.function(label), opts...)
	})
}

func (r *modelRig) stepScheduleAt() {
	earliest := -modelHorizon
	if r.uses[usesJitter] {
		earliest = 1 - r.m.now // the jitter of an earlier time counts from New
	}
	at := time.Now().Add(max(r.drawDelay(), earliest))
	w := r.schedule("ScheduleAt", &modelTask{slot: at.Sub(r.start)}, true, func(label string, opts []TaskOption) (*Task, error) {
		return r.s.ScheduleAt(at, r.function(label), opts...)
	})
	if w != nil {
		w.wall = true
	}
}

func (r *modelRig) stepScheduleOn() {
	t := &modelTask{kind: triggered, period: r.drawPeriod(), epoch: time.Duration(r.start.UnixNano()), last: forever}
	trigger := Every(t.period)
	t.slot = t.slotAfter(r.m.now)
	switch {
	case t.period < modelHorizon/8 && r.chance(50):
		t.last = t.slot + t.period*time.Duration(r.dice.IntN(8)-1)
		t.fault = oneOfThese(r, 0, 0, traitError, traitError|traitBoom|traitPanic)
		trigger = finiteTrigger{trigger, r.start.Add(t.last), t.fault}
	case r.chance(40):
		trigger = struct{ Trigger }{trigger} // which the scheduler has to search
	}
	name := "ScheduleOn, until " + t.last.String() + ", then " + t.fault.String()
	w := r.schedule(name, t, t.slot <= t.last, func(label string, opts []TaskOption) (*Task, error) {
		return r.s.ScheduleOn(trigger, r.function(label), opts...)
	})
	if w != nil {
		w.wall = true
	}
}

// A modelKeyed is a Keyed. In the model, its keys have its one-letter name in front.
type modelKeyed struct {
	*Keyed[string]
	name    string
	options modelChoice
}

func (r *modelRig) newKeyed(name string) *modelKeyed {
	c := r.drawValidOptions(oneShot)
	k := must(NewKeyed(r.s, func(ctx context.Context, key string) error { return r.function(name + key)(ctx) }, c.list...))
	return &modelKeyed{k, name, c}
}

func (r *modelRig) drawKey() (*modelKeyed, string) {
	return r.keyed[oneOfThese(r, 0, 0, 0, 1)], oneOfThese(r, "<x>", "<x>", "<y>")
}

func (r *modelRig) stepSetKey() {
	k, key := r.drawKey()
	d, earlier := r.drawDelay(), r.chance(35)
	set := k.Set
	if earlier {
		set = k.SetEarlier
	}
	r.drawHook()
	var err error
	r.call(r.drawCaller(), func() { err = set(key, d) })
	r.note("key %s: Set(%v), if earlier: %t", k.name+key, d, earlier)
	if r.m.setPending(k.name+key, d, earlier) {
		agree(r, -1, "the error of Set", traitsOf(err), 0)
		agree(r, -1, "the number of hooks called", r.hook.calls, 0)
	} else {
		handle := k.latest[key]
		if r.byHandle[handle] != nil {
			handle = nil
		}
		t := &modelTask{modelOptions: k.options.modelOptions, key: k.name + key, slot: modelLater(r.m.now, d), last: forever}
		r.follow(t, t.key, handle, err)
	}
	r.compareLen(k)
}

func (r *modelRig) stepResetOrStopKey() {
	k, key := r.drawKey()
	var got bool
	if d := r.drawDelay(); r.chance(50) {
		r.call(r.drawCaller(), func() { got = k.Reset(key, d) })
		r.note("key %s: Reset(%v)", k.name+key, d)
		agree(r, -1, "Keyed.Reset", got, r.m.resetKey(k.name+key, d))
	} else {
		r.call(r.drawCaller(), func() { got = k.Stop(key) })
		r.note("key %s: Stop", k.name+key)
		agree(r, -1, "Keyed.Stop", got, r.m.stopKey(k.name+key))
	}
	r.compareLen(k)
}

func (r *modelRig) compareLen(k *modelKeyed) {
	keys := 0
	for _, t := range r.m.tasks {
		if t.key != "" && t.key[:1] == k.name && t == r.m.newest(t.key) {
			keys++
		}
	}
	agree(r, -1, "Keyed.Len", k.Len(), keys)
}

// stepInvoke calls InvokeAll or InvokeAny. Their canceling races with workers
// that are free, so it picks cases in which no such worker has a choice.
func (r *modelRig) stepInvoke() {
	n, defaults := 1+r.dice.IntN(3), r.defaults.modelOptions
	switch {
	case defaults.group != nil || defaults.jitter > 0:
		return
	case r.m.shutdown || r.m.room() == 0:
		r.note("InvokeAll, to be refused")
		r.hook, defaults.value = modelHook{}, nil
		futures, err := InvokeAll(context.Background(), r.s, r.valued("refused"), r.valued("refused"))
		agree(r, -1, "the number of futures", len(futures), 0)
		r.follow(&modelTask{modelOptions: defaults, slot: r.m.now}, "refused", nil, err)
		return
	case r.m.room() < n:
		return
	}
	first := r.m.count(Running)+n <= r.m.workers && defaults.backoff.attempts == 0 && r.chance(70)
	defaults.value = -1
	g := oneOfThese(r, r.groups...)
	ctx := context.WithValue(context.Background(), modelValueKey{}, defaults.value)
	if !g.ended && r.chance(50) {
		ctx = context.WithValue(g.ctx, modelValueKey{}, defaults.value)
	} else {
		g = new(modelGroupTwin)
	}
	inv := &modelInvocation{first: first, group: &g.modelGroup}
	var fns []func(context.Context) (int, error)
	for i := range n {
		fns = append(fns, r.valued(strconv.Itoa(len(r.twins)+i)))
	}
	r.note("InvokeAll, or InvokeAny if %t, of %d from task %d, in group %p", first, n, len(r.twins), inv.group)
	r.hook = modelHook{}
	r.spawn("whether InvokeAll or InvokeAny has returned", func() {
		if first {
			inv.value, inv.err = InvokeAny(ctx, r.s, fns...)
		} else {
			inv.futures, inv.err = InvokeAll(ctx, r.s, fns...)
		}
	}, func() bool { return inv.over(&r.m) }, func() { r.compareInvocation(inv) })

	handles := slices.SortedFunc(r.s.heldTasks, func(a, b *Task) int { return cmp.Compare(a.seq, b.seq) })
	handles = slices.DeleteFunc(handles, func(t *Task) bool { return r.byHandle[t] != nil })
	agree(r, -1, "the number of new tasks", len(handles), n)
	for _, handle := range handles {
		t := &modelTask{modelOptions: defaults, slot: r.m.now, due: r.m.now, last: forever}
		inv.twins = append(inv.twins, r.pair(t, strconv.Itoa(len(r.twins)), handle))
		r.m.admit(t)
	}
}

// A modelInvocation is a call of InvokeAll, or of InvokeAny if first.
type modelInvocation struct {
	first   bool
	group   *modelGroup // its context
	twins   []*modelTwin
	winner  *modelTwin
	gaveUp  bool
	futures []*Future[int]
	value   int
	err     error
}

// over does the call's canceling on the model, and reports whether it returns.
func (inv *modelInvocation) over(m *model) bool {
	if inv.winner == nil && !inv.gaveUp {
		if i := slices.IndexFunc(inv.twins, func(w *modelTwin) bool { return w.state == Succeeded }); i >= 0 && inv.first {
			inv.winner = inv.twins[i]
		}
		if inv.gaveUp = inv.group.ended; inv.gaveUp || inv.winner != nil {
			for _, w := range inv.twins {
				m.cancel(w.modelTask, byStop)
			}
			m.dispatch()
		}
	}
	return !slices.ContainsFunc(inv.twins, func(w *modelTwin) bool { return !w.finished() })
}

func (r *modelRig) compareInvocation(inv *modelInvocation) {
	var value int
	var err errTraits
	switch {
	case inv.gaveUp:
		err = traitError | traitContextCanceled
	case inv.winner != nil:
		value = inv.winner.result
	case inv.first:
		for _, w := range inv.twins {
			err |= w.err
		}
	}
	agree(r, -1, "the error of InvokeAll or InvokeAny", traitsOf(inv.err), err)
	agree(r, -1, "the value of InvokeAny", inv.value, value)
	if !inv.first {
		agree(r, -1, "the number of futures", len(inv.futures), len(inv.twins))
		for i, w := range inv.twins {
			w.future = inv.futures[i]
			agree(r, w.id, "its future's task", w.future.Task, w.handle)
		}
	}
}
