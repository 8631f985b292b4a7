package pgclaim

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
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
	trigger scheduler.Trigger
	zone    *time.Location // of the trigger's slots
	started time.Time
	fn      scheduler.Func

	runOpts, reportOpts []scheduler.TaskOption

	position atomic.Pointer[position] // by this replica's clock
	wake     chan struct{}            // signals a new position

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

// Wait waits for Done, or returns ctx's error. It returns nil if the trigger has
// no slot left for any replica to run, and otherwise why the job ended: an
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
	next, err := ask(j.trigger, run.Scheduled)
	if err != nil {
		next = run.Scheduled // not the last slot: the ticker is about to fail for the same reason
	}
	j.position.Store(&position{run.Scheduled, next})
	select {
	case j.wake <- struct{}{}:
	default:
	}
	return nil
}

// serve is the job's goroutine.
func (j *Job) serve(ticker *scheduler.Task) {
	var watcher sync.WaitGroup
	watcher.Go(func() { j.stop(ticker.Wait(j.stopped)) })
	j.err = j.loop()
	j.Cancel()
	ticker.Stop()
	watcher.Wait()
	close(j.done)
}

var errShutdown = fmt.Errorf("%w: %w", scheduler.ErrCanceled, scheduler.ErrShutdown)

// loop takes a step at the start, at each slot and whenever a step asks for
// another. When idle it takes one each lease, so that it sees any claim by the
// time that claim's lease ends.
func (j *Job) loop() error {
	for j.stopped.Err() == nil {
		p := j.position.Load()
		wait, err := j.step(p.slot)
		switch {
		case err != nil:
			wait = j.beat()
			if j.stopped.Err() == nil {
				j.report(err)
			}
		case wait == idle && p.next.IsZero():
			return nil
		case wait == idle:
			wait = j.lease
		}
		select {
		case <-j.wake:
		case <-time.After(wait):
		case <-j.stopped.Done():
		}
	}
	return context.Cause(j.stopped)
}

// idle is the wait of a step that found no slot open or held.
const idle time.Duration = -1

// step reads the name's row and goes for the slot that is open, if any. It
// returns how long to wait before the next step.
func (j *Job) step(latest time.Time) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(j.stopped, j.timeout())
	defer cancel()
	r, err := readRow(ctx, j.claimer.Pool, j.name)
	switch {
	case err != nil:
		return 0, fmt.Errorf("read claim: %w", err)
	case r.slot.IsZero(), r.unclaimed && r.slot.After(j.started):
		return 0, register(ctx, j.claimer.Pool, j.name, slices.MinFunc([]time.Time{j.started, r.now}, time.Time.Compare))
	case r.leaseUntil != nil && r.leaseUntil.After(r.now):
		return min(r.leaseUntil.Sub(r.now), j.beat()), nil
	case r.leaseUntil != nil && r.slot.After(time.Now()):
		return j.beat(), nil // abandoned, but not yet due by this replica's clock
	case r.leaseUntil != nil:
		return 0, j.claimAndRun(r.slot.In(j.zone)) // abandoned: it goes before any later slot
	case !latest.After(r.slot):
		return idle, nil
	case latest.Sub(r.now) > maxSkew:
		return 0, fmt.Errorf("slot %v is %v ahead of the database's clock", latest, latest.Sub(r.now).Round(time.Second))
	default:
		return 0, j.claimAndRun(latest)
	}
}

// report gives err to the scheduler's error handler, as the failure of a task,
// or to the log if the scheduler refuses or cancels that task.
func (j *Job) report(err error) {
	err = fmt.Errorf("pgclaim %q: %w", j.name, err)
	log := func() { slog.Error("pgclaim failed", "task", j.name, "error", err) }
	task, refused := j.s.Submit(func(context.Context) error { return err }, j.reportOpts...)
	if refused != nil {
		log()
		return
	}
	go func() {
		if <-task.Done(); task.State() == scheduler.Canceled {
			log()
		}
	}()
}
