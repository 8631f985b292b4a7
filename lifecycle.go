package scheduler

// This file holds the changes of a task's state. All of them need the lock.

// admit accepts a fresh task or refuses it. A task that takes the place of
// another is not counted against the cap.
func (s *Scheduler) admit(t *Task, fn Func, now instant, replaces bool) error {
	switch {
	case s.IsShutdown():
		s.rejected++
		s.stop(t, errCanceledByShutdown)
		return ErrShutdown
	case t.state.final(): // stopped by a hook or its context
		s.canceled++
		return nil
	case s.maxTasks > 0 && !replaces && s.unfinished()-s.successors >= s.maxTasks:
		s.rejected++
		s.stop(t, ErrCanceled)
		return ErrFull
	}
	t.state, t.fn, t.seq = waiting, fn, s.queue.nextSeq()
	if p := t.extras().plan; p != nil {
		p.seq = t.seq
		if p.wall != nil {
			s.watchWall(p.wall.anchor)
		}
	}
	s.enqueue(t, now)
	s.queue.signal(now)
	return nil
}

// unfinished counts the admitted tasks that have not ended, outside the lanes.
func (s *Scheduler) unfinished() int {
	return s.queue.len() - s.kept + s.paused.len + s.blocked.len + s.running
}

// enqueue puts a waiting task where it belongs. The caller must go on to signal
// or take.
func (s *Scheduler) enqueue(t *Task, now instant) {
	switch p := t.extras().plan; {
	case p != nil && p.paused:
		t.place = inPaused
	case p != nil && p.blocked:
		t.place = inBlocked
	default:
		s.queue.offer(t, now)
		return
	}
	s.queue.track(t)
	s.aside(t.place).add(t, &s.queue.wheel.spare)
}

func (s *Scheduler) dequeue(t *Task) {
	if !t.place.queued() {
		s.aside(t.place).remove(t, &s.queue.wheel.spare)
		t.place = nowhere
		return
	}
	s.queue.remove(t)
	if s.queue.idleTimeout > 0 && s.queue.len() == 0 {
		s.queue.release()
	}
}

func (s *Scheduler) aside(p place) *bag {
	if p == inPaused {
		return &s.paused
	}
	return &s.blocked
}

// requeue puts t where it belongs after a change to its plan, if it is waiting.
func (s *Scheduler) requeue(t *Task, now instant) {
	if t.state == waiting {
		s.dequeue(t)
		s.enqueue(t, now)
		s.queue.signal(now)
	}
}

// setDue changes the due time of a task that is not running.
func (s *Scheduler) setDue(t *Task, due, now instant) {
	if t.place.queued() {
		s.queue.move(t, due, now)
	} else {
		t.due = due
	}
}

// stop is Task.Stop. The reason matches ErrCanceled.
func (s *Scheduler) stop(t *Task, reason error) bool {
	p := t.extras().plan
	switch {
	case t.state.final():
		return false
	case t.state == running:
		// A task without a plan has no further attempt to prevent.
		if p == nil || p.stopped {
			return false
		}
		p.stopped, t.extras().err = true, reason
		return t.IsPeriodic()
	case t.place.queued() && s.policy.KeepCanceled && !s.IsShutdown():
		s.kept++
	case t.state == waiting:
		s.dequeue(t)
	}
	prevented := !t.awaitsRetry() || t.IsPeriodic()
	s.finish(t, canceled, reason)
	return prevented
}

// interrupt cancels the context of t's run, if one is in progress.
func (s *Scheduler) interrupt(t *Task, cause error) {
	if t.state == running {
		s.workers[t.index].run.cancel(cause)
	}
}

// reset is Task.Reset.
func (s *Scheduler) reset(t *Task, due, now instant) bool {
	p := t.extras().plan
	switch {
	case t.state.final(), t.state == running && (!t.IsPeriodic() || p.stopped):
		return false
	case s.IsShutdown() && due > t.nextDue(now):
		return false
	case t.state == running:
		t.due, p.moved = due, true
		return true
	case p != nil:
		p.restart(due)
		t.seq = p.seq // safe in the heap too: removal does not compare t
	}
	s.setDue(t, due, now)
	return true
}

// nextDue returns when t's next attempt is due. For a running task that is not
// settled yet, and the result is the earliest that its period allows.
func (t *Task) nextDue(now instant) instant {
	x := t.extras()
	switch {
	case t.state != running || x.plan.moved:
		return t.due
	case x.kind == fixedRate:
		return max(now, t.due.add(x.plan.period))
	}
	return now.add(x.plan.period)
}

// start marks t as running on w.
func (s *Scheduler) start(t *Task, w *worker) {
	t.state, t.index = running, uint32(w.index)
	s.running++
	if p := t.extras().plan; p != nil {
		t.due = p.slot // for nextDue, since the plan is the worker's now
	}
}

// commit applies what came of a worker's turn with t. A stop or a Reset that
// arrived meanwhile wins over the next run that the worker planned.
func (s *Scheduler) commit(t *Task, r *result, now instant) {
	s.running--
	if r.ran {
		s.runs++
	}
	if r.failure {
		s.failures++
	}
	p := t.extras().plan
	switch {
	case r.end.final():
		s.finish(t, r.end, r.err)
		return
	case r.exhausted && !p.moved:
		s.countMissed(p, r.skipped)
		s.finish(t, succeeded, nil)
		return
	case p.stopped:
		s.finish(t, canceled, t.extras().err)
		return
	case p.flushed:
		s.finish(t, canceled, errCanceledByShutdown)
		return
	case p.moved:
		p.restart(t.due)
		r.due, r.makeUp, r.skipped, p.moved = max(t.due, now), t.due < now, 0, false
	}
	s.countMissed(p, r.skipped)
	t.due, t.seq = r.due, p.seq
	if r.makeUp {
		t.seq = s.queue.nextSeq() // behind all that is due by now
	}
	if p.wall != nil {
		s.wall.queuedBy(p.wall.anchor)
	}
	s.putBack(t, now)
}

// putBack makes a task that a worker took wait again, subject to any shutdown.
func (s *Scheduler) putBack(t *Task, now instant) {
	t.state = waiting
	s.enqueue(t, now)
	if s.IsShutdown() {
		s.applyPolicy(t, now)
	}
}

// finish ends a task that no container holds, or only as a kept entry.
func (s *Scheduler) finish(t *Task, state taskState, err error) {
	x, admitted := t.extras(), t.state != fresh
	if admitted && x.plan != nil && x.plan.wall != nil {
		s.wall.tasks--
	}
	if state == canceled {
		//nolint:errorlint // these two exact values need no storage
		switch err {
		case errCanceledByShutdown:
			state, err = abandoned, nil
		case ErrCanceled:
			err = nil
		}
	}
	t.settle(state, err)
	s.unbind(x.features)
	if x.owner != nil {
		x.owner.finished(t)
	}
	if !admitted {
		return
	}
	if state >= canceled {
		s.canceled++
	} else {
		s.completed++
	}
	if s.IsShutdown() {
		s.tryTerminate()
	}
}
