package model

import (
	"slices"

	"github.com/scheduler/scheduler"
)

// This file says what comes of an attempt, from its start until its worker is free.

// start begins an attempt, unless the slot is to get no run.
func (m *model) start(t *task) {
	t.state, t.cause, t.called, t.outcome = running, 0, false, 0
	t.run.due, t.run.started, t.run.attempt = t.due, m.now, t.failures+1
	if t.retrying() {
		return
	}
	var dropped count
	var fault bool
	passes := t.forfeited && !t.flushed
	if passes {
		dropped, fault = t.passOver(t.resumedAt)
	} else if dropped, fault = m.chooseSlot(t); !fault && t.periodic() && m.tooLate(t) {
		m.countMissed(t, dropped)
		dropped, fault = t.passOver(m.now - t.shift - t.startWithin)
		next := later(t.slot, t.period)
		if passes = fault || t.kind < fixedRate || t.offGrid || next > min(m.now-t.shift, t.last); !passes {
			t.slot = next // the oldest one that is still in time
		}
	}
	if fault {
		dropped.least = 0
	}
	m.countMissed(t, dropped)
	switch t.lastSlot = t.slot; {
	case fault:
		t.triggerFails()
	case passes:
		m.moveOn(t)
	default:
		t.run.scheduled, t.run.missed, t.missed = t.slot, t.missed, count{}
		if m.tooLate(t) {
			t.failure = &failure{err: isError | isLate, final: true}
		}
	}
}

// functionReturns takes what t's function did.
func (m *model) functionReturns(t *task, err traits, finishes bool) {
	t.called, t.run.returned = true, m.now
	panicked := err&isPanic != 0
	echoes := err&isContextCanceled != 0 || err&isGroup != 0 && t.group != nil && t.group.ended
	switch {
	case finishes, err == 0 && !t.periodic():
		m.end(t, succeeded, 0)
	case err == 0:
		m.moveOn(t)
	case !panicked && t.cause != 0 && echoes:
		t.gaveWay = true
		m.end(t, canceled, t.cause)
	default:
		f := &failure{err: err}
		if t.backoff.attempts > 0 && !panicked && (!t.flushed || m.phase != closing) {
			if f.retry = t.run.attempt < t.backoff.attempts; !f.retry && t.backoff.panics {
				f.err |= isPanic
			}
		}
		f.final = !f.retry && (!t.outlives(f.err) || m.lastRun(*t))
		t.outcome, t.failure = f.err, f
	}
}

// outlives reports whether t goes on after a run that failed with err.
func (t *task) outlives(err traits) bool {
	switch {
	case !t.periodic() || t.onError == stopOnError:
		return false
	case t.onError == continueOnError || t.kind == triggered:
		return true
	}
	return err&isPanic == 0
}

// lastRun reports whether the current run is the last by a flush, MaxRuns or the trigger.
func (m *model) lastRun(t task) bool {
	_, over, _ := m.nextSlot(&t, true)
	return over || t.flushed
}

func (t *task) triggerFails() { t.failure = &failure{err: t.fault, final: true} }

func (m *model) handlerReturns(t *task) {
	f := t.failure
	t.failure = nil
	switch {
	case f.final:
		m.end(t, failed, f.err)
	case f.retry:
		t.failures++
		t.due, t.rank, t.onWall = later(m.now, t.backoff.delay), t.order, false
		m.again(t)
	default:
		m.moveOn(t)
	}
}

// moveOn takes a periodic task to its next run, if there is one.
func (m *model) moveOn(t *task) {
	dropped, over, fault := m.nextSlot(t, t.called)
	if fault {
		t.triggerFails()
		return
	}
	if over || t.stopped == 0 {
		m.countMissed(t, dropped)
	}
	last := t.outcome
	if !t.called {
		last = t.past.err
	}
	switch {
	case over && last != 0:
		m.end(t, failed, last)
		return
	case over:
		m.end(t, succeeded, 0)
		return
	case t.newPeriod:
		m.applyPeriod(t)
	case t.newTrigger != nil:
		m.applyTrigger(t, *t.newTrigger)
	}
	if t.rank = t.order; m.aim(t) {
		m.makeUp(t)
	}
	m.again(t)
}

// again queues t for the attempt that has been planned, unless something that
// came during this one says otherwise.
func (m *model) again(t *task) {
	if t.resetTo != 0 {
		t.restart(t.resetTo)
		if t.resetTo = 0; t.due < m.now {
			m.makeUp(t)
		}
	}
	switch {
	case t.stopped != 0:
		m.end(t, canceled, t.stopped)
	case t.flushed && !t.retrying():
		m.end(t, canceled, byShutdown)
	default:
		m.leaveWorker(t)
		m.mergeRetry(t)
		t.state = pending
		m.applyPolicy(t)
	}
}

// makeUp makes t due now, behind all that is due by now.
func (m *model) makeUp(t *task) {
	m.ranks++
	t.due, t.rank = m.now, m.ranks
}

func (m *model) leaveWorker(t *task) {
	if t.guest = false; !t.called {
		return
	}
	m.stats.Runs++
	if t.outcome != 0 {
		m.stats.Failures++
	}
	if !t.periodic() {
		return
	}
	h := &t.past
	h.runs++
	switch h.started, h.took, h.err = t.run.started, m.now-t.run.started, t.outcome; {
	case t.outcome != 0:
		h.failures++
		h.took = t.run.returned - t.run.started // without the handler
	case t.gaveWay:
		h.err = t.cause
	default:
		h.succeeded = m.now
	}
}

func (m *model) end(t *task, state scheduler.State, err traits) {
	if t.state == running {
		m.leaveWorker(t)
		m.releaseKey(t)
	}
	t.state, t.err = state, err
	if i := slices.Index(m.tasks, t); i >= 0 {
		m.tasks = slices.Delete(m.tasks, i, i+1)
		if state == canceled {
			m.stats.Canceled++
		}
	}
}
