package scheduler

import (
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/scheduler/scheduler/internal/cadence"
)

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
	var stats Stats
	q := &s.queue
	for sh := range q.allShards {
		sh.mu.Lock()
		stats.Running += len(sh.active)
		stats.Pending += sh.unfinished - len(sh.active) - sh.paused.len
		stats.Accepted += sh.accepted
		stats.Rejected += sh.rejected
		stats.Canceled += sh.canceled
		stats.Runs += sh.runs
		stats.Failures += sh.failures
		stats.Missed += sh.missed
		sh.unlock()
	}
	q.lock()
	defer q.unlock()
	stats.Lag = q.lag(q.clock.Now())
	s.lapseKept()
	stats.Workers = s.size
	stats.Pending += len(s.kept)
	stats.Running = min(stats.Running, q.workers) // a worker may have been seen in two shards
	return stats
}

// Tasks returns the unfinished tasks: the running ones, then the pending ones in
// due order, then the paused ones. The scheduler keeps working meanwhile, so a
// task that begins or ends during the call may or may not be listed.
func (s *Scheduler) Tasks() []*Task {
	w := walk{s: s}
	tasks := distinct(w.gather()) // a task may move between two visits, so sorting would not find its twin
	list := make(listing, 0, len(tasks))
	w.visit(tasks, func(t *Task) {
		if !t.state.final() {
			list.add(t)
		}
	})
	return list.sorted()
}

// RunningTasks returns the tasks that have a run in progress, the longest-running
// first. Its cost does not depend on how many tasks wait.
func (s *Scheduler) RunningTasks() []*Task {
	var list listing
	s.eachRunning(list.add)
	if s.queue.shards.Load() != nil {
		// A worker may have been seen in two shards. The runs that are still in
		// progress now were all in progress at one moment.
		list = slices.DeleteFunc(list, func(row listed) bool {
			defer row.task.lock().unlock()
			return row.task.state != running || row.task.worker().started != row.at
		})
	}
	return list.sorted()
}

// eachRunning calls visit for each running task, under that task's lock.
func (s *Scheduler) eachRunning(visit func(*Task)) {
	for sh := range s.queue.allShards {
		sh.mu.Lock()
		for _, w := range sh.active {
			visit(w.task)
		}
		sh.unlock()
	}
}

// PeriodicTasks returns the unfinished periodic tasks, in the order they were
// scheduled. Its cost does not depend on how many one-shots wait.
func (s *Scheduler) PeriodicTasks() []*Task {
	var tasks []*Task
	w := walk{s: s}
	for sh := range s.queue.allShards {
		sh.mu.Lock()
		tasks = w.appendAll(tasks, sh, &sh.periodic)
		sh.unlock()
	}
	list := make(listing, 0, len(tasks))
	for _, t := range tasks {
		list.addByAge(t)
	}
	return list.sorted()
}

// TaskInfo is a snapshot of a task.
type TaskInfo struct {
	// Name is the [Name] option's, or else, while the task is unfinished, its
	// function's, such as main.backup. A decorated one-shot may have none.
	Name  string
	State State

	// Next is when the next attempt is due, or zero if there is none, the task is
	// paused, or it is not known yet. For a running task with a fixed rate or a
	// trigger it is the slot that follows. For a task that a shutdown canceled it is
	// when the task would have been due.
	Next time.Time

	Started time.Time // of the attempt in progress; zero if there is none
	Attempt int       // the one in progress, or else the one that is waited for; 0 once the task has ended

	// For a periodic task, its finished attempts. They stay readable after it ends.
	Runs, Failures int
	LastStarted    time.Time
	LastDuration   time.Duration
	LastErr        error     // nil if the last attempt succeeded
	LastSuccess    time.Time // when the last one that succeeded returned
}

// Info returns one consistent snapshot of the task, in constant time.
func (t *Task) Info() TaskInfo {
	now := t.scheduler().queue.clock.Read()
	timeOf := func(i instant) time.Time {
		if i == 0 {
			return time.Time{}
		}
		return now.Anchor.Time(i)
	}
	var ahead *cadence.Cadence

	sh := t.lock()
	info := TaskInfo{Name: t.displayName(), State: t.status()}
	if !t.state.final() {
		info.Attempt = t.retries() + 1
	}
	if t.state == running {
		info.Started, ahead = timeOf(t.worker().started), t.lookAhead()
	} else if info.State == Pending || t.state == abandoned {
		info.Next = t.cadence().When(t.due.get(), now)
	}
	if h := t.history(); h != nil {
		info.Runs, info.Failures, info.LastErr = h.runs, h.failures, h.err
		info.LastStarted, info.LastSuccess = timeOf(h.started), timeOf(h.succeeded)
		info.LastDuration = time.Duration(h.returned - h.started)
	}
	sh.unlock()

	if ahead != nil {
		info.Next = ahead.Following(now, ask)
	}
	return info
}

// lookAhead returns a copy of a running task's cadence, from which to learn the
// following slot outside the lock, or nil if no run is to follow.
func (t *Task) lookAhead() *cadence.Cadence {
	if !t.hasFuture() || t.is(paused|flushed) || t.worker().last {
		return nil
	}
	return new(t.cadence().Clone())
}

// Key returns the key of a task that a [Keyed] made, and otherwise nil. It stays
// readable after the task ends.
func (t *Task) Key() any {
	if k, ok := t.config.rare.owner.(keyOwner); ok {
		return k.key(t)
	}
	return nil
}

// displayName is TaskInfo.Name. It needs the lock.
func (t *Task) displayName() string {
	var entry uintptr
	m := t.more.Load()
	switch k, keyed := t.config.rare.owner.(keyOwner); {
	case t.config.name != "" || t.state.final():
		return t.config.name
	case keyed:
		entry = k.origin()
	case m != nil && m.origin != 0:
		entry = m.origin
	case t.scheduler().hooks == nil || t.state == fresh:
		entry = entryOf(t.fn)
	default:
		return "" // fn is a decorator's
	}
	return strings.TrimSuffix(runtime.FuncForPC(entry).Name(), "-fm") // the compiler's mark on a method value
}

// label is displayName for a caller that holds no lock.
func (t *Task) label() string {
	defer t.lock().unlock()
	return t.displayName()
}
