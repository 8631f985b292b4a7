package scheduler

import (
	"context"
	"sync/atomic"
	"time"
)

// A Task is the handle of a scheduled function. Its methods are safe for
// concurrent use, from the task's own function too.
type Task struct {
	// These 48 bytes are all that a plain task needs. Fields are guarded by the
	// scheduler's lock, or by the lane's while inLane, unless they say otherwise.
	due    instant
	lane   *lane                  // leads to the scheduler; fixed once the task is shared
	x      atomic.Pointer[extras] // nil for a plain task; read without a lock
	index  uint32                 // in its container; while running, of its worker
	place  place
	state  taskState
	inLane bool // always guarded by the lane's lock
	fn     Func
	seq    uint64 // breaks ties in due time
}

// closedChan is the Done of tasks that ended before anyone asked.
var closedChan = func() chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

// lock takes the scheduler's lock and brings t under it.
func (t *Task) lock() *Scheduler {
	s := t.lane.s
	s.queue.mu.Lock()
	if !t.lane.direct {
		s.queue.adopt(t)
	}
	return s
}

// Stop prevents every attempt that has not started, and leaves a run in
// progress alone. It does not block.
//
// For a one-shot, true means that the function never ran and never will. For a
// periodic task, true means that it was neither stopped nor finished.
func (t *Task) Stop() bool { return t.cancel(ErrCanceled, false) }

// Cancel is [Task.Stop], and also cancels the context of a run in progress, with
// cause [ErrCanceled]. It does that even when it returns false.
func (t *Task) Cancel() bool { return t.cancel(ErrCanceled, true) }

func (t *Task) cancel(reason error, interrupt bool) bool {
	if !t.lane.direct && t.lane.stop(t) {
		return true
	}
	s := t.lane.s
	s.queue.mu.Lock()
	if w := &s.queue.wheel; t.place >= inWheel && t.state == waiting && t.x.Load() == nil && w.canDefer() && !s.policy.KeepCanceled {
		// What s.stop comes to for a plain timeout among many. A path this short
		// lets the processor start on the cache miss of the caller's next Stop.
		w.vacate(t)
		t.state, t.fn = canceled, nil
		s.canceled++
		s.queue.mu.Unlock()
		return true
	}
	if interrupt {
		s.interrupt(t, reason)
	}
	stopped := s.stop(t, reason)
	s.queue.unlock()
	return stopped
}

// Reset makes the next attempt due delay from now, be that earlier or later. On
// a running periodic task it sets the next run, and a fixed rate restarts its
// grid from there.
//
// It reports false, and changes nothing, for a finished or stopped task, for a
// running one-shot, and after [Scheduler.Shutdown] if it would postpone a run.
func (t *Task) Reset(delay time.Duration) bool {
	now := t.lane.s.queue.clock.now()
	s := t.lock()
	ok := s.reset(t, now.add(delay), now)
	s.queue.unlock()
	return ok
}

// Done returns a channel that is closed once the task is finished and no run of
// it is active.
func (t *Task) Done() <-chan struct{} {
	s := t.lock()
	defer s.queue.unlock()
	if t.state.final() && t.extras().done == nil {
		return closedChan
	}
	x := t.ownExtras()
	if x.done == nil {
		x.done = make(chan struct{})
	}
	return x.done
}

// Wait blocks until the task is finished and returns [Task.Err], or until ctx
// ends and returns its error. It never cancels the task.
func (t *Task) Wait(ctx context.Context) error {
	if err := await(ctx, t.Done()); err != nil {
		return err
	}
	return t.outcome() // final, so it needs no lock
}

// await waits for done, which wins if ctx has ended too.
func await(ctx context.Context, done <-chan struct{}) error {
	if ctx == nil {
		return errNilContext
	}
	ended := ctx.Done()
	if ended == nil {
		<-done
		return nil
	}
	select {
	case <-done:
		return nil
	case <-ended:
	}
	select {
	case <-done:
		return nil
	default:
		return ctx.Err()
	}
}

// Err returns the failure of a [Failed] task, an error that matches
// [ErrCanceled] for a [Canceled] one, and otherwise nil.
func (t *Task) Err() error {
	s := t.lock()
	defer s.queue.unlock()
	if !t.state.final() {
		return nil
	}
	return t.outcome()
}

func (t *Task) outcome() error {
	switch err := t.extras().err; {
	case err != nil:
		return err
	case t.state == canceled:
		return ErrCanceled
	case t.state == abandoned:
		return errCanceledByShutdown
	}
	return nil
}

// State returns the task's current state.
func (t *Task) State() State {
	s := t.lock()
	defer s.queue.unlock()
	return t.status()
}

func (t *Task) status() State {
	if p := t.extras().plan; t.state <= waiting && p != nil && p.paused {
		return Paused
	}
	return t.state.public()
}

// Delay returns the time until the next attempt is due, which is negative if it
// is overdue, or 0 if the task is not [Pending].
func (t *Task) Delay() time.Duration {
	s := t.lock()
	defer s.queue.unlock()
	switch {
	case t.status() != Pending:
		return 0
	case t.due == never:
		return time.Duration(never)
	}
	return time.Duration(t.due - s.queue.clock.now())
}

// IsPeriodic reports whether the task has a fixed rate, a fixed delay or a trigger.
func (t *Task) IsPeriodic() bool { return t.extras().kind != oneShot }

// Name returns what the [Name] option set, or "".
func (t *Task) Name() string { return t.extras().name }

// settle gives t its final state, and wakes those who wait for it.
func (t *Task) settle(state taskState, err error) {
	t.state, t.fn = state, nil
	x := t.extras()
	if err != nil {
		x = t.ownExtras()
	} else if x.shared {
		return
	}
	x.err = err
	if x.plan != nil {
		*x.plan, x.plan = plan{}, nil
	}
	if x.done != nil {
		close(x.done)
	}
}
