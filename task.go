package scheduler

import (
	"context"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/scheduler/scheduler/internal/cadence"
)

// A Task is the handle of a scheduled function. Its methods are safe for
// concurrent use, from the task's own function too.
type Task struct {
	// These 48 bytes are all that a plain task needs. The lock of its shard
	// guards them, unless they say otherwise.
	due    dueTime              // of the attempt that is waited for, or else of the last
	seq    uint64               // breaks ties in due time; but see soleRun
	config *config              // fixed
	more   atomic.Pointer[more] // made when it is first needed
	index  uint32               // in its container, and guarded like that; while running, in ledger.active
	place  place
	state  taskState
	flags  flags
	fn     Func
}

// more is the state that a plain timeout does without.
type more struct {
	cadence *cadence.Cadence // if it repeats, is retried, or has timing options
	history *history         // if it is periodic
	slot    instant          // of a one-shot without a cadence, if it is due at another time
	done    chan struct{}
	err     error               // the outcome, unless the state implies it
	member  *member             // of the group that its CancelWith context cancels
	origin  uintptr             // the entry of the user's function, where fn is a wrapper
	run     atomic.Pointer[run] // see soleRun
}

// flags are the facts about a task that go with any state.
type flags uint8

const (
	paused  flags = 1 << iota
	blocked       // its owner holds it back until another task ends
	flushed       // a shutdown has made it due, which it does only once
	charged       // it has a place under WithMaxTasks
	lost          // ShutdownWithin has counted it
)

// A State is where a task stands in its life.
type State uint8

// The states of a task. Succeeded, Failed and Canceled are final.
const (
	Pending   State = iota // waiting for its time, or for a worker
	Running                // an attempt, or its error handler, is in progress
	Succeeded              // ended with a nil error
	Failed                 // ended by a failure
	Canceled               // ended by a stop or a shutdown
	Paused                 // held back by [Task.Pause]
)

// String returns the name of the constant.
func (s State) String() string {
	names := [...]string{"Pending", "Running", "Succeeded", "Failed", "Canceled", "Paused"}
	if int(s) < len(names) {
		return names[s]
	}
	return "State(" + strconv.Itoa(int(s)) + ")"
}

// A taskState is a State with the distinctions that users do not see. The
// transitions are in lifecycle.go.
type taskState uint8

const (
	fresh taskState = iota // not yet admitted; only hooks and CancelWith know it
	waiting
	running
	succeeded
	failed
	canceled
	abandoned // canceled by a shutdown; a state of its own, so that it needs no stored error
)

func (s taskState) final() bool { return s >= succeeded }

// closedChan is the Done of tasks that ended before anyone asked.
var closedChan = func() chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

func (t *Task) shard() *shard { return t.config.shard }

func (t *Task) scheduler() *Scheduler { return t.config.shard.s }

func (t *Task) lock() *shard {
	sh := t.config.shard
	sh.mu.Lock()
	return sh
}

func (t *Task) is(f flags) bool { return t.flags&f != 0 }

// isBare reports whether nothing but its shard has to know when t ends.
func (t *Task) isBare() bool {
	return t.flags&^charged == 0 && t.more.Load() == nil && t.config.rare.owner == nil
}

func (t *Task) needMore() *more {
	if t.more.Load() == nil {
		t.more.CompareAndSwap(nil, new(more))
	}
	return t.more.Load()
}

// cadence returns t's cadence, or nil.
func (t *Task) cadence() *cadence.Cadence {
	if m := t.more.Load(); m != nil {
		return m.cadence
	}
	return nil
}

// needCadence returns t's cadence, making one for a one-shot that has none. Its
// due time must be sealed.
func (t *Task) needCadence() *cadence.Cadence {
	if t.cadence() == nil {
		c := new(cadence.New(cadence.Once, t.slot(), 0))
		c.Obey(&t.config.rare.Rules)
		t.needMore().cadence = c
	}
	return t.cadence()
}

// retries returns how many attempts of t's current run have failed.
func (t *Task) retries() int {
	if c := t.cadence(); c != nil {
		return c.Retries()
	}
	return 0
}

// Stop prevents every attempt that has not started, and leaves a run in
// progress alone. It does not block.
//
// For a one-shot, true means that the function never ran and never will. For a
// periodic task, true means that it was neither stopped nor finished.
func (t *Task) Stop() bool {
	sh := t.shard()
	sh.mu.Lock()
	if t.isBare() && t.place >= inWheel && sh.wheel.len > 1 && sh.s.terms.Load().forgetsCanceled() {
		// These are the only steps of stop that apply. A path this short lets the
		// processor start on the cache miss of the caller's next Stop.
		t.due.set(0, true)
		sh.wheel.remove(t)
		t.settle(canceled)
		t.refund()
		sh.mu.Unlock()
		return true
	}
	stopped := t.stop(ErrCanceled)
	sh.unlock()
	return stopped
}

// Cancel is [Task.Stop], and also cancels the context of a run in progress, with
// cause [ErrCanceled]. It does that even when it returns false.
func (t *Task) Cancel() bool {
	defer t.lock().unlock()
	return t.cancel(ErrCanceled)
}

// Reset makes the next attempt due delay from now, be that earlier or later. On
// a running periodic task it sets the next run, and a fixed rate restarts its
// grid from there. It reports false, and changes nothing, for a finished or
// stopped task and for a running one-shot.
//
// It works during [Scheduler.Shutdown] too, so that a lease can be renewed. The
// policy then applies to the new time, and Reset reports false if that cancels
// the task. It cannot postpone a task that has [FlushOnShutdown].
func (t *Task) Reset(delay time.Duration) bool {
	s := t.scheduler()
	now := s.queue.clock.Now()
	due := now.Add(delay)
	if !s.IsShutdown() && t.due.postpone(due) {
		return true
	}
	sh := t.lock()
	ok := t.reset(due, now)
	sh.unlock()
	return ok
}

// Pause holds back the runs that have not started, until [Task.Resume]. A paused
// task can be stopped and reset, counts as unfinished, and is canceled by a
// shutdown.
//
// It reports false, and changes nothing, for a task that is paused, stopped or
// finished, for a running one-shot, and after a shutdown.
func (t *Task) Pause() bool {
	defer t.lock().unlock()
	if !t.hasFuture() || t.is(paused) || t.scheduler().IsShutdown() {
		return false
	}
	t.hold(paused)
	return true
}

// Resume undoes [Task.Pause], and reports whether the task was paused. If its due
// time passed meanwhile, it runs once, at once, or under [Skip] waits for its
// next slot. Nothing is replayed.
func (t *Task) Resume() bool {
	sh := t.lock()
	resumed := t.resume()
	sh.unlock() // not deferred, since a trigger that calls Goexit leaves the lock free
	return resumed
}

// Done returns a channel that is closed once the task is finished and no run of
// it is active.
func (t *Task) Done() <-chan struct{} {
	defer t.lock().unlock()
	if m := t.more.Load(); t.state.final() && (m == nil || m.done == nil) {
		return closedChan
	}
	m := t.needMore()
	if m.done == nil {
		m.done = make(chan struct{})
	}
	return m.done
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
	switch {
	case ctx == nil:
		return errNilContext
	case done == closedChan:
		return nil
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
	defer t.lock().unlock()
	return t.outcome()
}

func (t *Task) outcome() error {
	switch m := t.more.Load(); {
	case m != nil && m.err != nil:
		return m.err
	case t.state == canceled:
		return ErrCanceled
	case t.state == abandoned:
		return errCanceledByShutdown
	}
	return nil
}

// State returns the task's current state.
func (t *Task) State() State {
	defer t.lock().unlock()
	return t.status()
}

func (t *Task) status() State {
	if t.state <= waiting && t.is(paused) {
		return Paused
	}
	return [...]State{Pending, Pending, Running, Succeeded, Failed, Canceled, Canceled}[t.state]
}

// Delay returns the time until the next attempt is due, which is negative if it
// is overdue, or 0 if the task is not [Pending].
func (t *Task) Delay() time.Duration {
	defer t.lock().unlock()
	return t.delay()
}

func (t *Task) delay() time.Duration {
	switch due := t.due.get(); {
	case t.status() != Pending:
		return 0
	case due == never:
		return time.Duration(never)
	default:
		return time.Duration(due - t.scheduler().queue.clock.Now())
	}
}

// IsPeriodic reports whether the task has a fixed rate, a fixed delay or a trigger.
func (t *Task) IsPeriodic() bool { return t.config.kind.periodic() }

// Name returns what the [Name] option set, or "". [Task.Info] falls back to the
// name of the function.
func (t *Task) Name() string { return t.config.name }
