package scheduler

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/scheduler/scheduler/internal/cadence"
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
	if r := runOf(ctx); r != nil {
		info := r.info()
		return info, info.Task != nil
	}
	return Run{}, false
}

type runKey struct{}

// runOf returns the run that ctx derives from, or nil.
func runOf(ctx context.Context) *run {
	if ctx == nil {
		return nil
	}
	r, _ := ctx.Value(runKey{}).(*run)
	return r
}

// A run is the context of one attempt. It is all the garbage that an attempt
// makes, so what most do without is made on demand. It is never used again,
// because a function may keep its context.
type run struct {
	task         atomic.Pointer[Task] // nil once the run is over and forgotten
	due, started instant              // fixed before the function sees the run
	more         atomic.Pointer[runMore]
}

type runMore struct {
	attempt   cadence.Attempt            // fixed before the function sees the run
	inner     atomic.Pointer[cancelable] // the standard context that does the real work
	lent      atomic.Pointer[doorbell]   // see lending
	over      atomic.Bool
	forgotten atomic.Bool // the run is to let go of its task once it is over
}

type cancelable struct {
	context.Context
	cancel    context.CancelCauseFunc
	stopTimer context.CancelFunc // if there is a deadline: a cheaper cancel, without a cause
}

// endedContext and endedRun are shared by the runs that ended without needing their own.
var endedContext, endedRun = func() (*cancelable, *runMore) {
	c, m := new(cancelable), new(runMore)
	c.Context, c.cancel = context.WithCancelCause(context.Background())
	c.cancel(nil)
	m.inner.Store(c)
	m.over.Store(true)
	return c, m
}()

func (r *run) needMore() *runMore {
	if r.more.Load() == nil {
		r.more.CompareAndSwap(nil, new(runMore))
	}
	return r.more.Load()
}

// inner returns the inner context, or nil if there is none yet.
func (r *run) inner() *cancelable {
	if m := r.more.Load(); m != nil {
		return m.inner.Load()
	}
	return nil
}

func (r *run) isOver() bool {
	m := r.more.Load()
	return m != nil && m.over.Load()
}

// lending returns the channel that holds a token while a guest uses r's worker.
func (r *run) lending() doorbell {
	m := r.needMore()
	if m == endedRun {
		return make(doorbell, 1) // no channel may be shared between synctest bubbles
	}
	m.lent.CompareAndSwap(nil, new(make(doorbell, 1)))
	return *m.lent.Load()
}

// standFor records how the run differs from a first attempt that is due on its slot.
func (r *run) standFor(a cadence.Attempt) {
	if a != (cadence.Attempt{}) {
		r.needMore().attempt = a
	}
}

func (r *run) info() Run {
	t := r.task.Load()
	if t == nil {
		return Run{}
	}
	var a cadence.Attempt
	if m := r.more.Load(); m != nil {
		a = m.attempt
	}
	anchor := t.scheduler().queue.clock.Read().Anchor
	info := Run{t, anchor.Time(r.due - a.Lead), anchor.Time(r.due), anchor.Time(r.started), a.Retries + 1, a.Missed}
	if a.Exact != nil {
		info.Scheduled = *a.Exact
	}
	if a.Given {
		info.Due = *a.Exact
	}
	return info
}

// deadline returns when the run of t times out, which may be never. t may be nil.
func (r *run) deadline(t *Task) instant {
	if t != nil && t.config.timeout > 0 {
		return r.started.Add(t.config.timeout)
	}
	return never
}

func (r *run) timedOut(t *Task) bool {
	deadline := r.deadline(t)
	return deadline != never && t.scheduler().queue.clock.Now() >= deadline
}

// force returns the inner context, making it if need be.
func (r *run) force() *cancelable {
	m := r.needMore()
	if c := m.inner.Load(); c != nil {
		return c
	}
	c, t := new(cancelable), r.task.Load()
	c.Context, c.cancel = context.WithCancelCause(context.Background())
	if deadline := r.deadline(t); deadline != never {
		c.Context, c.stopTimer = context.WithDeadline(c.Context, t.scheduler().queue.clock.Deadline(deadline))
	}
	if !m.inner.CompareAndSwap(nil, c) {
		c.cancel(nil)
	}
	return m.inner.Load()
}

// cancel runs no code of a user's, so a lock may be held.
func (r *run) cancel(cause error) { r.force().cancel(cause) }

// end ends the context, once the function and the handler have returned.
func (r *run) end() {
	timedOut := r.timedOut(r.task.Load())
	if !timedOut && r.more.CompareAndSwap(nil, endedRun) {
		return
	}
	m := r.needMore()
	if timedOut || !m.inner.CompareAndSwap(nil, endedContext) {
		if c := r.force(); c.stopTimer != nil {
			c.stopTimer()
		} else {
			c.cancel(nil)
		}
	}
	if m == endedRun {
		return // another goroutine has ended it meanwhile
	}
	if m.over.Store(true); m.forgotten.Load() {
		r.task.Store(nil)
	}
}

// forget has the run let go of its task, and so of that task's values, as soon
// as it is over. values.go says why.
func (r *run) forget() {
	m := r.needMore()
	if m != endedRun {
		m.forgotten.Store(true)
	}
	if m.over.Load() {
		r.task.Store(nil)
	}
}

func (r *run) Deadline() (time.Time, bool) {
	t := r.task.Load()
	deadline := r.deadline(t)
	if deadline == never {
		return time.Time{}, false
	}
	if c := r.force(); c != endedContext {
		return c.Deadline() // converted once, so that every call agrees
	}
	return t.scheduler().queue.clock.Monotonic(deadline), true
}

func (r *run) Done() <-chan struct{} { return r.force().Done() }

func (r *run) Err() error {
	t := r.task.Load() // first, since it is nil only once the inner context has ended
	if c := r.inner(); c != nil && c.Err() != nil {
		return c.Err()
	}
	if t.followContext() == nil && !r.timedOut(t) && r.inner() == nil {
		return nil
	}
	return r.force().Err()
}

// Value answers package context's own key from the inner context. That is what
// makes Cause work, and lets a derived context attach without a goroutine. That
// package asks only after Done, or after Err has returned an error, so the inner
// context is there by then, and the key never reaches the task's values.
func (r *run) Value(key any) any {
	if key == (runKey{}) {
		return r
	}
	if c := r.inner(); c != nil {
		if v := c.Value(key); v != nil {
			return v
		}
	}
	if t := r.task.Load(); t != nil {
		return t.Value(key)
	}
	return nil
}

// String keeps fmt from reading fields that other goroutines write.
func (r *run) String() string { return "scheduler.Run" }
