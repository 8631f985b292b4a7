package scheduler

// A Policy says what becomes of stopped tasks, and of waiting tasks at
// [Scheduler.Shutdown]. The zero value is the default.
type Policy struct {
	// KeepCanceled leaves a stopped task's entry in the queue until a worker
	// finds it due, or until [Scheduler.Purge] or a shutdown. By default it
	// leaves at once.
	KeepCanceled bool

	// CancelDelayedOnShutdown cancels the one-shots that are not yet due. By
	// default they run at their time.
	CancelDelayedOnShutdown bool

	// ContinuePeriodicAfterShutdown keeps periodic tasks going. By default they
	// are canceled, once a run in progress returns.
	ContinuePeriodicAfterShutdown bool
}

// Policy returns the policy in force.
func (s *Scheduler) Policy() Policy {
	s.queue.mu.Lock()
	defer s.queue.unlock()
	return s.policy
}

// SetPolicy changes the policy. After [Scheduler.Shutdown] it applies the new
// one at once, and revives nothing.
func (s *Scheduler) SetPolicy(p Policy) {
	s.sweep(func() bool {
		s.policy, s.policyAt = p, s.queue.clock.now()
		return s.phase.Load() == draining
	}, func(t *Task) { s.applyPolicy(t, s.policyAt) })
}

// Purge drops the entries that [Policy].KeepCanceled kept, and returns their number.
func (s *Scheduler) Purge() int {
	var n int
	s.sweep(func() bool {
		n, s.expired = s.expired, 0
		return s.kept > 0
	}, func(t *Task) {
		if s.dropKept(t) {
			n++
		}
	})
	return n
}

func (s *Scheduler) dropKept(t *Task) bool {
	kept := t.state.final() && t.place.queued()
	if kept {
		s.dequeue(t)
		s.kept--
	}
	return kept
}

type shutdownAction uint8

const (
	byPolicy shutdownAction = iota
	drop
	flush
)

// DropOnShutdown has [Scheduler.Shutdown] cancel the task whatever the policy,
// once a run in progress returns.
func DropOnShutdown() TaskOption { return onShutdown(drop) }

// FlushOnShutdown has [Scheduler.Shutdown] run the task at once, whatever the
// policy and its due time. A periodic task gets one last run, and then ends
// [Canceled]. A paused task is not flushed.
func FlushOnShutdown() TaskOption { return onShutdown(flush) }

func onShutdown(action shutdownAction) TaskOption {
	return func(x *extras) error {
		x.edit().onShutdown = action
		return nil
	}
}

// unwanted reports whether a shutdown cancels the waiting task t.
func (s *Scheduler) unwanted(t *Task) bool {
	x := t.extras()
	switch {
	case t.place == inPaused, x.onShutdown == drop:
		return true
	case x.onShutdown == flush:
		return false
	case t.due == never:
		return true
	case x.kind != oneShot:
		return !s.policy.ContinuePeriodicAfterShutdown
	}
	return s.policy.CancelDelayedOnShutdown && t.due > s.policyAt && (x.plan == nil || !x.plan.wasDue)
}

// applyPolicy settles what a shutdown means for t. Doing so twice changes nothing.
func (s *Scheduler) applyPolicy(t *Task, now instant) {
	switch {
	case t.state != waiting:
		s.dropKept(t)
	case s.unwanted(t):
		s.stop(t, errCanceledByShutdown)
	case t.extras().onShutdown == flush:
		p := t.ownPlan()
		p.flushed = true
		if p.wall != nil {
			p.wall.bound = false
		}
		if t.due > now {
			if s.queue.sweeping {
				s.queue.limit = 0 // until all are flushed, so that they start in order
			}
			p.shift = max(p.shift-(t.due-now), 0)
			s.setDue(t, now, now)
		}
	}
}
