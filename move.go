package scheduler

import (
	"github.com/scheduler/scheduler/internal/cadence"
	"github.com/scheduler/scheduler/internal/clock"
)

// This file holds the ways in which a task that has not ended gets another time
// or place. Each needs the lock of the task's shard, and ends in Task.wait unless
// the task can stay where it is.

// move gives a fresh or waiting task a new due time, and its own place among
// ties again. It reports false if a shutdown cancels the task instead.
func (t *Task) move(due, now instant) bool {
	s, h := t.scheduler(), t.history()
	if (h == nil || h.seq == t.seq) && !s.IsShutdown() && s.queue.canStay(t, due) {
		t.due.set(due, !t.isSimple())
		return true
	}
	if h != nil && h.seq != t.seq {
		t.withdraw() // first, since its container may be ordered by seq
		t.seq = h.seq
	}
	return t.requeue(due, now)
}

// requeue is move, except that a make-up run stays behind its ties.
func (t *Task) requeue(due, now instant) bool {
	if t.state == fresh {
		t.due.set(due, true)
		return true
	}
	t.withdraw()
	return t.wait(due, now)
}

// reset is Task.Reset.
func (t *Task) reset(due, now instant) bool {
	terms := t.scheduler().terms.Load()
	if !t.hasFuture() || terms.pins(t, due, now) {
		return false
	}
	if t.setSlot(due); t.state == running {
		return terms.phase == accepting || terms.fate(t, due, now) != dropped
	}
	return t.move(due, now)
}

// aim gives a one-shot that has yet to run a new slot. Unlike reset it applies
// the jitter, though not beyond latest.
func (t *Task) aim(slot, latest, now instant) {
	if t.setSlot(slot); t.cadence() != nil {
		slot = t.cadence().AimBy(min(now, slot), latest)
	}
	t.move(slot, now)
}

// setSlot makes the next run stand for slot, at which the caller makes it due.
func (t *Task) setSlot(slot instant) {
	switch m := t.more.Load(); {
	case m == nil:
	case m.cadence != nil:
		m.cadence.Reset(slot)
	default:
		m.slot = 0
	}
}

// leaveSlot is called before the due time of a task without a cadence is moved
// off the slot that its run stands for.
func (t *Task) leaveSlot() {
	if m := t.needMore(); m.slot == 0 {
		m.slot = t.due.get()
	}
}

// slot returns when a task that has yet to run would be due without jitter.
func (t *Task) slot() instant {
	switch m := t.more.Load(); {
	case m != nil && m.cadence != nil:
		return m.cadence.Slot()
	case m != nil && m.slot != 0:
		return m.slot
	}
	return t.due.get()
}

// hold keeps t out of the queue, for the reason that f is, until release.
func (t *Task) hold(f flags) {
	if t.flags |= f; t.state == waiting {
		t.requeue(t.due.seal(), 0) // out of the queue, the time does not matter
	}
}

// release undoes hold for a task that is not running, and makes it due at due.
func (t *Task) release(f flags, due, now instant) {
	t.flags &^= f
	if due != t.due.get() && t.cadence() == nil {
		t.leaveSlot()
	}
	t.requeue(due, now)
}

// succeed lets a blocked task take the place of before, which is ending.
func (t *Task) succeed(before *Task) {
	t.flags |= before.flags & charged
	before.flags &^= charged
	now := t.scheduler().queue.clock.Now()
	t.release(blocked, max(t.due.get(), now), now)
}

// resume is Task.Resume. It lets go of the lock if it has to ask a trigger.
func (t *Task) resume() bool {
	sh, s := t.shard(), t.scheduler()
	for t.is(paused) && t.hasFuture() {
		if t.state == running {
			t.flags &^= paused
			return true
		}
		if t.state == waiting && s.IsShutdown() {
			break // the shutdown is about to cancel it
		}
		c := t.cadence()
		now := s.read(c, s.queue.clock.Now())
		due, dropped := max(t.due.get(), now.Now), 0
		switch {
		case c.Asks():
			before, trial := *c, c.Clone()
			due, dropped = trial.Resume(t.due.get(), now, sh.askAside)
			if *c != before || t.status() != Paused || s.IsShutdown() {
				continue // another call came while the trigger was being asked
			}
			*c = trial
		case c != nil:
			due, dropped = c.Resume(t.due.get(), now, nil)
		}
		sh.missed += uint64(dropped)
		t.release(paused, due, now.Now)
		return true
	}
	return false
}

// read returns now as fully as the cadence c needs it. c may be nil.
func (s *Scheduler) read(c *cadence.Cadence, now instant) clock.Reading {
	if c.ReadsWall() {
		return s.queue.clock.Read()
	}
	return clock.Reading{Now: now}
}

// retime corrects a waiting task's due time for steps of the wall clock.
func (t *Task) retime(now clock.Reading) {
	if c := t.cadence(); t.state == waiting && c.FollowsWall() {
		t.requeue(c.Retime(t.due.get(), now), now.Now)
	}
}
