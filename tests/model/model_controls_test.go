package model

import (
	"slices"
	"time"

	"github.com/scheduler/scheduler"
)

// This file holds the methods that change a task.

func (m *model) stop(t *task, reason traits) bool {
	switch {
	case t.finished() || t.stopped != 0:
		return false
	case t.state == running:
		t.stopped = reason
		return t.periodic()
	case m.policy.KeepCanceled && !m.shutdown() && t.order > 0 && m.queued(t):
		m.kept = append(m.kept, t.due)
	}
	m.end(t, canceled, reason)
	return t.periodic() || !t.retrying()
}

func (m *model) cancel(t *task, reason traits) bool {
	if t.state == running && m.contextCause(t) == 0 {
		t.cause = reason
	}
	return m.stop(t, reason)
}

func (m *model) endGroup(g *group) {
	g.ended = true
	// Backward, so that no key's run is stopped before the one that waits for it.
	for _, t := range slices.Backward(slices.Clone(m.tasks)) {
		if t.group == g {
			m.cancel(t, byGroup)
		}
	}
}

// controllable reports whether t has an attempt ahead that a call can reach.
func (t *task) controllable() bool {
	return t.state == pending || t.state == running && t.periodic() && t.stopped == 0
}

func (m *model) reset(t *task, delay time.Duration) bool { return m.resetAt(t, later(m.now, delay)) }

func (m *model) resetAt(t *task, due time.Duration) bool {
	switch {
	case !t.controllable() || m.postponesFlush(t, due):
		return false
	case t.state == running:
		t.resetTo = due
		return !m.drops(t, due)
	}
	t.restart(due)
	m.applyPolicy(t)
	return !t.finished()
}

// postponesFlush reports whether moving t's next attempt to due would put off what a shutdown has promised.
func (m *model) postponesFlush(t *task, due time.Duration) bool {
	switch {
	case !m.shutdown() || t.onShutdown != flush || t.order == 0:
		return false
	case t.state == pending:
		return due > t.due
	}
	return t.flushed || due > m.now
}

func (m *model) pause(t *task) bool {
	if !t.controllable() || t.paused || m.shutdown() {
		return false
	}
	t.paused = true
	return true
}

func (m *model) resume(t *task) bool {
	if !t.controllable() || !t.paused {
		return false
	}
	t.paused = false
	switch {
	case t.state == running:
	case t.due <= m.now:
		t.due, t.shift, t.resumedAt = m.now, 0, m.now
		if t.forfeited = t.onMissed == scheduler.Skip && !t.retrying() && t.slot < m.now; t.forfeited {
			m.skipPause(t)
		}
	case t.retrying():
		t.resumedAt = m.now
	}
	return true
}

// skipPause moves t to its first slot after a pause. If the trigger has none, a
// worker has to find that out, so t stays due.
func (m *model) skipPause(t *task) {
	next := *t
	dropped, _ := next.passOver(m.now)
	next.lastSlot = next.slot
	if _, over, fault := m.nextSlot(&next, false); !over && !fault {
		*t = next
		m.countMissed(t, dropped)
		m.aim(t)
	}
}

func (m *model) setPeriod(t *task, period time.Duration) traits {
	if period <= 0 || t.kind != fixedRate && t.kind != fixedDelay || !t.controllable() {
		return invalid
	}
	if t.flushed {
		return 0
	}
	t.period = period
	switch {
	case t.state == running || t.retrying():
		t.newPeriod, t.resetTo = true, 0
	case t.lastSlot != 0:
		m.applyPeriod(t)
		m.aimAnew(t)
	}
	return 0
}

func (m *model) setTrigger(t *task, g grid) traits {
	n := newTrigger{g, g.slotAfter(m.now)}
	switch {
	case t.kind != triggered || !t.controllable() || n.first > g.last:
		return invalid
	case t.flushed:
	case t.state == running || t.retrying():
		t.newTrigger, t.resetTo = &n, 0
	default:
		m.applyTrigger(t, n)
		m.aimAnew(t)
	}
	return 0
}

// aimAnew aims the waiting task t at a new slot.
func (m *model) aimAnew(t *task) {
	before := t.due
	if m.aim(t); t.due != before {
		t.rank = t.order
		m.applyPolicy(t)
	}
}
