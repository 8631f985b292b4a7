package model

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/scheduler/scheduler"
)

// This file says which tasks are admitted, and when each starts.

func (m *model) filter(keep func(*task) bool) (tasks []*task) {
	for _, t := range m.tasks {
		if keep(t) {
			tasks = append(tasks, t)
		}
	}
	return tasks
}

func (m *model) count(status scheduler.State) (n int) {
	for _, t := range m.tasks {
		if t.status() == status {
			n++
		}
	}
	return n
}

func dueOrder(a, b *task) int { return cmp.Or(cmp.Compare(a.due, b.due), cmp.Compare(a.rank, b.rank)) }

// list returns the tasks with a status, in due order.
func (m *model) list(status scheduler.State) []*task {
	tasks := m.filter(func(t *task) bool { return t.status() == status })
	slices.SortFunc(tasks, dueOrder)
	return tasks
}

func (m *model) waiting() []*task { return append(m.list(pending), m.list(paused)...) }

// admit takes a task that has been aimed and shown to the hooks.
func (m *model) admit(t *task) traits {
	if t.group != nil && t.group.ended {
		m.stop(t, byGroup)
	}
	switch {
	case m.shutdown():
		m.stats.Rejected++
		m.stop(t, byShutdown)
		return isError | isShutdown
	case t.finished():
		m.stats.Canceled++
	case m.room() <= 0 && m.newest(t.key) == nil:
		m.stats.Rejected++
		m.stop(t, byStop)
		return isError | isFull
	default:
		if old := m.newest(t.key); old != nil && !t.keepsRetry {
			m.stop(old, byStop)
		}
		m.ranks++
		t.order, t.rank = m.ranks, m.ranks
		m.tasks = append(m.tasks, t)
	}
	m.stats.Accepted++
	return 0
}

// room returns how many more tasks fit. A live key counts once.
func (m *model) room() int {
	if m.maxTasks == 0 {
		return math.MaxInt
	}
	n := m.maxTasks
	for _, t := range m.tasks {
		if t.key == "" || t == m.newest(t.key) {
			n--
		}
	}
	return n
}

// queued reports whether nothing but its time and a worker holds t back.
func (m *model) queued(t *task) bool { return t.status() == pending && m.ofKey(t.key, running) == nil }

// head returns the task that is next to start, or nil.
func (m *model) head() (first *task) {
	for _, t := range m.tasks {
		if (first == nil || dueOrder(t, first) < 0) && m.queued(t) {
			first = t
		}
	}
	return first
}

func (m *model) freeWorkers() int {
	n := m.workers
	for _, t := range m.tasks {
		if t.state == running && !t.guest {
			n--
		}
	}
	return n
}

// nextEvent returns when a run starts or a grace ends, if nothing else happens.
func (m *model) nextEvent() time.Duration {
	if m.phase == halted {
		return forever
	}
	if t := m.head(); t != nil && m.freeWorkers() > 0 {
		return min(t.due, m.graceEnds)
	}
	return m.graceEnds
}

// advance moves to a time that is not after nextEvent.
func (m *model) advance(to time.Duration) {
	m.dispatchKept(to - 1)
	if m.now = to; to == m.graceEnds {
		m.shutDownNow()
	}
}

// dispatch gives due tasks to free workers, and first to the workers that invoking runs lend.
func (m *model) dispatch() {
	for _, t := range m.tasks {
		if t.host != nil && t.state == pending && !slices.ContainsFunc(m.tasks, func(u *task) bool { return u.host == t.host && u.guest }) {
			t.guest = true
			m.start(t)
		}
	}
	for m.freeWorkers() > 0 {
		t := m.head()
		if t == nil || t.due > m.now {
			m.dispatchKept(m.now)
			return
		}
		m.dispatchKept(t.due)
		m.start(t)
	}
}

// dispatchKept lets a free worker drop the kept entries that are due by a time.
func (m *model) dispatchKept(by time.Duration) {
	if len(m.kept) > 0 && m.freeWorkers() > 0 {
		m.kept = slices.DeleteFunc(m.kept, func(due time.Duration) bool { return due <= by })
	}
}

func (m *model) purge() int {
	n := len(m.kept)
	m.kept = nil
	return n
}
