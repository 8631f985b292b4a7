package model

import (
	"cmp"
	"slices"
	"time"

	"github.com/scheduler/scheduler"
)

// This file says what can be seen of a task and of the scheduler.

func (m *model) delay(t *task) time.Duration {
	switch {
	case t.status() != pending:
		return 0
	case t.due == forever:
		return forever
	}
	return t.due - m.now
}

func (t *task) deadline() time.Duration {
	if t.timeout == 0 {
		return forever
	}
	return later(t.run.started, t.timeout)
}

// contextCause is context.Cause for the running task t.
func (m *model) contextCause(t *task) traits {
	if t.cause == 0 && m.now >= t.deadline() {
		return byDeadline
	}
	return t.cause
}

// An info is a TaskInfo but for the name. A time of 0 is the zero time.
type info struct {
	state         scheduler.State
	next, started time.Duration
	attempt       int
	past          history
}

func (m *model) info(t *task) info {
	i := info{state: t.status(), past: t.past}
	if !t.finished() {
		i.attempt = t.failures + 1
	}
	switch {
	case t.state == running:
		i.next, i.started, i.attempt = m.nextOfRunning(t), t.run.started, t.run.attempt
	case i.state != pending && (t.state != canceled || t.err != byShutdown):
	case t.onWall:
		i.next = later(t.slot, t.drawn)
	default:
		i.next = unlessNever(t.due)
	}
	return i
}

func unlessNever(at time.Duration) time.Duration {
	if at == forever {
		return 0
	}
	return at
}

// nextOfRunning returns the slot of t's next run, or 0 if there is none or it is not known.
func (m *model) nextOfRunning(t *task) time.Duration {
	switch {
	case !t.controllable() || t.paused || t.flushed || t.runs+1 == t.maxRuns || t.failure != nil && t.failure.final:
		return 0
	case t.resetTo != 0:
		return unlessNever(t.resetTo)
	case t.kind == fixedDelay:
		return 0
	case t.newPeriod:
		return unlessNever(later(t.lastSlot, t.period))
	case t.newTrigger != nil:
		return t.newTrigger.first
	case t.kind == fixedRate:
		return unlessNever(m.slotFollowing(t))
	case m.slotFollowing(t) > t.last:
		return 0
	}
	return m.slotFollowing(t)
}

// runningTasks returns the running tasks, the longest-running first.
func (m *model) runningTasks() []*task {
	tasks := m.list(running)
	slices.SortFunc(tasks, func(a, b *task) int { return cmp.Compare(a.run.started, b.run.started) })
	return tasks
}

func (m *model) snapshot() scheduler.Stats {
	s := m.stats
	s.Workers, s.Running, s.Pending = m.workers, m.count(running), m.count(pending)+len(m.kept)
	if t := m.head(); t != nil {
		s.Lag = max(m.now-t.due, 0)
	}
	return s
}
