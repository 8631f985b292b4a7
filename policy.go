package scheduler

import "container/heap"

// A Policy says what becomes of stopped tasks, and of waiting tasks at
// [Scheduler.Shutdown]. The zero value is the default.
type Policy struct {
	// KeepCanceled goes on counting a stopped task in [Stats].Pending until a
	// worker would have found it due, or until [Scheduler.Purge] or a shutdown. By
	// default it is gone at once.
	KeepCanceled bool

	// CancelDelayedOnShutdown cancels the one-shots that are not yet due. By
	// default they run at their time.
	CancelDelayedOnShutdown bool

	// ContinuePeriodicAfterShutdown keeps periodic tasks going. By default they
	// are canceled, once a run in progress returns.
	ContinuePeriodicAfterShutdown bool
}

// Policy returns the policy in force.
func (s *Scheduler) Policy() Policy { return s.terms.Load().Policy }

// SetPolicy changes the policy. After [Scheduler.Shutdown] it applies the new
// one at once, and revives nothing.
func (s *Scheduler) SetPolicy(p Policy) {
	s.changeTerms(func(next *terms) { next.Policy = p }, nil)
}

// terms are what decides whether a task may go on waiting. They are replaced
// whole, never changed, so reading them needs no lock.
type terms struct {
	Policy
	phase    phase
	deadline instant // when the grace of ShutdownWithin ends, or never
}

// A phase is how far a scheduler has come toward its end. It never goes back.
type phase uint8

const (
	accepting phase = iota
	draining        // tasks are refused, and what the policy spares still runs
	closing         // only flushed tasks still run
	halted          // nothing more starts
)

// A shutdownAction is a task's own say in what a shutdown does with it.
type shutdownAction uint8

const (
	byPolicy shutdownAction = iota
	drop
	flush
)

// A fate is what a shutdown does with a task that waits.
type fate uint8

const (
	spared fate = iota
	dropped
	flushedNow
)

// fate decides about a task that is to wait for due, after a shutdown.
func (tm *terms) fate(t *Task, due, now instant) fate {
	action := t.config.onShutdown
	switch {
	case tm.phase == halted && t.state == waiting:
		return spared // for ShutdownNow to find, list and cancel
	case tm.interrupts(t), t.is(paused), action == drop:
		return dropped
	case action == flush && !t.is(flushed):
		return flushedNow
	case due > now && due >= tm.deadline:
		return dropped
	case action == flush:
		return spared
	case t.IsPeriodic() && !tm.ContinuePeriodicAfterShutdown, !t.IsPeriodic() && tm.CancelDelayedOnShutdown && due > now:
		return dropped
	}
	return spared
}

// interrupts reports whether t is to be canceled even if it is running.
func (tm *terms) interrupts(t *Task) bool {
	return tm.phase == halted || tm.phase == closing && t.config.onShutdown != flush
}

// pins reports whether a flush keeps t's next attempt from being moved to due.
func (tm *terms) pins(t *Task, due, now instant) bool {
	switch {
	case tm.phase == accepting || t.config.onShutdown != flush || t.state == fresh:
		return false
	case t.state == waiting && t.is(flushed):
		return due > t.due.get()
	}
	return due > now || t.is(flushed)
}

// forgetsCanceled reports whether neither KeepCanceled nor a shutdown needs to hear of a stop.
func (tm *terms) forgetsCanceled() bool { return !tm.KeepCanceled && tm.phase == accepting }

func (tm *terms) keepsCanceled() bool { return tm.KeepCanceled && tm.phase == accepting }

// keptEntries is all that is left of the tasks that KeepCanceled keeps: a
// min-heap of their due times. The central lock guards it.
type keptEntries []instant

func (k keptEntries) Len() int           { return len(k) }
func (k keptEntries) Less(i, j int) bool { return k[i] < k[j] }
func (k keptEntries) Swap(i, j int)      { k[i], k[j] = k[j], k[i] }
func (k *keptEntries) Push(due any)      { *k = append(*k, due.(instant)) }

func (k *keptEntries) Pop() any {
	if *k = (*k)[:len(*k)-1]; len(*k) == 0 {
		*k = nil
	}
	return nil
}

// lapse drops the entries that a worker has passed, if it has come as far as reached.
func (k *keptEntries) lapse(reached instant) {
	for len(*k) > 0 && (*k)[0] <= reached {
		heap.Pop(k)
	}
}

// lapseKept drops the entries that are due, if a worker is free to find them. It
// needs the central lock.
func (s *Scheduler) lapseKept() {
	if q := &s.queue; len(s.kept) > 0 && (q.hasFreeWorker() || q.workers < q.limit) {
		s.kept.lapse(min(q.clock.Now(), q.head().due))
	}
}

// keep records a task of sh that was stopped under KeepCanceled. It needs sh's lock.
func (s *Scheduler) keep(sh *shard, due instant) {
	s.queue.join(sh)
	if !s.IsShutdown() {
		heap.Push(&s.kept, due)
		s.lapseKept()
	}
	s.queue.leave(sh)
}

// Purge drops the entries that [Policy].KeepCanceled kept, and returns their number.
func (s *Scheduler) Purge() int {
	s.queue.lock()
	defer s.queue.unlock()
	s.lapseKept()
	n := len(s.kept)
	s.kept = nil
	return n
}
