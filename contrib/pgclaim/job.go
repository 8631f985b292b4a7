package pgclaim

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/scheduler/scheduler"
)

// maxSkew is how far a slot may be ahead of the database's clock. A claim
// rules out all earlier slots, so without a limit a replica whose clock was
// briefly a year ahead would silence the others for a year.
const maxSkew = time.Minute

// A Job is one replica's part in a schedule. Ending it leaves the other
// replicas to go on, and hands them a slot that was claimed but not completed.
type Job struct {
	claimer *Claimer
	s       *scheduler.Scheduler
	name    string
	lease   time.Duration
	zone    *time.Location // of the trigger's slots
	fn      scheduler.Func
	runOpts []scheduler.TaskOption // for claimed slots
	ownOpts []scheduler.TaskOption // for the ticker and for reports

	latest atomic.Pointer[time.Time] // the last slot to fall due here
	wake   chan struct{}             // signals a new latest; closed when the trigger has no more

	stopped, canceled context.Context // stopped derives from canceled
	stop, cancel      context.CancelCauseFunc
	done              chan struct{}
	err               error // set before done closes
}

// Stop ends the job on this replica, letting an attempt in progress return.
// It does not block.
func (j *Job) Stop() { j.stop(scheduler.ErrCanceled) }

// Cancel is Stop, and also cancels the context of an attempt in progress.
func (j *Job) Cancel() { j.cancel(scheduler.ErrCanceled) }

// Done is closed once the job has ended and holds no run or connection.
func (j *Job) Done() <-chan struct{} { return j.done }

// Wait waits for Done, or returns ctx's error. It returns nil if the trigger's
// last slot has been run, by any replica, and otherwise why the job ended: an
// error that matches [scheduler.ErrCanceled], or the trigger's failure.
func (j *Job) Wait(ctx context.Context) error {
	select {
	case <-j.done:
		return j.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// beat is the time between renewals, between looks at another's claim, and
// between tries after a failure.
func (j *Job) beat() time.Duration { return j.lease / 6 }

// timeout bounds each call to the database.
func (j *Job) timeout() time.Duration { return j.lease / 3 }

// tick is the ticker's function. It only notes the slot: all waiting, for the
// database or for another replica, is done by serve, on no worker.
func (j *Job) tick(ctx context.Context) error {
	run, _ := scheduler.RunInfo(ctx)
	j.latest.Store(&run.Scheduled)
	select {
	case j.wake <- struct{}{}:
	default:
	}
	return nil
}

// serve is the job's goroutine.
func (j *Job) serve(ticker *scheduler.Task) {
	var watcher sync.WaitGroup
	watcher.Go(func() { j.watch(ticker) })
	j.err = j.loop()
	j.Cancel()
	ticker.Stop()
	watcher.Wait()
	close(j.done)
}

// watch passes on the end of the ticker and of the scheduler.
func (j *Job) watch(ticker *scheduler.Task) {
	if err := ticker.Wait(j.stopped); err != nil {
		j.stop(err)
		return
	}
	close(j.wake)
	select {
	case <-j.s.Done():
		j.stop(errShutdown)
	case <-j.stopped.Done():
	}
}

var errShutdown = fmt.Errorf("%w: %w", scheduler.ErrCanceled, scheduler.ErrShutdown)

// loop takes a step at the start, in case a claimant died earlier, then at
// each slot and whenever a step asks for another.
func (j *Job) loop() error {
	wake := j.wake
	for j.stopped.Err() == nil {
		wait, err := j.step()
		if err != nil {
			wait = j.beat()
			if j.stopped.Err() == nil {
				j.report(err)
			}
		}
		var again <-chan time.Time
		if wait != idle {
			again = time.After(wait)
		} else if wake == nil {
			return nil
		}
		select {
		case _, more := <-wake:
			if !more {
				wake = nil
			}
		case <-again:
		case <-j.stopped.Done():
		}
	}
	return context.Cause(j.stopped)
}

// idle is the wait of a step that leaves nothing to do before the next slot.
const idle time.Duration = -1

// step reads the name's row and goes for the slot that is open, if any. It
// returns how long to wait before the next step.
func (j *Job) step() (time.Duration, error) {
	latest := j.latest.Load()
	ctx, cancel := context.WithTimeout(j.stopped, j.timeout())
	defer cancel()
	r, err := readRow(ctx, j.claimer.Pool, j.name)
	switch {
	case err != nil:
		return 0, fmt.Errorf("read claim: %w", err)
	case r.leaseUntil != nil && r.leaseUntil.After(r.now):
		return min(r.leaseUntil.Sub(r.now), j.beat()), nil
	case r.leaseUntil != nil && r.slot.After(time.Now()):
		return j.beat(), nil // abandoned, but not yet due by this replica's clock
	case r.leaseUntil != nil:
		return 0, j.claimAndRun(r.slot.In(j.zone)) // abandoned: it goes before any later slot
	case latest == nil || !latest.After(r.slot):
		return idle, nil
	case latest.Sub(r.now) > maxSkew:
		return 0, fmt.Errorf("slot %v is %v ahead of the database's clock", latest, latest.Sub(r.now).Round(time.Second))
	default:
		return 0, j.claimAndRun(*latest)
	}
}

// report gives err to the scheduler's error handler, as the failure of a task,
// or to the log if the scheduler takes no more tasks.
func (j *Job) report(err error) {
	err = fmt.Errorf("pgclaim %q: %w", j.name, err)
	task, refused := j.s.Submit(func(context.Context) error { return err }, j.ownOpts...)
	if refused != nil || task.State() == scheduler.Canceled {
		slog.Error("pgclaim failed", "task", j.name, "error", err)
	}
}
