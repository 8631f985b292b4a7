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

// A run is the context of one attempt. It is all the garbage that an attempt
// makes, so what most do without is made on demand.
type run struct {
	task         *Task
	due, started instant
	more         atomic.Pointer[runExtras]
}

type runExtras struct {
	runDetail // fixed before user code sees the run

	// The standard context that does the real work, once someone needs it.
	inner atomic.Pointer[cancelable]
}

// A runDetail says how a run differs from a first attempt that is due on its slot.
type runDetail struct {
	lead            instant // from its slot to its due time
	retries, missed int
	slot            *time.Time // of a wall-clock task, exactly as it was given
}

type cancelable struct {
	context.Context
	cancel    context.CancelCauseFunc
	stopTimer context.CancelFunc // if there is a deadline: a cheaper cancel, without a cause
}

// endedContext and endedRun are shared by the runs that ended without needing their own.
var endedContext, endedRun = func() (*cancelable, *runExtras) {
	c, x := new(cancelable), new(runExtras)
	c.Context, c.cancel = context.WithCancelCause(context.Background())
	c.cancel(nil)
	x.inner.Store(c)
	return c, x
}()

func (r *run) clock() *clock { return &r.task.lane.s.queue.clock }

func (r *run) extras() *runExtras {
	if r.more.Load() == nil {
		r.more.CompareAndSwap(nil, new(runExtras))
	}
	return r.more.Load()
}

// inner returns the inner context, or nil if there is none yet.
func (r *run) inner() *cancelable {
	if x := r.more.Load(); x != nil {
		return x.inner.Load()
	}
	return nil
}

func (r *run) detail() runDetail {
	if x := r.more.Load(); x != nil {
		return x.runDetail
	}
	return runDetail{}
}

func (r *run) setDetail(d runDetail) {
	if d != (runDetail{}) {
		r.extras().runDetail = d
	}
}

func (r *run) info() Run {
	_, a := r.clock().sync()
	d := r.detail()
	info := Run{r.task, a.time(r.due - d.lead), a.time(r.due), a.time(r.started), d.retries + 1, d.missed}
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
	x := r.extras()
	if c := x.inner.Load(); c != nil {
		return c
	}
	c := new(cancelable)
	c.Context, c.cancel = context.WithCancelCause(context.Background())
	if deadline := r.deadline(); deadline != never {
		c.Context, c.stopTimer = context.WithDeadline(c.Context, r.clock().time(deadline))
	}
	if !x.inner.CompareAndSwap(nil, c) {
		c.cancel(nil)
	}
	return x.inner.Load()
}

// cancel runs no user code, so the lock may be held.
func (r *run) cancel(cause error) { r.force().cancel(cause) }

func (r *run) end() {
	if !r.timedOut() && (r.more.CompareAndSwap(nil, endedRun) || r.extras().inner.CompareAndSwap(nil, endedContext)) {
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
	if c := r.force(); c != endedContext {
		return c.Deadline() // converted once, so that every call agrees
	}
	return r.clock().base.Add(time.Duration(deadline)), true
}

func (r *run) Done() <-chan struct{} { return r.force().Done() }

func (r *run) Err() error {
	if c := r.inner(); c != nil && c.Err() != nil {
		return c.Err()
	}
	if r.task.followContext() == nil && !r.timedOut() && r.inner() == nil {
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
	if c := r.inner(); c != nil {
		if v := c.Value(key); v != nil {
			return v
		}
	}
	return r.task.Value(key)
}

// String keeps fmt from reading fields that other goroutines write.
func (r *run) String() string { return "scheduler.Run" }
