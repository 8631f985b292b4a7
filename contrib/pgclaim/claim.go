package pgclaim

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync/atomic"
	"time"

	"github.com/scheduler/scheduler"
)

const (
	// maxErrorBytes caps the text of a failure in the table.
	maxErrorBytes = 1000

	// stallAfter is how long a run may hold back its job's next one without a warning.
	stallAfter = time.Minute
)

// A claim is this replica's hold on one slot, from the write that won it, through
// all its attempts, to the write that records its end.
type claim struct {
	job     *Job
	token   string
	slot    time.Time
	startBy int64 // StartWithin's limit
	task    *scheduler.Task

	// Workers and the expiry timer share these with the loop.
	safeUntil   atomic.Pointer[time.Time] // no attempt may go on after this, unless the lease is renewed
	called      atomic.Bool               // the job's function has been called
	succeeded   atomic.Bool               // and has succeeded, so the slot must not run again
	interrupted atomic.Bool               // the last attempt's context was canceled
	withdrawn   atomic.Bool               // the task was stopped so that another replica can have the slot
	lost        atomic.Bool               // the lease ran short, or went to another replica
	paused      atomic.Bool               // a Pause holds back the slot
	end         atomic.Pointer[taskEnd]

	// The rest belongs to the loop's goroutine.
	state, failure string // as they are to be recorded
	rowSlot        int64
	untouched      bool // no earlier claimant started the slot
	won            time.Time
	patience       time.Duration // how long the task may wait for a worker
	expiry         *time.Timer
	writeAt        time.Time // of the next renewal, or the next try to record the end
	giveUpAt       time.Time // once the job has stopped, the end of those tries
	unanswered     bool      // a try to record the end got no reply
	unsure         bool      // a write was not applied, and only the row can tell why
	superseded     bool      // the row has another claim
	wanted         int64     // since when the job's next run is due
	lossReported   bool
	stallReported  bool
}

type taskEnd struct {
	at       time.Time
	cutShort bool // the scheduler was shutting down, or the job had been canceled
}

// start runs the slot that s has won, by a statement sent at the given time.
func (j *Job) start(s *step, sent time.Time, seat seat) {
	p := &j.planner
	c := &claim{
		job: j, token: p.token, slot: p.scheduled(s.row), startBy: never, rowSlot: s.row.slot,
		state: stateRunning, untouched: s.untouched, won: time.Now(), patience: seat.patience(j.withdrawn), wanted: s.wake,
	}
	j.claim, j.doubted = c, 0
	p.token, p.origin = rand.Text(), s.row.cursor()
	slot := scheduler.Slot{Time: c.slot, Ended: func(*scheduler.Task) { c.ended() }}
	if s.row.manual == 0 {
		slot.Missed = clampCount(s.row.missed)
		if s.untouched {
			c.startBy = p.startBy(s.row.slot)
		}
	}
	c.renewed(sent)

	var err error
	if !j.isStopped() {
		c.task, err = j.feed.Run(slot, c.attempt, j.opts...)
	}
	if c.task == nil {
		c.ended()
		c.handBack()
		switch {
		case errors.Is(err, scheduler.ErrShutdown):
			j.end(errShutdown, false)
		case err != nil:
			j.host.ahead, c.wanted = 0, later(time.Now().UnixNano(), pollInterval)
			if seat != seatAhead {
				j.complain(fmt.Errorf("run slot %v: %w", c.slot, err))
			}
		}
		return
	}
	j.setTask(c.task)
	c.expiry = time.AfterFunc(time.Until(*c.safeUntil.Load()), func() { c.lose(c.task) })
}

// attempt is the function of the slot's task.
func (c *claim) attempt(ctx context.Context) error {
	if c.succeeded.Load() {
		return nil // a decorator failed after the job's function had succeeded
	}
	run, _ := scheduler.RunInfo(ctx)
	switch {
	case time.Now().After(*c.safeUntil.Load()):
		c.lose(run.Task)
	case c.job.isStopped(), c.paused.Load(), run.Attempt == 1 && nanos(run.Started) > c.startBy:
		c.withdrawn.Store(true)
		run.Task.Cancel()
	default:
		c.called.Store(true)
		defer func() { c.interrupted.Store(errors.Is(ctx.Err(), context.Canceled)) }()
		err := c.job.fn(ctx)
		c.succeeded.Store(scheduler.Outcome(ctx, err) == scheduler.Succeeded)
		return err
	}
	c.interrupted.Store(true) // whatever a decorator makes of the error
	return scheduler.ErrCanceled
}

// ended tells the loop that the task has ended.
func (c *claim) ended() {
	c.end.Store(&taskEnd{time.Now(), c.job.s.IsShutdown() || c.job.isCanceled()})
	c.job.loop.poke()
}

// lose cancels the task because the lease cannot be relied on. The expiry timer
// calls it, so it does not depend on the loop, which may be waiting for the database.
func (c *claim) lose(task *scheduler.Task) {
	if c.end.Load() == nil && !c.succeeded.Load() {
		c.lost.Store(true)
		task.Cancel()
		c.job.loop.poke()
	}
}

// renewed notes a lease that was set by a statement sent at the given time. It
// counts from then, since the database's count starts later.
func (c *claim) renewed(sent time.Time) {
	conf := c.job.planner.config
	safeUntil := sent.Add(conf.lease - conf.beat())
	c.safeUntil.Store(&safeUntil)
	c.writeAt = sent.Add(conf.beat())
	if c.expiry != nil {
		c.expiry.Reset(time.Until(safeUntil))
	}
}

// review looks after a claim whose task had not ended when it was last seen.
func (c *claim) review(now time.Time) {
	end := c.end.Load()
	if c.lost.Load() && !c.lossReported {
		c.lossReported = true
		c.job.report(fmt.Errorf("slot %v: %w", c.slot, ErrLeaseLost))
	}
	if end != nil {
		c.conclude(end)
		return
	}
	switch info := c.task.Info(); {
	case isQueued(info):
		wait := min(c.won.Add(c.patience).Sub(now), time.Duration(c.startBy-now.UnixNano()))
		if wait > 0 && !c.paused.Load() {
			c.job.loop.wakeIn(wait)
		} else {
			c.withdrawn.Store(true)
			c.task.Stop()
		}
	case c.paused.Load():
		c.task.Pause() // this holds back a waiting retry; attempt refuses one that comes too soon for that
	case info.State == scheduler.Running:
		c.warnOfStall(info.Started, now)
	}
}

// isQueued reports whether a task waits for a worker to start its first attempt.
func isQueued(info scheduler.TaskInfo) bool {
	return info.State == scheduler.Pending && info.Attempt == 1
}

func (c *claim) warnOfStall(started, now time.Time) {
	timeout := c.job.planner.Timeout
	heldBack := max(c.wanted, started.UnixNano())
	if c.stallReported || now.UnixNano() < later(heldBack, stallAfter) {
		return
	}
	if timeout > 0 && later(started.UnixNano(), timeout) <= heldBack {
		return // the scheduler has warned of a run that outlasts its Timeout
	}
	c.stallReported = true
	c.job.warn("scheduler: a run holds back its job's next slot on every replica", "slot", c.slot, "age", now.Sub(started).Round(time.Second))
}

// conclude decides what the end of the task means for the slot and for the job.
func (c *claim) conclude(end *taskEnd) {
	j, state := c.job, c.task.State()
	c.expiry.Stop()
	c.writeAt = time.Time{}
	j.setTask(nil)
	// A failure during a shutdown or a cancellation may be its doing, so it is not final.
	disturbed := end.cutShort || c.lost.Load()
	switch {
	case c.succeeded.Load(), state == scheduler.Succeeded && !c.interrupted.Load() && (c.called.Load() || !disturbed):
		c.state = stateSucceeded
	case state == scheduler.Failed && !c.interrupted.Load() && !disturbed:
		c.state, c.failure = stateFailed, describe(c.task.Err())
	default:
		c.handBack()
	}
	if state == scheduler.Canceled && !c.withdrawn.Load() && !c.lost.Load() {
		j.end(c.task.Err(), false) // or this replica would claim the slot again at once
	}
	if c.withdrawn.Load() {
		j.withdrawn++
	} else {
		j.withdrawn = 0
	}
	j.host.noteEnd(c.complete() && end.at.Sub(c.won) < quickRun)
}

func (c *claim) handBack() {
	c.state, c.writeAt, c.wanted = stateHandedBack, time.Time{}, time.Now().UnixNano()
	if c.untouched && !c.called.Load() {
		c.state = stateUnstarted
	}
}

func (c *claim) complete() bool { return c.state == stateSucceeded || c.state == stateFailed }

func (c *claim) sinceEnd() time.Duration {
	if end := c.end.Load(); end != nil {
		return time.Since(end.at)
	}
	return 0
}

// describe returns an error's text in a form that the table can take.
func describe(err error) string {
	const cut = "..."
	text := fmt.Sprint(err) // unlike err.Error, this survives a nil pointer
	text = strings.ToValidUTF8(strings.ReplaceAll(text, "\x00", "\uFFFD"), "\uFFFD")
	if len(text) > maxErrorBytes {
		text = strings.ToValidUTF8(text[:maxErrorBytes-len(cut)], "") + cut
	}
	return text
}

func clampCount(n int64) int { return int(min(n, math.MaxInt32)) }
