package model

import (
	"math"
	"time"

	"github.com/scheduler/scheduler"
)

// This file says which slot each run stands for, and when it is due.

// A grid is the slots of a periodic task.
type grid struct {
	period time.Duration
	epoch  time.Duration // how long before time 0 a trigger's grid starts
	last   time.Duration // a trigger has no slot after this
	fault  traits        // and then fails so, or returns the zero time if this is 0
}

// A newTrigger is the argument of SetTrigger, and its first slot after that call.
type newTrigger struct {
	grid
	first time.Duration
}

// slotAfter is Every(g.period).Next.
func (g grid) slotAfter(after time.Duration) time.Duration {
	if g.period == forever {
		return forever
	}
	return later(after, g.period-(after+g.epoch)%g.period)
}

// slotAt returns the latest slot that is not after limit, from t.slot on.
func (t *task) slotAt(limit time.Duration) time.Duration {
	if t.kind < fixedRate || t.offGrid || limit <= t.slot {
		return t.slot
	}
	return t.slot + (min(limit, t.last)-t.slot)/t.period*t.period
}

// dropSlots moves to slotAt(limit). To find it, a trigger is asked for one
// more, which can be the one too many.
func (t *task) dropSlots(limit time.Duration) (dropped count, fault bool) {
	if slot := t.slotAt(limit); slot > t.slot {
		n, counted := uint64((slot-t.slot)/t.period), uint64(math.MaxInt/4)
		if t.kind == triggered {
			counted = 1000
		}
		t.slot, dropped = slot, count{min(n, counted), n}
	}
	return dropped, t.fault != 0 && !t.offGrid && t.slot < limit && t.slotAfter(t.slot) > t.last
}

func (m *model) countMissed(t *task, dropped count) {
	t.missed.add(dropped)
	m.missed.add(dropped)
}

// chooseSlot moves to the slot that a run which starts now stands for.
func (m *model) chooseSlot(t *task) (dropped count, fault bool) {
	limit := t.resumedAt
	if t.onMissed == scheduler.Coalesce {
		if t.slotAt(m.now-t.shift) > t.slotAt(t.due-t.shift) {
			t.shift = 0 // a stall held it up, and would have without jitter too
		}
		limit = m.now - t.shift
	}
	return t.dropSlots(limit)
}

// tooLate reports whether StartWithin drops a run that would start now.
func (m *model) tooLate(t *task) bool {
	return t.startWithin > 0 && !t.flushed && m.now-t.shift-t.slot > t.startWithin
}

// passOver drops the current slot, and all others before a time. It stops on the last of them.
func (t *task) passOver(before time.Duration) (dropped count, fault bool) {
	dropped, fault = t.dropSlots(before - 1)
	dropped.add(count{1, 1})
	return dropped, fault
}

// overruled reports whether a call during the run has decided the next slot.
func (t *task) overruled() bool { return t.resetTo != 0 || t.newPeriod || t.newTrigger != nil }

// slotFollowing returns the slot after t's, which may be past a trigger's last.
func (m *model) slotFollowing(t *task) time.Duration {
	switch {
	case t.kind == fixedDelay:
		return later(m.now, t.period)
	case t.offGrid:
		return t.slotAfter(m.now)
	}
	return later(t.slot, t.period)
}

// nextSlot moves a periodic task on, after a run that returns now or a slot that
// got none. over means that no run is to follow.
func (m *model) nextSlot(t *task, ran bool) (dropped count, over, fault bool) {
	before := t.resumedAt
	if t.onMissed == scheduler.Skip {
		before = m.now - t.shift
	}
	t.failures, t.lastReturn, t.resumedAt, t.forfeited = 0, m.now, 0, false
	if ran {
		if t.runs++; t.runs == t.maxRuns {
			return count{}, true, false
		}
	}
	if t.overruled() {
		return count{}, false, false
	}
	if ran {
		dropped, _ = t.dropSlots(before - 1)
	}
	t.slot, t.offGrid = m.slotFollowing(t), false
	return dropped, t.slot > t.last && t.fault == 0, t.slot > t.last && t.fault != 0
}

// applyPeriod starts a new grid one period after the last slot or return, or now.
func (m *model) applyPeriod(t *task) {
	from := t.lastSlot
	if t.kind == fixedDelay {
		from = t.lastReturn
	}
	t.newPeriod = false
	t.regrid(max(later(from, t.period), m.now))
}

// applyTrigger moves to the first slot of a new trigger, which may have passed during a run.
func (m *model) applyTrigger(t *task, n newTrigger) {
	t.grid, t.newTrigger, t.offGrid = n.grid, nil, false
	if t.regrid(n.first); t.onMissed == scheduler.Skip && n.first < m.now {
		t.resumedAt, t.forfeited = m.now, true
	}
}

func (t *task) regrid(slot time.Duration) {
	t.slot, t.shift, t.resumedAt, t.forfeited = slot, 0, 0, false
}

func (m *model) jitter(t *task) time.Duration {
	if t.jitter == 0 {
		return 0
	}
	return m.roll(t.jitter)
}

// aim makes t due at its slot, plus jitter, or now if that has passed.
func (m *model) aim(t *task) (passed bool) {
	t.drawn = m.jitter(t)
	due := later(t.slot, t.drawn)
	t.due, t.onWall = max(due, m.now), t.wall
	t.shift = t.due - max(t.slot, m.now-t.shift)
	return due < m.now
}

// hasten brings t's next attempt forward to a time, unless it is due sooner. Its slot stays.
func (t *task) hasten(to time.Duration) {
	if t.onWall = false; t.due > to {
		t.due, t.shift = to, max(t.shift-(t.due-to), 0)
	}
}

// restart puts the next attempt, and the grid, at due.
func (t *task) restart(due time.Duration) {
	t.regrid(due)
	t.due, t.rank, t.offGrid, t.onWall = due, t.order, t.kind == triggered, false
}
