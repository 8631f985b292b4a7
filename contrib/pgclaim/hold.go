package pgclaim

import (
	"fmt"
	"time"
)

// hold renews the leases that are due for it, and records the ends of runs.
func (l *loop) hold() error {
	now := time.Now()
	var claims []*claim
	var needed bool
	for _, j := range l.jobs {
		c := j.claim
		if c == nil || c.superseded {
			continue
		}
		wait := c.writeAt.Sub(now)
		l.wakeIn(wait)
		needed = needed || wait <= 0
		// Renewals that are nearly due go along, so that they come to share a statement.
		if wait <= 0 || c.state == stateRunning && wait < l.beat()/2 {
			claims = append(claims, c)
		}
	}
	if !needed {
		return nil
	}

	applied := make([]bool, len(claims))
	err := l.send("renew or end claims", holdRows(l.config, claims, applied))
	for i, c := range claims {
		switch {
		case err != nil && c.state != stateRunning:
			c.unanswered = true
		case err != nil:
		case !applied[i]:
			c.unsure, c.writeAt = true, time.Now().Add(l.retry()/4)
		case c.state == stateRunning:
			c.renewed(now)
		default:
			c.job.release()
		}
	}
	return err
}

// check compares a claim with its row, which is the zero row if there is none.
func (c *claim) check(r row) {
	j := c.job
	c.unsure = false
	if r.token == c.token && r.state == stateRunning && r.leaseUntil != 0 {
		paused := r.slotPaused()
		if c.paused.Swap(paused) && !paused && c.task != nil {
			c.task.Resume()
		}
		if r.requested != 0 && c.state == stateRunning {
			c.wanted = min(c.wanted, r.local(r.requested))
		}
		return
	}

	c.superseded = true
	switch {
	case c.state == stateRunning:
		c.lost.Store(true)
		c.lose(c.task)
	case !c.complete(), c.lossReported, r.token == c.token && r.state == c.state:
	case !c.unanswered || r.slot <= c.rowSlot:
		j.report(fmt.Errorf("slot %v was taken over before its end was recorded: %w", c.slot, ErrLeaseLost))
	case time.Now().After(*c.safeUntil.Load()):
		// Within the lease, a later claim shows that a try without a reply succeeded.
		// After it, a takeover would have left the same row.
		j.report(fmt.Errorf("slot %v may have been taken over before its end was recorded: %w", c.slot, ErrLeaseLost))
	}
}

// release forgets a claim that needs no further write.
func (j *Job) release() {
	now := time.Now().UnixNano()
	j.wake, j.watch = max(j.claim.wanted, now), false
	if j.wake == never || j.claim.superseded {
		j.wake = now // the row tells whether the job is over
	}
	j.claim = nil
}

// letGo reports whether a job that has stopped may be retired. First its task
// must end and that must be recorded, but an outage does not hold it for long:
// the price of giving up is that the slot waits out its lease and runs again.
func (l *loop) letGo(j *Job, now time.Time) bool {
	if j.claim == nil && j.doubted != 0 {
		j.claim, j.doubted = &claim{job: j, token: j.planner.token}, 0
		j.claim.handBack()
	}
	c := j.claim
	switch {
	case c == nil:
		return true
	case c.state == stateRunning:
		return false
	case c.giveUpAt.IsZero():
		c.giveUpAt, l.retryAt = now.Add(2*l.timeout()), time.Time{}
		return false
	case now.Before(c.giveUpAt):
		return false
	}
	if !c.slot.IsZero() { // a claim in doubt has none, and its failed statement has been reported
		j.report(fmt.Errorf("slot %v: the job ended before it could record the slot as %s: %w", c.slot, c.state, ErrLeaseLost))
	}
	j.claim = nil
	return true
}
