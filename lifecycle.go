package scheduler

// This file holds every change of a task's state, each once. All of them need
// the lock of the task's shard.
//
//	fresh ──admit──► waiting ──start──► running ──commit──► waiting, or
//	  │               │  ▲                                  succeeded, failed, canceled
//	  │               │  └─ move, hold, release (move.go)
//	  └──────stop─────┴──► canceled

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
		due = owner.waits(t, due, now)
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

// withdraw takes a task that is not running out of its container, if it has
// one, and seals its due time.
func (t *Task) withdraw() {
	sh := t.shard()
	t.due.seal()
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
	t.settle(state)
	if err != nil {
		t.needMore().err = err
	}
	if admitted {
		if owner := t.config.rare.owner; owner != nil {
			owner.ended(t)
		}
		t.refund()
	}
	if m := t.more.Load(); m != nil {
		m.release(sh, admitted)
	}
	if sh.awaited && sh.unfinished == 0 {
		sh.awaited = false
		sh.later(sh.s.letGo)
	}
}

// settle gives t its final state, and books that if t was admitted.
func (t *Task) settle(state taskState) {
	if sh := t.config.shard; t.state != fresh {
		if sh.unfinished--; state >= canceled {
			sh.canceled++
		}
	}
	t.state, t.fn = state, nil
}

// refund gives back the place that an ended task had under the cap.
func (t *Task) refund() {
	if sh := t.config.shard; t.flags&charged != 0 {
		sh.s.quota.Give(&sh.purse)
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
