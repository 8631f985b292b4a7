package scheduler

import (
	"context"
	"time"
)

// extras is all that a plain task does without. Tasks that differ in nothing
// share one, which is then read-only and copied on the first write.
type extras struct {
	// Fixed once the task is shared.
	*features
	name         string
	kind         kind
	future       bool
	shared       bool
	ownsFeatures bool

	// Guarded like the task's own fields.
	plan *plan
	done chan struct{} // made on first use
	err  error         // the outcome, unless the state implies it
}

// features holds the rarer options, so that a name or a Wait does not pay for them.
type features struct {
	values          context.Context
	cancelWith      context.Context
	member          *member // of the group that cancelWith cancels; guarded by the lock
	owner           owner
	retry           Backoff
	timeout         time.Duration
	jitter          time.Duration
	maxRuns         int
	onMissed        MissedPolicy
	hasOnMissed     bool
	onShutdown      shutdownAction
	continueOnError bool
}

// An owner is a layer, such as Keyed, that makes tasks on a user's behalf.
type owner interface {
	// finished is told, under the lock, that a task has ended, admitted or not.
	finished(t *Task)
	// describe adds to a failure what the user needs to place it.
	describe(t *Task, err error) error
}

// A kind says how a task repeats.
type kind uint8

const (
	oneShot kind = iota
	fixedDelay
	fixedRate
	triggered
	anyKind // of the defaults, which every option fits
)

// noExtras stands in for a plain task's nil.
var noExtras = extras{features: new(features), shared: true}

// newTask allocates a task in one piece with the parts that it is sure to need,
// so that they are close in memory. Those parts are blank.
func newTask(needsExtras, needsPlan bool) *Task {
	if !needsExtras && !needsPlan {
		return new(Task)
	}
	if !needsPlan {
		all := new(struct {
			task   Task
			extras extras
		})
		all.task.x.Store(&all.extras)
		return &all.task
	}
	all := new(struct {
		task   Task
		extras extras
		plan   plan
	})
	all.extras.plan = &all.plan
	all.task.x.Store(&all.extras)
	return &all.task
}

func (t *Task) extras() *extras {
	if x := t.x.Load(); x != nil {
		return x
	}
	return &noExtras
}

// ownExtras returns extras that t may write to. It needs the lock.
func (t *Task) ownExtras() *extras {
	x := t.extras()
	if x.shared {
		x = x.clone()
		t.x.Store(x)
	}
	return x
}

func (x *extras) clone() *extras {
	c := new(extras)
	c.inherit(x)
	return c
}

func (x *extras) inherit(from *extras) {
	x.features, x.name, x.future = from.features, from.name, from.future
}

// edit returns features that x may write to.
func (x *extras) edit() *features {
	if !x.ownsFeatures {
		x.features, x.ownsFeatures = new(*x.features), true
	}
	return x.features
}

// apply applies opts for a task of the given kind.
func (x *extras) apply(k kind, opts []TaskOption) error {
	x.kind = k
	for i, opt := range opts {
		if opt == nil {
			return invalid("task option %d is nil", i)
		}
		if err := opt(x); err != nil {
			return err
		}
	}
	return nil
}

// configure gives a new task, which cannot share the template, extras of its own.
func (t *Task) configure(template *extras, when timing, opts []TaskOption, now instant) (*extras, error) {
	x := t.ownExtras()
	x.inherit(template)
	if err := x.apply(when.kind, opts); err != nil {
		return nil, err
	}
	if when.needsPlan() || x.needsPlan() {
		p := t.ownPlan()
		p.period, p.wall, p.slot = when.period, when.wall, t.due
		t.due = p.first(x, now)
	}
	if x.cancelWith != nil {
		x.edit() // to keep its own member
	}
	return x, nil
}

// share makes x a template for one-shots.
func (x *extras) share() *extras {
	x.kind, x.shared = oneShot, true
	return x
}

// needsPlan reports whether a one-shot can be queued twice, or due off its slot.
func (f *features) needsPlan() bool { return f.retry != nil || f.jitter > 0 }
