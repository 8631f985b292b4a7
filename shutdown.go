package scheduler

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"
)

// ShutdownWithin is the whole of a service's shutdown in one call. It is
// [Scheduler.Shutdown], except that a waiting task that is not due before the
// grace ends is canceled at once. When the grace ends it does
// [Scheduler.ShutdownNow], and returns without waiting for runs.
//
// It returns nil unless a run was interrupted, a due task never started, or a
// flush was dropped. The error then matches [context.DeadlineExceeded], and names
// the first few such tasks. A negative grace is zero.
func (s *Scheduler) ShutdownWithin(grace time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	deadline := s.queue.clock.Now().Add(grace)
	s.changeTerms(func(next *terms) {
		next.phase, next.deadline = max(next.phase, draining), min(next.deadline, deadline)
	}, nil)
	if await(ctx, s.done) != nil {
		s.changeTerms(func(next *terms) { next.phase = halted }, nil)
	}
	return s.losses.err(grace)
}

// Shutdown refuses new tasks, applies the [Policy] and waits for termination. By
// default, pending one-shots still run at their time, with their retries, and
// periodic tasks are canceled. Tasks that are paused, or due never, are canceled too.
//
// If ctx ends first, Shutdown returns its error and the drain goes on;
// [Scheduler.Close] cuts it short. A task must not wait for its own scheduler's
// termination.
func (s *Scheduler) Shutdown(ctx context.Context) error {
	if ctx == nil {
		return errNilContext
	}
	s.changeTerms(func(next *terms) { next.phase = max(next.phase, draining) }, nil)
	return await(ctx, s.done)
}

// ShutdownNow refuses new tasks, and cancels every task and every run's context.
// It does not wait for runs to return. It returns the tasks that were waiting,
// now [Canceled], in due order with the paused ones last. [Task.Info] tells when
// each would have been due.
func (s *Scheduler) ShutdownNow() []*Task {
	var waited listing
	s.changeTerms(func(next *terms) { next.phase = halted }, &waited)
	return waited.sorted()
}

// Close is [Scheduler.ShutdownNow] and then a wait for termination. It returns
// nil. To let tasks finish, call [Scheduler.Shutdown] first.
//
// Where no other kind of shutdown came before it, Close spares tasks that have
// [FlushOnShutdown]: their runs go on uncanceled, and each that waits gets one attempt.
func (s *Scheduler) Close() error {
	s.changeTerms(func(next *terms) {
		if next.phase == accepting || next.phase == closing {
			next.phase = closing
		} else {
			next.phase = halted
		}
	}, nil)
	<-s.done
	return nil
}

// IsShutdown reports whether the scheduler refuses new tasks.
func (s *Scheduler) IsShutdown() bool { return s.terms.Load().phase != accepting }

// Done returns a channel that is closed on termination: after a shutdown, once
// every task has ended and every worker has exited.
func (s *Scheduler) Done() <-chan struct{} { return s.done }

// changeTerms replaces the terms and, after a shutdown, applies them to every
// task. It lists in waited, if that is not nil, the waiting tasks that a halt cancels.
func (s *Scheduler) changeTerms(edit func(*terms), waited *listing) {
	q := &s.queue
	q.lock()
	old, next := s.terms.Load(), new(*s.terms.Load())
	if edit(next); *next == *old && next.phase != halted {
		q.unlock()
		return
	}
	if s.terms.Store(next); next.phase == accepting {
		q.unlock()
		return
	}
	// No task starts until all have met the new terms. So none slips past them,
	// and flushed tasks start in order.
	q.hold(true)
	if next.phase == halted {
		q.setLimit(0)
	}
	if s.kept = nil; old.phase == accepting && s.draining != nil {
		close(s.draining)
	}
	q.unlock()

	if old.phase == accepting {
		defer s.letGo()
		s.awaitShards()
	}
	defer func() { // also if a user's code, which ending a task can reach, panics
		q.lock()
		q.hold(false)
		q.unlock()
	}()
	s.sweep(next.phase, waited)
}

// sweep applies the terms to every task. Doing so twice changes nothing, so
// sweeps may overlap, but one that a later phase has overtaken leaves the rest to that.
func (s *Scheduler) sweep(own phase, waited *listing) {
	now := s.queue.clock.Now()
	var flushes listing
	meet := func(t *Task, mayFlush bool) {
		due := t.due.seal()
		if due > now { // it may have been made due since the sweep began
			now = s.queue.clock.Now()
		}
		switch tm := s.terms.Load(); {
		case t.state.final() || tm.phase != own:
		case tm.interrupts(t):
			if t.state == waiting && waited != nil {
				waited.add(t)
			}
			s.losses.note(tm, t, now)
			t.cancel(errCanceledByShutdown)
		case t.state == waiting:
			switch fate := tm.fate(t, due, now); {
			case fate == flushedNow && !mayFlush:
				flushes.addByAge(t)
			case fate != spared:
				t.requeue(due, now)
			}
		}
	}
	s.eachRunning(func(t *Task) { meet(t, false) }) // first, so that runs hear of it at once
	w := walk{s: s}
	w.visit(w.gather(), func(t *Task) { meet(t, false) })
	// In order, they go through the FIFO, and not through a heap full of ties.
	w.visit(flushes.sorted(), func(t *Task) { meet(t, true) })
}

// abandon ends a task, which no container or worker holds, for a shutdown.
func (t *Task) abandon(tm *terms, now instant) {
	if t.config.onShutdown == flush {
		t.scheduler().losses.note(tm, t, now)
	}
	t.finish(canceled, errCanceledByShutdown)
}

// awaitShards has termination wait for each shard that has unfinished tasks. No
// shard can get more, since the terms refuse them.
func (s *Scheduler) awaitShards() {
	for sh := range s.queue.allShards {
		sh.mu.Lock()
		if sh.awaited = sh.unfinished > 0; sh.awaited {
			s.holders.Add(1)
		}
		sh.unlock()
	}
}

// letGo is called, with no lock held, by each thing that termination waits for:
// the first shutdown, each shard that had tasks then, and each Feed.
func (s *Scheduler) letGo() {
	if s.holders.Add(-1) > 0 {
		return
	}
	s.queue.lock()
	defer s.queue.unlock()
	s.drained = true
	s.queue.setLimit(0)
	s.terminateIfOver()
}

// terminateIfOver needs the central lock.
func (s *Scheduler) terminateIfOver() {
	if s.drained && s.queue.workers == 0 {
		s.queue.alarm.Close()
		s.watch.stop()
		close(s.done)
	}
}

// losses is the work that ShutdownWithin's grace was too short for.
type losses struct {
	mu    sync.Mutex // taken after a shard's lock
	count int
	first []loss
}

type loss struct {
	task *Task
	name string
	what string
}

const maxNamedLosses = 5

// note counts t, which a shutdown is about to cancel, if that loses work within
// a grace. It needs t's lock.
func (l *losses) note(tm *terms, t *Task, now instant) {
	var what string
	switch {
	case tm.deadline == never || t.is(lost) || t.status() == Paused:
		return
	case t.state == running:
		what = "was interrupted"
	case t.config.onShutdown == flush:
		what = "was not flushed"
	case t.due.get() <= now:
		what = "never started"
	default:
		return
	}
	t.flags |= lost
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.count++; len(l.first) < maxNamedLosses {
		l.first = append(l.first, loss{t, t.displayName(), what})
	}
}

func (l *losses) err(grace time.Duration) error {
	l.mu.Lock()
	count, first := l.count, l.first
	l.mu.Unlock()
	if count == 0 {
		return nil
	}
	var list []string
	for _, loss := range first {
		list = append(list, loss.task.describe(loss.name)+" "+loss.what)
	}
	if count > len(first) {
		list = append(list, fmt.Sprintf("and %d more", count-len(first)))
	}
	return fmt.Errorf("scheduler: not drained within %v (%w): %s", grace, context.DeadlineExceeded, strings.Join(list, "; "))
}
