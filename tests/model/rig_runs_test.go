package model

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"testing/synctest"
	"time"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/tests/testkit"
)

// A script says how a task's function behaves unless a step cuts it short.
type script struct {
	takes   time.Duration
	reports time.Duration // how long the error handler takes
	heeds   bool          // it returns when its context ends
	fails   int           // percent of its attempts
}

// A heldCall is a call of a function, or of the error handler, in progress.
type heldCall struct {
	ctx      context.Context
	at       time.Duration
	label    string // which function
	failure  *scheduler.Failure
	orders   chan func() // run on its goroutine, until closed
	invoking bool        // it is in InvokeAll or InvokeAny

	// How it ends.
	result int
	err    error
	exit   func(error)
}

func (w *twin) takesOrders() bool { return w.held != nil && !w.held.invoking }

// hold is the body of every function and of the error handler.
func (r *rig) hold(ctx context.Context, label string, failure *scheduler.Failure) (int, error) {
	c := &heldCall{ctx: ctx, at: time.Since(r.start), label: label, failure: failure, orders: make(chan func())}
	r.mu.Lock()
	if r.arrivals = append(r.arrivals, c); r.over {
		close(c.orders)
	}
	r.mu.Unlock()
	for order := range c.orders {
		order()
	}
	if c.exit != nil {
		c.exit(c.err)
	}
	return c.result, c.err
}

func (r *rig) function(label string) scheduler.Func {
	return func(ctx context.Context) error {
		_, err := r.hold(ctx, label, nil)
		return err
	}
}

func (r *rig) valued(label string) func(context.Context) (int, error) {
	return func(ctx context.Context) (int, error) { return r.hold(ctx, label, nil) }
}

// An outcome is a way for a function to end.
type outcome struct {
	name     string
	err      func(ctx context.Context) error // what it returns, or panics with
	exit     func(error)
	finishes bool // it ends a periodic task as Succeeded
}

func returns(name string, err error) outcome {
	return outcome{name: "returns " + name, err: func(context.Context) error { return err }}
}

func (o outcome) finishing() outcome {
	o.finishes = true
	return o
}

func (o outcome) exiting(name string, exit func(error)) outcome {
	o.name, o.exit = name, exit
	return o
}

var (
	success      = returns("nil", nil)
	plainFailure = returns("ErrBoom", testkit.ErrBoom)
	echoes       = []outcome{
		{name: "returns ctx.Err()", err: context.Context.Err},
		{name: "returns its context's cause", err: context.Cause},
	}
	oddOutcomes = append([]outcome{
		returns("ErrFinished", scheduler.ErrFinished).finishing(),
		returns("ErrFinished, wrapped", fmt.Errorf("decorator: %w", scheduler.ErrFinished)).finishing(),
		returns("ErrFinished, joined", fmt.Errorf("both: %w", errors.Join(scheduler.ErrFinished, testkit.ErrBoom))),
		returns("context.Canceled, wrapped", fmt.Errorf("query: %w", context.Canceled)),
		returns("context.DeadlineExceeded", context.DeadlineExceeded),
		returns("ErrCanceled", scheduler.ErrCanceled),
		returns("ErrLate", scheduler.ErrLate),
		returns("the cause of a group", errGroup),
		returns("", scheduler.ErrCanceled).exiting("panics with ErrCanceled", func(err error) { panic(err) }),
		returns("", scheduler.ErrFinished).exiting("panics with ErrFinished", func(err error) { panic(err) }),
		success.exiting("calls Goexit", func(error) { runtime.Goexit() }),
	}, echoes...)
)

// release lets w's held call return. Of the handler's outcomes, only a Goexit matters.
func (r *rig) release(w *twin, o outcome) {
	c := w.held
	err := o.err(c.ctx)
	if c.failure != nil && err != nil {
		o, err = success, nil
	}
	c.result, c.err, c.exit, w.held = len(r.trace)+1, err, o.exit, nil
	close(c.orders)
	synctest.Wait()

	switch {
	case c.failure != nil:
		r.note("the handler of task %d %s", w.id, o.name)
		r.m.handlerReturns(w.task)
	case o.exit != nil:
		r.note("task %d %s", w.id, o.name)
		r.m.functionReturns(w.task, traitsOf(err)|isError|isPanic, false)
	default:
		r.note("task %d %s", w.id, o.name)
		w.result = c.result
		r.m.functionReturns(w.task, traitsOf(err), o.finishes)
	}
	if w.state != running {
		agree(r, w, "whether the context of a past run has ended", c.ctx.Err() != nil, true)
	}
	r.compare()
}

// returnsAt returns when the script has w's held call return.
func (r *rig) returnsAt(w *twin) time.Duration {
	switch {
	case !w.takesOrders():
		return forever
	case w.held.failure != nil:
		return later(w.held.at, w.reports)
	case w.heeds && w.cause != 0:
		return r.m.now
	case w.heeds:
		return min(later(w.held.at, w.takes), w.deadline())
	}
	return later(w.held.at, w.takes)
}

// pass lets d pass. Up to budget calls return as scripted, and the rest stall.
//
// While a run is active or a task follows the wall clock, the scheduler wakes
// once or twice a minute. That takes real time, so only minutes pass then, or
// now and then hours.
func (r *rig) pass(d time.Duration, budget int) {
	watched := 3 * time.Minute
	if d > watched && r.chance(3) {
		watched = 4 * time.Hour
	}
	for until := r.m.now + d; ; {
		if until-r.m.now > watched && slices.ContainsFunc(r.m.tasks, (*task).watched) {
			until = r.m.now + watched
		}
		var first *twin
		at := min(until, r.m.nextEvent())
		for _, w := range r.live {
			if returns := r.returnsAt(w); budget > 0 && (returns < at || returns == at && first == nil) {
				first, at = w, returns
			}
		}
		switch {
		case at > r.m.now:
			testkit.Advance(at - r.m.now)
			r.m.advance(at)
			r.settleTies()
			r.compare()
		case first != nil:
			budget--
			r.release(first, r.drawOutcome(first))
		default:
			return
		}
	}
}

// settleTies takes the scheduler's word where a run's timeout and a grace have
// ended at the same instant, since either timer may fire first.
func (r *rig) settleTies() {
	for _, w := range r.live {
		tied := r.m.now == r.m.graceEnds && w.held != nil && w.cause == 0 && w.deadline() == r.m.now
		if tied && traitsOf(context.Cause(w.held.ctx)) == byShutdown {
			w.cause = byShutdown
		}
	}
}

func (t *task) watched() bool { return t.state == running || t.wall }
