package cadence

import (
	"math"
	"time"

	"github.com/scheduler/scheduler/internal/clock"
)

// This file decides which slots get no run.

// choose moves to the slot that a run which starts now stands for, and says
// whether that run is to happen.
func (c *Cadence) choose(due instant, now clock.Reading, forced bool, ask Ask) (v Verdict, dropped int, err error) {
	if c.forfeited && !forced {
		dropped, err = c.seek(c.resumed-1, now, ask)
		return Pass, dropped + 1, err
	}
	if c.rules.Policy(c.kind) == Coalesce {
		dropped, err = c.coalesce(due, now, ask)
	} else if c.resumed != 0 {
		dropped, err = c.seek(c.resumed, now, ask)
	}
	switch within := c.rules.StartWithin; {
	case err != nil || forced || within == 0 || c.lateness(now) <= within:
		return Call, dropped, err
	case c.kind == Once:
		return Late, 0, nil
	default:
		// The slots that follow this one may be too old as well.
		more, err := c.seek(now.Now-c.shift-instant(within)-1, now, ask)
		if err == nil && c.stepToPassed(now, ask) {
			return Call, dropped + more + 1, nil // in the queue again, this slot would grow too old as well
		}
		return Pass, dropped + more + 1, err
	}
}

// stepToPassed moves one slot on if that slot has passed too, jitter aside, and
// reports whether it did. A trigger's fault is left for Advance to find.
func (c *Cadence) stepToPassed(now clock.Reading, ask Ask) bool {
	switch w := c.wall; {
	case c.kind == FixedRate && c.slot.Add(c.period) <= now.Now-c.shift:
		c.slot = c.slot.Add(c.period)
		return true
	case c.kind == Triggered && !w.offGrid:
		next, _ := w.next(w.slot, ask)
		if !next.IsZero() && now.Wall().Sub(next) >= time.Duration(c.shift) {
			w.moveTo(next)
			return true
		}
	}
	return false
}

// lateness returns how long ago the current slot was, jitter aside.
func (c *Cadence) lateness(now clock.Reading) time.Duration {
	if c.wall != nil && !c.wall.offGrid {
		return now.Wall().Sub(c.wall.slot) - time.Duration(c.shift)
	}
	return time.Duration(now.Now - c.shift - c.slot)
}

// coalesce moves to the latest slot that has passed.
func (c *Cadence) coalesce(due instant, now clock.Reading, ask Ask) (dropped int, err error) {
	if c.shift == 0 {
		return c.seek(now.Now, now, ask)
	}
	// Jitter misses no slot, so judge by when the run would have been due, and
	// would have started, without it. If a slot lies between the two, a stall
	// held the run up, and the end of a stall does not move with the jitter.
	if dropped, err = c.seek(due-c.shift, now, ask); err != nil {
		return dropped, err
	}
	stalled, err := c.seek(now.Now-c.shift, now, ask)
	if stalled == 0 || err != nil {
		return dropped + stalled, err
	}
	c.shift = 0
	rest, err := c.seek(now.Now, now, ask)
	return dropped + stalled + rest, err
}

// skip passes over the slots that are to get no run after one that returns now.
func (c *Cadence) skip(now clock.Reading, ran bool, ask Ask) (dropped int, err error) {
	before := c.resumed
	if c.rules.Policy(c.kind) == Skip {
		before = now.Now - c.shift
	}
	if !ran || before == 0 {
		return 0, nil
	}
	return c.seek(before-1, now, ask)
}

// seek moves to the latest slot that is not after limit, and returns how many
// slots it moved.
func (c *Cadence) seek(limit instant, now clock.Reading, ask Ask) (int, error) {
	switch {
	case c.kind == Triggered:
		return c.wall.seek(limit, now, ask)
	case c.kind != FixedRate || limit-c.slot < instant(c.period):
		return 0, nil
	}
	n := (limit - c.slot) / instant(c.period)
	c.slot += n * instant(c.period)
	return clampCount(int64(n)), nil
}

// clampCount leaves room to add a few counts, even in 32 bits.
func clampCount(n int64) int { return int(min(n, math.MaxInt/4)) }
