package scheduler

// Pause holds back the runs that have not started, until [Task.Resume]. A paused
// task can be stopped and reset, counts as unfinished, and is canceled by a
// shutdown.
//
// It reports false, and changes nothing, for a task that is paused, stopped or
// finished, for a running one-shot, and after a shutdown.
func (t *Task) Pause() bool {
	s := t.lock()
	defer s.queue.unlock()
	if t.state.final() || t.state == running && !t.IsPeriodic() || s.IsShutdown() {
		return false
	}
	p := t.ownPlan()
	if p.paused || p.stopped {
		return false
	}
	p.paused = true
	s.requeue(t, s.queue.clock.now())
	return true
}

// Resume undoes [Task.Pause], and reports whether the task was paused. If its due
// time passed meanwhile, it runs once, at once; nothing is replayed.
func (t *Task) Resume() bool {
	s := t.lock()
	defer s.queue.unlock()
	p := t.extras().plan
	if p == nil || !p.paused || p.stopped {
		return false
	}
	if t.state == waiting && s.IsShutdown() {
		return false // the shutdown's sweep is about to cancel it
	}
	p.paused = false
	if t.state != running {
		now := s.queue.clock.now()
		if p.wall != nil { // the watch may not have seen a step yet
			_, a := s.queue.clock.sync()
			s.retime(t, a, now)
		}
		if t.due <= now {
			t.due, p.shift, p.resumed = now, 0, now
		} else if p.retried != nil {
			p.resumed = now
		}
		s.requeue(t, now)
	}
	return true
}
