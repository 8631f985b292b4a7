package cadence

import (
	"time"

	"github.com/scheduler/scheduler/internal/clock"
)

// This file holds the changes that come from outside a task's own rhythm. Those
// that take a due time are for a waiting attempt, and return its new one.

// Reset moves the next attempt to due, and restarts the grid from there.
func (c *Cadence) Reset(due clock.Instant) {
	if c.busy {
		c.resetTo = due
		return
	}
	c.slot, c.shift, c.resumed, c.forfeited = due, 0, 0, false
	if c.wall != nil {
		c.wall.awaited, c.wall.offGrid = false, true
	}
}

// heedReset applies the Reset that came during an attempt.
func (c *Cadence) heedReset(now instant) Plan {
	due := c.resetTo
	c.resetTo = 0
	c.Reset(due)
	return Plan{Due: max(due, now), Behind: due < now}
}

// Hasten brings an attempt forward to at, unless it is due sooner. It still
// stands for the same slot.
func (c *Cadence) Hasten(due, at clock.Instant) clock.Instant {
	if c.wall != nil {
		c.wall.awaited = false
	}
	if due > at {
		c.shift = max(c.shift-(due-at), 0)
	}
	return min(due, at)
}

// SetPeriod changes a fixed rate or delay.
func (c *Cadence) SetPeriod(period time.Duration, due, now clock.Instant) clock.Instant {
	c.period = period
	switch {
	case c.busy || c.retries > 0:
		c.newPeriod, c.resetTo = true, 0
	case c.lastSlot != 0:
		c.applyPeriod(now)
		return c.Aim(now)
	}
	return due
}

// applyPeriod starts a new grid one period after the last run, or now.
func (c *Cadence) applyPeriod(now instant) {
	from := c.lastSlot
	if c.kind == FixedDelay {
		from = c.lastReturn
	}
	c.newPeriod, c.shift, c.resumed, c.forfeited = false, 0, 0, false
	c.slot = max(from.Add(c.period), now)
}

// SetTrigger makes c follow the trigger of other, which On has just returned.
func (c *Cadence) SetTrigger(other Cadence, due, now clock.Instant) clock.Instant {
	if c.busy || c.retries > 0 {
		c.wall.successor, c.resetTo = other.wall, 0
		return due
	}
	c.applyTrigger(other.wall, now)
	return c.Aim(now)
}

func (c *Cadence) applyTrigger(w *wall, now instant) {
	w.claimed, c.wall = c.wall.claimed, w
	c.shift, c.resumed, c.forfeited = 0, 0, false
	if c.rules.Policy(c.kind) == Skip && w.anchor.Instant(w.slot) < now {
		c.resumed, c.forfeited = now, true // it passed during the run
	}
}

// Resume ends a pause. A due time that passed gives one run, or under Skip
// none. It also returns how many slots it dropped.
func (c *Cadence) Resume(due clock.Instant, now clock.Reading, ask Ask) (_ clock.Instant, dropped int) {
	if due = c.Retime(due, now); due > now.Now {
		if c.retries > 0 {
			c.resumed = now.Now
		}
		return due, 0
	}
	c.shift, c.resumed = 0, now.Now
	c.forfeited = c.rules.Policy(c.kind) == Skip && c.retries == 0 && c.slot < now.Now
	if !c.forfeited {
		return now.Now, 0
	}
	// Find the next slot here, so that the task does not look due meanwhile. A
	// trigger that is broken or has ended is left for Begin and Advance to find.
	trial := c.Clone()
	v, dropped, err := trial.Begin(now.Now, now, false, ask)
	if v == Pass && err == nil && trial.Advance(now, false, ask) == nil {
		if p := trial.Settle(now.Now); !p.Over {
			*c = trial
			return p.Due, dropped
		}
	}
	return now.Now, 0
}
