package scheduler

import (
	"github.com/scheduler/scheduler/internal/cadence"
	"github.com/scheduler/scheduler/internal/clock"
	"github.com/scheduler/scheduler/internal/quota"
)

// This file holds every change of a task's state, each once. All of them need
// the lock of the task's shard.
//
//	fresh ──admit──► waiting ──start──► running ──commit──► waiting, or
//	  │               │  ▲                                  succeeded, failed, canceled
//	  │               │  └─ move, hold, release
//	  └──────stop─────┴──► canceled

// A tally is the part of a shard's account that every task changes. The shard's
// lock guards it.
type tally struct {
	unfinished         int // admitted tasks that have not ended
	accepted, canceled uint64
	lastCall           instant // when the last scheduling call to get the lock began
	awaited            bool    // termination waits for unfinished to reach 0
}

// A ledger is the rest of a shard's account. The shard's lock guards it.
type ledger struct {
	active     []*worker // those that are running this shard's tasks
	lastReturn instant   // when a run last returned

	runs, failures, missed, rejected uint64

	purse           quota.Purse
	paused, blocked bag // waiting tasks that are out of the queue
	periodic        bag // unfinished periodic tasks, wherever they are
	wallTasks       int // unfinished tasks that follow the wall clock
}

// A history is what a periodic task keeps between its runs.
type history struct {
	seq            uint64 // the task's own, which a make-up run gives up for a while
	runs, failures int    // finished attempts

	// Of the last finished attempt.
	started, returned instant
	err               error

	succeeded instant // when the last attempt that succeeded returned
	index     uint32  // in ledger.periodic
}

// history returns nil for a one-shot.
func (t *Task) history() *history {
	if m := t.more.Load(); m != nil {
		return m.history
	}
	return nil
}

// worker returns the worker of a running task.
func (t *Task) worker() *worker { return t.shard().active[t.index] }

// hasFuture reports whether t has an attempt ahead that a call can still reach.
func (t *Task) hasFuture() bool {
	return t.state <= waiting || t.state == running && t.IsPeriodic() && t.worker().stopped == nil
}

// admit accepts a fresh task, which is to call fn, or refuses it. The task is due
// at slot, unless it was given a time in being prepared. A blocked task needs no
// place under the cap, since it waits to inherit one.
func (t *Task) admit(fn Func, slot, now instant) error {
	sh, s := t.shard(), t.scheduler()
	switch {
	case s.IsShutdown():
		sh.rejected++
		t.stop(errCanceledByShutdown)
		return ErrShutdown
	case t.state.final(): // a hook or its context has stopped it
		sh.accepted++
		sh.canceled++
		return nil
	case s.quota == nil || t.is(blocked):
	case s.quota.Take(&sh.purse):
		t.flags |= charged
	default:
		sh.rejected++
		t.stop(ErrCanceled)
		return ErrFull
	}
	sh.accepted++
	sh.unfinished++
	t.state, t.fn, t.seq = waiting, fn, s.queue.sequence(now)
	if m := t.more.Load(); m != nil {
		if m.history != nil {
			m.history.seq, m.history.index = t.seq, sh.periodic.add(t, &sh.wheel.spare)
		}
		if m.cadence.FollowsWall() {
			sh.wallTasks++
			s.watch.start()
		}
	}
	if owner := t.config.rare.owner; owner != nil {
		owner.admitted(t)
	}
	if t.due.isSealed() {
		slot = t.due.get()
	}
	t.wait(slot, now)
	return nil
}

// wait gives an admitted task, which no container holds, its due time and its
// place. It reports false if a shutdown cancels the task instead.
func (t *Task) wait(due, now instant) bool {
	sh, s, c := t.shard(), t.scheduler(), t.cadence()
	if owner := t.config.rare.owner; owner != nil {
		due = owner.waits(t, due)
	}
	if c != nil && c.Outdated(s.queue.clock.Anchor()) {
		due = c.Retime(due, s.queue.clock.Read())
	}
	terms := s.terms.Load()
	if terms.phase != accepting {
		t.due.set(due, true)
		switch terms.fate(t, due, now) {
		case dropped:
			t.state = waiting
			t.abandon(terms, now)
			return false
		case flushedNow:
			t.flags |= flushed
			if c != nil {
				due = c.Hasten(due, now)
			} else if due > now {
				t.leaveSlot()
				due = now
			}
		}
	}
	t.state = waiting
	t.due.set(due, terms.phase != accepting || !t.isSimple())
	switch {
	case t.is(paused):
		t.place, t.index = inPaused, sh.paused.add(t, &sh.wheel.spare)
		sh.track(t)
	case t.is(blocked):
		t.place, t.index = inBlocked, sh.blocked.add(t, &sh.wheel.spare)
		sh.track(t)
	default:
		s.queue.offer(t, due, now)
	}
	return true
}

// isSimple reports whether nothing depends on t's due time, so that the time may
// be raised without the lock.
func (t *Task) isSimple() bool {
	m := t.more.Load()
	return !t.is(paused|blocked) && (m == nil || m.cadence == nil && m.slot == 0)
}

// leaveSlot is called before the due time of a task without a cadence is moved
// off the slot that its run stands for.
func (t *Task) leaveSlot() {
	if m := t.needMore(); m.slot == 0 {
		m.slot = t.due.get()
	}
}

// withdraw takes a task that is not running out of its container, if it has
// one, and returns its due time.
func (t *Task) withdraw() instant {
	sh, due := t.shard(), t.due.seal()
	switch t.place {
	case nowhere:
	case inPaused, inBlocked:
		aside := &sh.paused
		if t.place == inBlocked {
			aside = &sh.blocked
		}
		if moved := aside.remove(t.index, &sh.wheel.spare); moved != nil {
			moved.index = t.index
		}
		t.place = nowhere
	default:
		sh.s.queue.remove(t)
	}
	return due
}

// move gives a fresh or waiting task a new due time, and its own place among
// ties again. It reports false if a shutdown cancels the task instead.
func (t *Task) move(due, now instant) bool {
	s, h := t.scheduler(), t.history()
	switch {
	case t.state == fresh:
		t.due.set(due, true)
		return true
	case (h == nil || h.seq == t.seq) && !s.IsShutdown() && s.queue.canStay(t, due):
		t.due.set(due, !t.isSimple())
		return true
	}
	if t.withdraw(); h != nil {
		t.seq = h.seq
	}
	return t.wait(due, now)
}

// requeue is move, except that a make-up run stays behind its ties.
func (t *Task) requeue(due, now instant) {
	if t.state == fresh {
		t.due.set(due, true)
		return
	}
	t.withdraw()
	t.wait(due, now)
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
func (t *Task) aim(slot, latest, now instant) bool {
	if t.setSlot(slot); t.cadence() != nil {
		slot = t.cadence().Hasten(t.cadence().Aim(min(now, slot)), latest)
	}
	return t.move(slot, now)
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
	if c.FollowsWall() {
		return s.queue.clock.Read()
	}
	return clock.Reading{Now: now}
}

// stop is Task.Stop. The reason matches ErrCanceled.
func (t *Task) stop(reason error) bool {
	switch s := t.scheduler(); {
	case t.state.final():
		return false
	case t.state == running:
		w := t.worker()
		if w.stopped != nil {
			return false
		}
		w.stopped = reason
		return t.IsPeriodic()
	case !t.place.queued():
		t.withdraw()
	default:
		due := t.due.seal()
		if s.queue.remove(t); s.terms.Load().keepsCanceled() {
			s.keep(t.shard(), due)
		}
	}
	t.finish(canceled, reason)
	return t.retries() == 0 || t.IsPeriodic()
}

// cancel is Task.Cancel.
func (t *Task) cancel(reason error) bool {
	if t.state == running {
		t.worker().realRun().cancel(reason)
	}
	return t.stop(reason)
}

// start marks a task that has left the queue as running on w.
func (t *Task) start(w *worker) {
	sh := t.shard()
	t.state, t.index = running, uint32(len(sh.active))
	sh.active = append(sh.active, w)
	sh.s.watch.start()
}

// commit applies what came of w's turn with t. A stop that arrived meanwhile wins
// over a further attempt.
func (t *Task) commit(w *worker, now instant) {
	sh, h := t.shard(), t.history()
	sh.deactivate(t)
	if w.ran {
		sh.count(h, w, now)
	}
	if w.end.final() {
		t.finish(w.end, w.err)
		return
	}
	plan := w.nextAttempt(now)
	if plan.Over || w.stopped == nil {
		sh.missed += uint64(plan.Dropped)
	}
	switch {
	case plan.Over && h.err != nil:
		t.finish(failed, h.err)
	case plan.Over:
		t.finish(succeeded, nil)
	case w.stopped != nil:
		t.due.set(plan.Due, true)
		t.finish(canceled, w.stopped)
	case t.is(flushed) && w.ran && !w.retry:
		t.due.set(plan.Due, true)
		t.finish(canceled, errCanceledByShutdown)
	default:
		if plan.Behind {
			t.seq = sh.s.queue.sequence(now) // behind all that is due by now
		} else if h != nil {
			t.seq = h.seq
		}
		t.wait(plan.Due, now)
	}
}

// deactivate takes t's worker off the list of active ones.
func (l *ledger) deactivate(t *Task) {
	n := len(l.active) - 1
	if last := l.active[n]; int(t.index) != n {
		l.active[t.index], last.task.index = last, t.index
	}
	l.active[n], l.active = nil, l.active[:n]
	if n == 0 && cap(l.active) > minHeapCap {
		l.active = nil
	}
}

// count books the attempt that w has made. h may be nil.
func (l *ledger) count(h *history, w *worker, now instant) {
	l.runs++
	l.lastReturn = now
	if w.failure != nil {
		l.failures++
	}
	if h == nil {
		return
	}
	h.runs++
	h.started, h.returned, h.err = w.started, now, nil
	switch {
	case w.failure != nil:
		h.failures++
		h.returned, h.err = w.failedAt, w.failure
	case w.end == canceled:
		h.err = w.err
	default:
		h.succeeded = now
	}
}

// finish ends a task that no container or worker holds.
func (t *Task) finish(state taskState, err error) {
	sh, admitted := t.shard(), t.state != fresh
	if state == canceled {
		switch err.(type) { //nolint:errorlint // the state implies these two, so they need no storage
		case canceledError:
			err = nil
		case abandonedError:
			state, err = abandoned, nil
		}
	}
	t.state, t.fn = state, nil
	if err != nil {
		t.needMore().err = err
	}
	if admitted {
		if owner := t.config.rare.owner; owner != nil {
			owner.ended(t)
		}
		if t.is(charged) {
			sh.s.quota.Give(&sh.purse)
		}
		if sh.unfinished--; state >= canceled {
			sh.canceled++
		}
	}
	if m := t.more.Load(); m != nil {
		m.release(sh, admitted)
	}
	if sh.awaited && sh.unfinished == 0 {
		sh.awaited = false
		sh.later(sh.s.letGo)
	}
}

// release lets go of all that an ended task no longer needs, and wakes those who
// wait for it.
func (m *more) release(sh *shard, admitted bool) {
	if admitted && m.history != nil {
		if moved := sh.periodic.remove(m.history.index, &sh.wheel.spare); moved != nil {
			moved.history().index = m.history.index
		}
	}
	if admitted && m.cadence.FollowsWall() {
		sh.wallTasks--
	}
	if m.cadence != nil {
		m.cadence.Release()
	}
	if m.member != nil {
		m.member.leave(sh)
		m.member = nil
	}
	if m.done != nil {
		close(m.done)
	}
}

// retime corrects a waiting task's due time for steps of the wall clock.
func (t *Task) retime(now clock.Reading) {
	if c := t.cadence(); t.state == waiting && c.FollowsWall() {
		t.requeue(c.Retime(t.due.get(), now), now.Now)
	}
}
