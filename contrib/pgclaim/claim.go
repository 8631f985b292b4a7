package pgclaim

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/scheduler/scheduler"
)

// A claim is this replica's hold on one slot, through all its attempts.
type claim struct {
	job   *Job
	db    *pgxpool.Pool
	token string

	completed   atomic.Bool // the slot must not run again
	recorded    atomic.Bool // the database knows how the claim ended
	interrupted atomic.Bool // the last attempt was canceled
	lost        atomic.Bool // the lease ran short, or went to another replica
}

// claimAndRun tries to claim slot. If it wins, it returns when the slot's task
// has ended and the claim is settled.
func (j *Job) claimAndRun(slot time.Time) error {
	db, err := j.claimer.reserve.open(j.claimer.Pool)
	if err != nil {
		return err
	}
	defer j.claimer.reserve.close()
	c := &claim{job: j, db: db, token: rand.Text()}

	ctx, cancel := context.WithTimeout(j.stopped, j.timeout())
	defer cancel()
	sent := time.Now()
	won, err := claimSlot(ctx, db, j.name, slot, c.token, j.lease)
	if err != nil {
		return fmt.Errorf("claim slot %v: %w", slot, err)
	}
	if !won {
		return nil
	}
	defer c.settle()

	task, err := j.s.ScheduleAt(slot, c.attempt, j.runOpts...)
	if errors.Is(err, scheduler.ErrShutdown) {
		j.stop(errShutdown)
	}
	if err != nil {
		return fmt.Errorf("run slot %v: %w", slot, err)
	}
	c.hold(task, sent)

	// After a shutdown the scheduler retries nothing, so a failure proves nothing
	// final. Ask only now, since the shutdown may come just as an attempt returns.
	shutdown := j.s.IsShutdown()
	if task.State() != scheduler.Canceled && !c.interrupted.Load() && !shutdown {
		c.completed.Store(true)
	}
	switch {
	case c.lost.Load():
		j.report(fmt.Errorf("slot %v: %w", slot, ErrLeaseLost))
	case task.State() == scheduler.Canceled:
		j.stop(task.Err()) // or this replica would claim the slot again at once
	case shutdown:
		j.stop(errShutdown)
	}
	return nil
}

// attempt is the function of the slot's task.
func (c *claim) attempt(ctx context.Context) error {
	if c.job.stopped.Err() != nil {
		run, _ := scheduler.RunInfo(ctx)
		run.Task.Cancel()
		return scheduler.ErrCanceled
	}
	if c.completed.Load() {
		return nil // a decorator failed after fn had succeeded, and the lease is gone
	}
	defer func() { c.interrupted.Store(errors.Is(ctx.Err(), context.Canceled)) }()
	err := c.job.fn(ctx)
	if err == nil || err == scheduler.ErrFinished { //nolint:errorlint // the scheduler compares with ==
		// Record the success here, where Shutdown waits for it.
		c.completed.Store(true)
		c.record()
	}
	return err
}

// hold renews the lease, claimed by a statement sent at the given time, until
// task ends. It cancels task a beat before the lease could end. That counts
// from before a statement was sent, since the database's count starts later.
func (c *claim) hold(task *scheduler.Task, sent time.Time) {
	j := c.job
	defer context.AfterFunc(j.stopped, func() { task.Stop() })()
	defer context.AfterFunc(j.canceled, func() { task.Cancel() })()
	lose := func() {
		if !c.completed.Load() {
			c.lost.Store(true)
			task.Cancel()
		}
	}
	safe := j.lease - j.beat()
	expiry := time.AfterFunc(safe-time.Since(sent), lose)
	defer expiry.Stop()

	for {
		select {
		case <-task.Done():
			return
		case <-time.After(j.beat() - time.Since(sent)):
		}
		sent = time.Now()
		switch held, err := c.setLease(&j.lease); {
		case err != nil:
			j.report(fmt.Errorf("renew lease: %w", err))
		case held:
			expiry.Reset(safe - time.Since(sent))
		default:
			lose()
		}
	}
}

// settle records the end of the claim, trying for as long as the job lives.
func (c *claim) settle() {
	for !c.recorded.Load() && !c.record() {
		select {
		case <-time.After(c.job.beat()):
		case <-c.job.stopped.Done():
			return
		}
	}
}

// record marks the slot as completed, or else ends the lease now, so that any
// replica can take the slot over.
func (c *claim) record() bool {
	var lease *time.Duration
	if !c.completed.Load() {
		lease = new(time.Duration)
	}
	_, err := c.setLease(lease)
	if err != nil {
		c.job.report(fmt.Errorf("end claim: %w", err))
	}
	c.recorded.Store(err == nil)
	return err == nil
}

// setLease works after the job has stopped, since a run may still be returning.
func (c *claim) setLease(lease *time.Duration) (held bool, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), c.job.timeout())
	defer cancel()
	return setLease(ctx, c.db, c.job.name, c.token, lease)
}
