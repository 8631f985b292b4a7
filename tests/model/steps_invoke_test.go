package model

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strconv"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/tests/testkit"
)

// An invocation is a call of InvokeAll, or of InvokeAny if first.
type invocation struct {
	first   bool
	group   *group    // its context
	host    *heldCall // the run that makes the call, or nil
	twins   []*twin
	winner  *twin
	gaveUp  bool
	futures []*scheduler.Future[int]
	value   int
	err     error
}

// stepInvoke calls InvokeAll or InvokeAny. Their canceling, and the worker that
// a calling run lends, race with workers that are free. So it picks cases in
// which no such worker has a choice.
func (r *rig) stepInvoke() {
	n, defaults := 1+r.dice.IntN(3), r.defaults.options
	defaults.onMissed = scheduler.CatchUp
	r.hook = hook{}
	switch {
	case defaults.group != nil || defaults.jitter > 0:
		return
	case r.m.shutdown() || r.m.room() == 0:
		r.note("InvokeAll, to be refused")
		defaults.value = nil
		futures, err := scheduler.InvokeAll(context.Background(), r.s, r.valued("refused"), r.valued("refused"))
		agree(r, nil, "the number of futures", len(futures), 0)
		r.follow(&task{options: defaults, slot: r.m.now}, "refused", nil, err)
		return
	case r.m.room() < n:
		return
	}
	inv := &invocation{group: new(group)}
	inv.first = n <= r.m.freeWorkers() && defaults.backoff.attempts == 0 && r.chance(70)
	ctx := context.Background()
	if g := oneOf(r, r.groups...); !g.ended && r.chance(50) {
		ctx, inv.group = g.ctx, &g.group
	}
	host := r.drawCaller()
	if host != nil && r.m.freeWorkers() <= 0 && defaults.backoff.attempts == 0 {
		ctx, inv.group, inv.host = context.WithoutCancel(host.held.ctx), new(group), host.held
		inv.first, host.held.invoking = n == 1 && r.chance(50), true
	} else {
		host = nil
	}
	defaults.value = -1
	ctx = context.WithValue(ctx, valueKey{}, defaults.value)
	var fns []func(context.Context) (int, error)
	for i := range n {
		fns = append(fns, r.valued(strconv.Itoa(len(r.twins)+i)))
	}
	r.note("InvokeAll, or InvokeAny if %t, of %d from task %d, in group %p", inv.first, n, len(r.twins), inv.group)
	r.spawn(host, "whether InvokeAll or InvokeAny has returned", func() {
		if inv.first {
			inv.value, inv.err = scheduler.InvokeAny(ctx, r.s, fns...)
		} else {
			inv.futures, inv.err = scheduler.InvokeAll(ctx, r.s, fns...)
		}
	}, func() bool { return inv.over(&r.m) }, func() { r.compareInvocation(inv) })

	handles := r.strangersInOrder()
	agree(r, nil, "the number of new tasks", len(handles), n)
	for _, handle := range handles {
		t := &task{options: defaults, slot: r.m.now, due: r.m.now}
		if host != nil {
			t.host = host.task
		}
		inv.twins = append(inv.twins, r.pair(t, strconv.Itoa(len(r.twins)), handle))
		r.m.admit(t)
	}
}

// strangersInOrder returns the tasks of a new invocation in the order of their
// functions. Those that have started are known by their labels.
func (r *rig) strangersInOrder() []*scheduler.Task {
	r.mu.Lock()
	defer r.mu.Unlock()
	position := func(t *scheduler.Task) int {
		for _, c := range r.arrivals {
			if run, _ := scheduler.RunInfo(c.ctx); run.Task == t {
				return testkit.Must(strconv.Atoi(c.label))
			}
		}
		return math.MaxInt
	}
	handles := r.strangers()
	slices.SortStableFunc(handles, func(a, b *scheduler.Task) int { return cmp.Compare(position(a), position(b)) })
	return handles
}

// over does the call's canceling on the model, and reports whether it returns.
func (inv *invocation) over(m *model) bool {
	if inv.winner == nil && !inv.gaveUp {
		if i := slices.IndexFunc(inv.twins, func(w *twin) bool { return w.state == succeeded }); i >= 0 && inv.first {
			inv.winner = inv.twins[i]
		}
		if inv.gaveUp = inv.group.ended; inv.gaveUp || inv.winner != nil {
			for _, w := range inv.twins {
				m.cancel(w.task, byStop)
			}
			m.dispatch()
		}
	}
	return !slices.ContainsFunc(inv.twins, func(w *twin) bool { return !w.finished() })
}

func (r *rig) compareInvocation(inv *invocation) {
	if inv.host != nil {
		inv.host.invoking = false
	}
	var value int
	var err traits
	switch {
	case inv.gaveUp:
		err = isError | isContextCanceled
	case inv.winner != nil:
		value = inv.winner.result
	case inv.first:
		for _, w := range inv.twins {
			err |= w.err
		}
	}
	agree(r, nil, "the error of InvokeAll or InvokeAny", traitsOf(inv.err), err)
	agree(r, nil, "the value of InvokeAny", inv.value, value)
	if !inv.first {
		agree(r, nil, "the number of futures", len(inv.futures), len(inv.twins))
		for i, w := range inv.twins {
			w.future = inv.futures[i]
			agree(r, w, "its future's task", w.future.Task, w.handle)
		}
	}
}
