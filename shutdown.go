package scheduler

import "context"

// The phases of a scheduler, in the one order that it goes through them.
const (
	accepting  uint32 = iota
	draining          // tasks are refused; what the policy spares still runs
	halted            // nothing more starts
	terminated        // nothing is left
)

// Shutdown refuses new tasks, applies the [Policy] and waits for termination. By
// default, pending one-shots still run at their time and periodic tasks are
// canceled. Tasks that are paused, or due never, are canceled too.
//
// If ctx ends first, Shutdown returns its error and the drain goes on;
// [Scheduler.Close] cuts it short. A task must not wait for its own scheduler's
// termination.
func (s *Scheduler) Shutdown(ctx context.Context) error {
	if ctx == nil {
		return errNilContext
	}
	s.sweep(func() bool {
		if s.IsShutdown() {
			return false
		}
		s.phase.Store(draining)
		s.policyAt, s.expired = s.queue.clock.now(), 0
		return true
	}, func(t *Task) { s.applyPolicy(t, s.policyAt) })
	return await(ctx, s.done)
}

// ShutdownNow refuses new tasks, and cancels every task and every run's context.
// It does not wait for runs to return. It returns the tasks that were waiting,
// now [Canceled], in due order with the paused ones last.
func (s *Scheduler) ShutdownNow() []*Task {
	list := s.newListing()
	s.halt(list.add)
	return list.sorted()
}

// Close is [Scheduler.ShutdownNow] and then a wait for termination. It returns
// nil. To let tasks finish, call [Scheduler.Shutdown] first.
func (s *Scheduler) Close() error {
	s.halt(func(*Task) {})
	<-s.done
	return nil
}

// halt cancels everything, and shows each waiting task to note beforehand.
func (s *Scheduler) halt(note func(*Task)) {
	s.sweep(func() bool {
		if s.phase.Load() >= halted {
			return false
		}
		s.dismissWorkers()
		for _, w := range s.workers {
			if w.run != nil {
				s.interrupt(w.run.task, errCanceledByShutdown)
				s.stop(w.run.task, errCanceledByShutdown)
			}
		}
		return true
	}, func(t *Task) {
		if t.state == waiting {
			note(t)
			s.stop(t, errCanceledByShutdown)
		} else {
			s.dropKept(t)
		}
	})
}

func (s *Scheduler) dismissWorkers() {
	s.phase.Store(halted)
	s.expired = 0
	s.queue.setLimit(0)
}

// IsShutdown reports whether the scheduler refuses new tasks.
func (s *Scheduler) IsShutdown() bool { return s.phase.Load() != accepting }

// Done returns a channel that is closed on termination: after a shutdown, once
// every task has ended and every worker has exited.
func (s *Scheduler) Done() <-chan struct{} { return s.done }

// tryTerminate is called, after a shutdown, whenever a task, worker or sweep ends.
func (s *Scheduler) tryTerminate() {
	if s.queue.sweeping || s.unfinished() > 0 {
		return
	}
	if s.phase.Load() == draining {
		s.dismissWorkers()
	}
	if s.phase.Load() == halted && len(s.workers) == 0 {
		s.phase.Store(terminated)
		s.queue.alarm.Close()
		if s.wall.timer != nil {
			s.wall.timer.Stop()
		}
		close(s.done)
	}
}
