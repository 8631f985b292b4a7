package scheduler

import "time"

// Stats is a snapshot of a scheduler.
type Stats struct {
	Workers int           // the limit
	Running int           // tasks with a run in progress
	Pending int           // queue entries: those kept by KeepCanceled, but not paused tasks
	Lag     time.Duration // how long the oldest due task has waited for a worker

	Accepted, Rejected, Canceled uint64 // tasks; Rejected counts ErrShutdown and ErrFull
	Runs, Failures, Missed       uint64 // finished attempts; those that failed; dropped slots
}

// Stats returns the scheduler's gauges and counters, in amortized constant time.
func (s *Scheduler) Stats() Stats {
	q := &s.queue
	q.mu.Lock()
	defer q.unlock()
	lag := s.lag()
	inLanes, stoppedInLanes := q.laneCounts()
	canceled := s.canceled + stoppedInLanes
	return Stats{
		Workers:  s.size,
		Running:  s.running,
		Pending:  q.len() + inLanes + s.blocked.len + s.expired,
		Lag:      lag,
		Accepted: s.completed + canceled + uint64(s.unfinished()+inLanes),
		Rejected: s.rejected,
		Canceled: canceled,
		Runs:     s.runs,
		Failures: s.failures,
		Missed:   s.missed.Load(),
	}
}

// lag finds the oldest due task. When every worker is busy, that can take some
// of the moving that the next free worker would otherwise do.
func (s *Scheduler) lag() time.Duration {
	q := &s.queue
	now := q.clock.now()
	defer q.signal(now)
	for {
		t := q.peek(now)
		switch _, floor := q.outside(); {
		case t == nil && floor > now:
			return 0
		case t == nil:
		case s.dropKept(t):
			if !s.IsShutdown() && s.running >= s.size {
				s.expired++
			}
		default:
			return time.Duration(now - t.due)
		}
		q.signal(now)
		q.breathe()
	}
}

// forgetExpired stops counting the kept entries that lag took out, if there is
// now a worker that would have found them.
func (s *Scheduler) forgetExpired() {
	if s.running < s.size {
		s.expired = 0
	}
}
