package scheduler

import (
	"context"
	"errors"
	"sync/atomic"
	"time"
)

// A Run describes one attempt at a task's function.
type Run struct {
	Task      *Task
	Scheduled time.Time // the slot that this run stands for
	Due       time.Time // when this attempt could start: after jitter, backoff or the previous run
	Started   time.Time
	Attempt   int // from 1
	Missed    int // slots dropped since the previous run
}

// RunInfo describes the attempt that ctx, or a context it derives from, was made
// for. It reports false for any other context.
func RunInfo(ctx context.Context) (Run, bool) {
	if ctx != nil {
		if r, ok := ctx.Value(runKey{}).(*run); ok {
			return r.info(), true
		}
	}
	return Run{}, false
}

type runKey struct{}

// A run is the context of one attempt. Most functions never ask it for a
// channel, so the standard context that does the real work is made on demand.
// All but inner is fixed before user code sees it.
type run struct {
	task                    *Task
	scheduled, due, started instant
	detail                  *runDetail // nil for the usual values
	inner                   atomic.Pointer[cancelable]
}

type runDetail struct {
	retries, missed int
	slot            *time.Time // of a wall-clock task, exactly as it was given
}

type cancelable struct {
	context.Context
	cancel    context.CancelCauseFunc
	stopTimer context.CancelFunc // if there is a deadline: a cheaper cancel, without a cause
}

// runOver is the inner context of runs that ended without needing their own.
var runOver = func() *cancelable {
	ctx, cancel := context.WithCancelCause(context.Background())
	cancel(nil)
	return &cancelable{Context: ctx, cancel: cancel}
}()

func (r *run) clock() *clock { return &r.task.lane.s.queue.clock }

func (r *run) details() runDetail {
	if r.detail == nil {
		return runDetail{}
	}
	return *r.detail
}

func (r *run) info() Run {
	_, a := r.clock().sync()
	d := r.details()
	info := Run{r.task, a.time(r.scheduled), a.time(r.due), a.time(r.started), d.retries + 1, d.missed}
	if d.slot != nil {
		info.Scheduled = *d.slot
	}
	return info
}

func (r *run) deadline() instant {
	if timeout := r.task.extras().timeout; timeout > 0 {
		return r.started.add(timeout)
	}
	return never
}

func (r *run) timedOut() bool {
	deadline := r.deadline()
	return deadline != never && r.clock().now() >= deadline
}

// force returns the inner context, making it if need be.
func (r *run) force() *cancelable {
	if c := r.inner.Load(); c != nil {
		return c
	}
	c := new(cancelable)
	c.Context, c.cancel = context.WithCancelCause(context.Background())
	if deadline := r.deadline(); deadline != never {
		c.Context, c.stopTimer = context.WithDeadline(c.Context, r.clock().time(deadline))
	}
	if !r.inner.CompareAndSwap(nil, c) {
		c.cancel(nil)
	}
	return r.inner.Load()
}

// cancel runs no user code, so the lock may be held.
func (r *run) cancel(cause error) { r.force().cancel(cause) }

func (r *run) end() {
	if !r.timedOut() && r.inner.CompareAndSwap(nil, runOver) {
		return
	}
	if c := r.force(); c.stopTimer != nil {
		c.stopTimer()
	} else {
		c.cancel(nil)
	}
}

// canceledWith reports whether r was canceled and err is its function saying so.
func (r *run) canceledWith(err error) bool {
	if !errors.Is(r.Err(), context.Canceled) {
		return false
	}
	// Every cause that the scheduler gives matches context.Canceled.
	group := r.task.extras().cancelWith
	return errors.Is(err, context.Canceled) || group != nil && errors.Is(err, context.Cause(group))
}

func (r *run) Deadline() (time.Time, bool) {
	deadline := r.deadline()
	if deadline == never {
		return time.Time{}, false
	}
	if c := r.force(); c != runOver {
		return c.Deadline() // converted once, so that every call agrees
	}
	return r.clock().base.Add(time.Duration(deadline)), true
}

func (r *run) Done() <-chan struct{} { return r.force().Done() }

func (r *run) Err() error {
	if c := r.inner.Load(); c != nil && c.Err() != nil {
		return c.Err()
	}
	if r.task.followContext() == nil && !r.timedOut() && r.inner.Load() == nil {
		return nil
	}
	return r.force().Err()
}

// Value answers package context's own key from the inner context. That is what
// makes Cause work, and lets a derived context attach without a goroutine.
func (r *run) Value(key any) any {
	if key == (runKey{}) {
		return r
	}
	if c := r.inner.Load(); c != nil {
		if v := c.Value(key); v != nil {
			return v
		}
	}
	return r.task.Value(key)
}

// String keeps fmt from reading fields that other goroutines write.
func (r *run) String() string { return "scheduler.Run" }
