package pgclaim

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/scheduler/scheduler"
)

var errShutdown = canceledBy(scheduler.ErrShutdown)

// A Job is one replica's part in a schedule. Ending it leaves the other
// replicas to go on, and hands them a slot that was claimed but not completed.
type Job struct {
	name  string
	since int64 // when the job was scheduled
	s     *scheduler.Scheduler
	feed  *scheduler.Feed // keeps s from terminating until the job has ended
	fn    scheduler.Func
	opts  []scheduler.TaskOption
	loop  *loop
	done  chan struct{}

	mu       sync.Mutex
	stopped  bool
	canceled bool
	cause    error           // what Wait returns; fixed once stopped is set
	task     *scheduler.Task // of the claim, if there is one

	// The rest belongs to the loop's goroutine, but for the planner's settings, which never change.
	planner planner
	host    *host
	claim   *claim // nil unless this replica holds a slot, or has yet to record its end
	rank    uint32 // random, so that replicas go through jobs that are due together in different orders
	listed  bool   // the row has been seen, and names a trigger
	wake    int64  // when to read the row, by the wall clock
	watch   bool   // read the row at each poll

	doubted    uint32    // the version of the row on which a claim was sent and got no reply
	unanswered *step     // the last write, if it got no reply and the row has not been read since
	conflicts  int       // writes in a row that were not applied
	withdrawn  int       // claims in a row that found no worker
	suspect    string    // the token of a silent claimant whose row could not be written
	probed     int64     // the end of the last lease whose row proved writable while its claimant was silent
	graceUntil time.Time // no takeover before this
	quietUntil time.Time // no report of a lasting problem before this
	lastWords  bool      // a report must be delivered before done closes
}

// Stop ends the job on this replica, letting an attempt in progress return.
// It does not block.
func (j *Job) Stop() { j.end(scheduler.ErrCanceled, false) }

// Cancel is Stop, and also cancels the context of an attempt in progress.
func (j *Job) Cancel() { j.end(scheduler.ErrCanceled, true) }

// Done is closed once the job has ended and holds no run or lease.
func (j *Job) Done() <-chan struct{} { return j.done }

// Wait waits for Done, or returns ctx's error. It returns nil if the trigger has
// no slot left for any replica to run, and otherwise why the job ended: an
// error that matches [scheduler.ErrCanceled], or the trigger's failure.
func (j *Job) Wait(ctx context.Context) error {
	select {
	case <-j.done:
		return j.cause
	case <-ctx.Done():
		return ctx.Err()
	}
}

// end stops the job. The first cause wins.
func (j *Job) end(cause error, cancel bool) {
	j.mu.Lock()
	if !j.stopped {
		j.stopped, j.cause = true, cause
	}
	j.canceled = j.canceled || cancel
	j.mu.Unlock()
	j.stopTask()
	j.loop.poke()
}

func (j *Job) isStopped() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.stopped
}

func (j *Job) isCanceled() bool {
	j.mu.Lock()
	canceled := j.canceled
	j.mu.Unlock()
	return canceled || j.planner.CancelWith != nil && j.planner.CancelWith.Err() != nil
}

// setTask puts the claim's task within the reach of Stop and Cancel, also of
// one that came while the task was being made.
func (j *Job) setTask(task *scheduler.Task) {
	j.mu.Lock()
	j.task = task
	j.mu.Unlock()
	j.stopTask()
}

func (j *Job) stopTask() {
	j.mu.Lock()
	task, stopped, canceled := j.task, j.stopped, j.canceled
	j.mu.Unlock()
	switch {
	case task != nil && canceled:
		task.Cancel()
	case task != nil && stopped:
		task.Stop()
	}
}

// ending ends the job if its scheduler is shutting down or its CancelWith context
// has ended, and reports whether it has been stopped for any reason.
func (j *Job) ending() bool {
	switch ctx := j.planner.CancelWith; {
	case j.isStopped():
	case ctx != nil && ctx.Err() != nil:
		j.end(canceledBy(context.Cause(ctx)), true)
	case j.host.draining:
		j.end(errShutdown, false)
	default:
		return false
	}
	return true
}

// report gives err to the scheduler's error handler.
func (j *Job) report(err error) {
	err = fmt.Errorf("pgclaim %q: %w", j.name, err)
	j.lastWords = j.isStopped()
	j.host.post(func() { j.feed.Report("pgclaim:"+j.name, err) })
}

// complain is report for a problem that each try would meet again.
func (j *Job) complain(err error) {
	if now := time.Now(); now.After(j.quietUntil) {
		j.quietUntil = now.Add(reportInterval)
		j.report(err)
	}
}

func (j *Job) warn(message string, attrs ...any) {
	j.host.post(func() { j.feed.Logger().Warn(message, append([]any{"task", j.name}, attrs...)...) })
}

func canceledBy(cause error) error { return fmt.Errorf("%w: %w", scheduler.ErrCanceled, cause) }
