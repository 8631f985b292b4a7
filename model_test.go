package scheduler

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// A model is what a Scheduler promises, written the slow and plain way: one
// goroutine, one list of tasks, no timers. Its times count from the base of
// the scheduler's clock, so that both saturate at the same moment.
//
// It runs no functions. A task that it starts stays Running until it is told
// that the function, and then the error handler, has returned.
type model struct {
	now      time.Duration
	workers  int
	maxTasks int
	policy   Policy

	shutdown bool
	halted   bool          // by ShutdownNow or Close
	policyAt time.Duration // when the policy was last set or applied

	tasks  []*modelTask // admitted and unfinished
	kept   []*modelTask // canceled, but still queued
	ranks  int
	stats  Stats // the counters, but for Missed
	missed modelCount

	// jitter says how the dice fell for t: when its run is due, and whether it
	// is a make-up run all the same.
	jitter func(t *modelTask) (due time.Duration, makeUp bool)
	// object reports an answer of jitter that is not allowed.
	object func(format string, args ...any)
}

// modelOptions are the task options in force.
type modelOptions struct {
	name            string
	value           any
	group           *modelGroup
	timeout         time.Duration
	jitter          time.Duration
	maxRuns         int
	continueOnError bool
	onMissed        MissedPolicy
	backoff         modelBackoff
	onShutdown      shutdownAction
}

// A modelGroup is a context for CancelWith.
type modelGroup struct{ ended bool }

// A modelBackoff waits delay after each failure, until attempts are used up.
// Then it gives up, or panics.
type modelBackoff struct {
	attempts int // 0 for no Retry
	delay    time.Duration
	panics   bool
}

type modelTask struct {
	modelOptions
	id     int
	kind   kind
	period time.Duration
	key    string        // "" unless a Keyed made it
	epoch  time.Duration // how long before time 0 a trigger's grid starts
	last   time.Duration // a trigger has no slot after this
	fault  errTraits     // and then fails so, or returns the zero time if this is 0

	state   State // never Paused
	paused  bool
	err     errTraits
	stopped errTraits // why, if a stop came during the run

	slot      time.Duration // what the next or current run stands for
	due       time.Duration
	shift     time.Duration // how much of due is jitter
	resumedAt time.Duration // slots before this are not replayed
	order     int           // of first scheduling
	rank      int           // order, except for a make-up run
	offGrid   bool          // Reset has moved a trigger's run
	moved     bool          // Reset came during the run
	flushed   bool
	retrying  bool
	runs      int
	missed    modelCount // since the last run

	// The current attempt, or the last.
	run     modelRun
	cause   errTraits     // of its context, if that was canceled
	called  bool          // its function has returned
	failed  bool          // with a failure
	failure *modelFailure // what the error handler is being told
}

type modelRun struct {
	scheduled, due, started time.Duration
	attempt                 int
	missed                  modelCount
}

type modelFailure struct {
	err          errTraits
	final, retry bool
}

// A modelCount is a number of dropped slots, of which only bounds may be promised.
type modelCount struct{ least, most uint64 }

func (c *modelCount) add(d modelCount) { c.least, c.most = c.least+d.least, c.most+d.most }

func (c modelCount) allows(n uint64) bool { return n-c.least <= c.most-c.least }

// errTraits describe an error by what it matches. 0 is nil.
type errTraits uint16

const (
	traitError errTraits = 1 << iota // any error
	traitContextCanceled
	traitCanceled
	traitShutdown
	traitGroup // the cause of a modelGroup's end
	traitDeadline
	traitFinished
	traitBoom
	traitInvalid
	traitFull
	traitPanic

	byStop     = traitError | traitContextCanceled | traitCanceled
	byShutdown = byStop | traitShutdown
	byGroup    = byStop | traitGroup
	byDeadline = traitError | traitDeadline
)

// modelLater returns the time d after t. A negative d is zero, and nothing is
// later than forever.
func modelLater(t, d time.Duration) time.Duration {
	if t > 0 && d > forever-t {
		return forever
	}
	return t + max(d, 0)
}

// What can be seen.

func (t *modelTask) periodic() bool { return t.kind != oneShot }

func (t *modelTask) finished() bool { return t.state != Pending && t.state != Running }

func (t *modelTask) status() State {
	if t.state == Pending && t.paused {
		return Paused
	}
	return t.state
}

func (m *model) delay(t *modelTask) time.Duration {
	switch {
	case t.status() != Pending:
		return 0
	case t.due == forever:
		return forever
	}
	return t.due - m.now
}

func (t *modelTask) deadline() time.Duration {
	if t.timeout == 0 {
		return forever
	}
	return modelLater(t.run.started, t.timeout)
}

// contextCause is context.Cause for the running task t.
func (m *model) contextCause(t *modelTask) errTraits {
	if t.cause == 0 && m.now >= t.deadline() {
		return byDeadline
	}
	return t.cause
}

func (m *model) terminated() bool { return m.shutdown && len(m.tasks) == 0 }

func (m *model) count(status State) (n int) {
	for _, t := range m.tasks {
		if t.status() == status {
			n++
		}
	}
	return n
}

func modelOrder(a, b *modelTask) int {
	return cmp.Or(cmp.Compare(a.due, b.due), cmp.Compare(a.rank, b.rank))
}

// list returns the tasks with a status, in due order.
func (m *model) list(status State) []*modelTask {
	tasks := slices.DeleteFunc(slices.Clone(m.tasks), func(t *modelTask) bool { return t.status() != status })
	slices.SortFunc(tasks, modelOrder)
	return tasks
}

func (m *model) waiting() []*modelTask { return append(m.list(Pending), m.list(Paused)...) }

func (m *model) snapshot() Stats {
	s := m.stats
	s.Workers, s.Running, s.Pending = m.workers, m.count(Running), m.count(Pending)+len(m.kept)
	t := m.head()
	if t != nil {
		s.Lag = max(m.now-t.due, 0)
	}
	for _, k := range m.kept {
		if m.ahead(k, t) {
			k.rank = 0 // once looked past, it loses no more ties
		}
	}
	return s
}

// Starting runs.

func (m *model) queued(t *modelTask) bool {
	return t.status() == Pending && m.ofKey(t.key, Running) == nil
}

// head returns the task that is next to start, or nil.
func (m *model) head() (first *modelTask) {
	for _, t := range m.tasks {
		if (first == nil || modelOrder(t, first) < 0) && m.queued(t) {
			first = t
		}
	}
	return first
}

// nextStart returns when a run starts if nothing else happens.
func (m *model) nextStart() time.Duration {
	if t := m.head(); t != nil && m.count(Running) < m.workers {
		return t.due
	}
	return forever
}

// ahead reports whether the kept entry k is due, and comes before head.
func (m *model) ahead(k, head *modelTask) bool {
	return k.due <= m.now && (head == nil || modelOrder(k, head) < 0)
}

// dispatch gives due tasks to free workers, who drop the kept entries on their way.
func (m *model) dispatch() {
	for m.count(Running) < m.workers {
		t := m.head()
		m.kept = slices.DeleteFunc(m.kept, func(k *modelTask) bool { return m.ahead(k, t) })
		if t == nil || t.due > m.now {
			return
		}
		m.start(t)
	}
}

func (m *model) start(t *modelTask) {
	t.state, t.cause, t.called, t.failed = Running, 0, false, false
	t.run.due, t.run.started = t.due, m.now
	if t.retrying {
		t.run.attempt++
		return
	}
	limit := t.resumedAt
	if t.onMissed == Coalesce {
		if t.slotAt(m.now-t.shift) > t.slotAt(t.due-t.shift) {
			t.shift = 0 // a stall held it up, and would have without jitter too
		}
		limit = m.now - t.shift
	}
	dropped, fault := t.dropSlots(limit)
	if fault {
		dropped.least, t.missed.least = 0, 0
		t.triggerFails()
	}
	m.countMissed(t, dropped)
	t.run.scheduled, t.run.attempt, t.run.missed, t.missed = t.slot, 1, t.missed, modelCount{}
}

// Slots.

// slotAfter is Every(t.period).Next.
func (t *modelTask) slotAfter(after time.Duration) time.Duration {
	if t.period == forever {
		return forever
	}
	return modelLater(after, t.period-(after+t.epoch)%t.period)
}

// slotAt returns the latest slot that is not after limit, from t.slot on.
func (t *modelTask) slotAt(limit time.Duration) time.Duration {
	if t.kind < fixedRate || t.offGrid || limit <= t.slot {
		return t.slot
	}
	return t.slot + (min(limit, t.last)-t.slot)/t.period*t.period
}

// dropSlots moves to slotAt(limit). To find it, a trigger is asked for one
// more, which can be the one too many.
func (t *modelTask) dropSlots(limit time.Duration) (dropped modelCount, fault bool) {
	if slot := t.slotAt(limit); slot > t.slot {
		n, counted := uint64((slot-t.slot)/t.period), uint64(math.MaxInt/4)
		if t.kind == triggered {
			counted = 1000
		}
		t.slot, dropped = slot, modelCount{min(n, counted), n}
	}
	return dropped, t.fault != 0 && !t.offGrid && t.slot < limit && t.slotAfter(t.slot) > t.last
}

func (m *model) countMissed(t *modelTask, dropped modelCount) {
	t.missed.add(dropped)
	m.missed.add(dropped)
}

// nextSlot moves a periodic task on, after a run that returns now.
func (m *model) nextSlot(t *modelTask) (dropped modelCount, fault bool) {
	before := t.resumedAt
	if t.onMissed == Skip {
		before = m.now - t.shift
	}
	dropped, fault = t.dropSlots(before - 1)
	switch {
	case t.kind == fixedDelay:
		t.slot = modelLater(m.now, t.period)
	case t.offGrid:
		t.slot = t.slotAfter(m.now)
	default:
		t.slot = modelLater(t.slot, t.period)
	}
	t.offGrid, t.resumedAt = false, 0
	return dropped, fault || t.fault != 0 && t.slot > t.last
}

// aim makes t due at its slot, plus jitter, or now if that has passed.
func (m *model) aim(t *modelTask) (makeUp bool) {
	if t.jitter == 0 {
		t.due = max(t.slot, m.now)
		return t.slot < m.now
	}
	unshifted := max(t.slot, m.now-t.shift)
	t.due, makeUp = m.jitter(t)
	if m.shutdown && t.onShutdown == flush {
		t.due = max(t.due, t.slot) // the flush has hidden it
	}
	t.shift = t.due - unshifted
	allowed := t.due >= max(t.slot, m.now) && t.due-t.slot < t.jitter
	if makeUp {
		allowed = t.due == m.now && t.slot < m.now
	}
	if !allowed {
		m.object("task %d: slot %v with jitter %v is due at %v, make-up %t", t.id, t.slot, t.jitter, t.due, makeUp)
	}
	return makeUp
}

// restart puts the next attempt, and the grid, at due.
func (t *modelTask) restart(due time.Duration) {
	t.slot, t.due, t.rank, t.shift, t.resumedAt, t.offGrid = due, due, t.order, 0, 0, t.kind == triggered
}

// Ending runs.

// functionReturns takes what t's function did. finished means ErrFinished itself.
func (m *model) functionReturns(t *modelTask, err errTraits, finished bool) {
	t.called = true
	panicked := err&traitPanic != 0
	echoes := err&traitContextCanceled != 0 || err&traitGroup != 0 && t.group != nil && t.group.ended
	switch {
	case finished, err == 0 && !t.periodic():
		m.end(t, Succeeded, 0)
	case err == 0:
		m.runIsOver(t)
	case !panicked && t.cause != 0 && echoes:
		m.end(t, Canceled, t.cause)
	default:
		f := &modelFailure{err: err}
		if draining := m.shutdown && !m.halted; t.backoff.attempts > 0 && !panicked && !draining {
			if f.retry = t.run.attempt < t.backoff.attempts; !f.retry && t.backoff.panics {
				f.err |= traitPanic
			}
		}
		f.final = !f.retry && (!t.periodic() || !t.continueOnError)
		t.failed, t.failure = true, f
	}
}

func (t *modelTask) triggerFails() {
	t.failure = &modelFailure{err: t.fault, final: true}
}

func (m *model) handlerReturns(t *modelTask) {
	f := t.failure
	t.failure = nil
	switch {
	case f.final:
		m.end(t, Failed, f.err)
	case f.retry:
		t.retrying = true
		m.again(t, func() { t.due = modelLater(m.now, t.backoff.delay) })
	default:
		m.runIsOver(t)
	}
}

// runIsOver follows the last attempt at a run of a periodic task.
func (m *model) runIsOver(t *modelTask) {
	t.retrying = false
	if t.runs++; t.runs == t.maxRuns {
		m.end(t, Succeeded, 0)
		return
	}
	switch dropped, fault := m.nextSlot(t); {
	case fault:
		t.triggerFails()
	case t.slot > t.last && !t.moved:
		m.countMissed(t, dropped)
		m.end(t, Succeeded, 0)
	default:
		m.again(t, func() {
			m.countMissed(t, dropped)
			if m.aim(t) {
				m.makeUp(t)
			}
		})
	}
}

// again queues t for another attempt, at the time that plan sets, unless
// something that came during this one says otherwise.
func (m *model) again(t *modelTask, plan func()) {
	switch {
	case t.stopped != 0:
		m.end(t, Canceled, t.stopped)
		return
	case t.flushed:
		m.end(t, Canceled, byShutdown)
		return
	case t.moved:
		t.moved = false
		if t.restart(t.due); t.due < m.now {
			m.makeUp(t)
		}
	default:
		t.rank = t.order
		plan()
	}
	m.leaveWorker(t)
	t.state = Pending
	if m.shutdown {
		m.applyPolicy(t)
	}
}

// makeUp makes t due now, behind all that is due by now.
func (m *model) makeUp(t *modelTask) {
	m.ranks++
	t.due, t.rank = m.now, m.ranks
}

func (m *model) leaveWorker(t *modelTask) {
	if t.called {
		m.stats.Runs++
	}
	if t.failed {
		m.stats.Failures++
	}
	if next := m.ofKey(t.key, Pending); next != nil {
		next.due = max(next.due, m.now)
	}
}

func (m *model) end(t *modelTask, state State, err errTraits) {
	if t.state == Running {
		m.leaveWorker(t)
	}
	t.state, t.err = state, err
	if i := slices.Index(m.tasks, t); i >= 0 {
		m.tasks = slices.Delete(m.tasks, i, i+1)
		if state == Canceled {
			m.stats.Canceled++
		}
	}
}

// Scheduling.

// admit takes a task that has been aimed and shown to the hooks.
func (m *model) admit(t *modelTask) errTraits {
	if t.group != nil && t.group.ended {
		m.stop(t, byGroup)
	}
	switch {
	case m.shutdown:
		m.stats.Rejected++
		m.stop(t, byShutdown)
		return traitError | traitShutdown
	case t.finished():
		m.stats.Canceled++
	case m.room() <= 0 && m.newest(t.key) == nil:
		m.stats.Rejected++
		m.stop(t, byStop)
		return traitError | traitFull
	default:
		if old := m.newest(t.key); old != nil {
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

// The methods of a task.

func (m *model) stop(t *modelTask, reason errTraits) bool {
	switch {
	case t.finished() || t.stopped != 0:
		return false
	case t.state == Running:
		t.stopped = reason
		return t.periodic()
	case m.policy.KeepCanceled && !m.shutdown && t.order > 0 && m.queued(t):
		m.kept = append(m.kept, t)
	}
	m.end(t, Canceled, reason)
	return t.periodic() || !t.retrying
}

func (m *model) cancel(t *modelTask, reason errTraits) bool {
	if t.state == Running && m.contextCause(t) == 0 {
		t.cause = reason
	}
	return m.stop(t, reason)
}

func (m *model) endGroup(g *modelGroup) {
	g.ended = true
	// Backward, so that no key's run is stopped before the one that waits for it.
	for _, t := range slices.Backward(slices.Clone(m.tasks)) {
		if t.group == g {
			m.cancel(t, byGroup)
		}
	}
}

// controllable reports whether t has an attempt ahead that Reset or Pause can reach.
func (t *modelTask) controllable() bool {
	return t.state == Pending || t.state == Running && t.periodic() && t.stopped == 0
}

// reset follows granted, the scheduler's answer, only where both are right.
func (m *model) reset(t *modelTask, delay time.Duration, granted bool) bool {
	due := modelLater(m.now, delay)
	if !t.controllable() {
		return false
	}
	if m.shutdown {
		if earliest, latest := m.nextDue(t); due > latest || due > earliest && !granted {
			return false
		}
	}
	if t.state == Running {
		t.due, t.moved = due, true
	} else {
		t.restart(due)
	}
	return true
}

// nextDue bounds the time of t's next attempt, which is open while it runs.
func (m *model) nextDue(t *modelTask) (earliest, latest time.Duration) {
	if t.state != Running || t.moved {
		return t.due, t.due
	}
	if t.flushed || t.failure != nil && t.failure.final {
		return m.now, forever // there is none to postpone
	}
	next := *t
	m.nextSlot(&next)
	latest = max(m.now, modelLater(next.slot, t.jitter))
	if t.kind == fixedDelay || t.kind == fixedRate && t.onMissed == CatchUp && t.run.missed.most == 0 && t.resumedAt == 0 {
		return max(m.now, next.slot), latest
	}
	return m.now, latest
}

func (m *model) pause(t *modelTask) bool {
	if !t.controllable() || t.paused || m.shutdown {
		return false
	}
	t.paused = true
	return true
}

func (m *model) resume(t *modelTask) bool {
	if !t.controllable() || !t.paused {
		return false
	}
	t.paused = false
	switch {
	case t.state == Running:
	case t.due <= m.now:
		t.due, t.shift, t.resumedAt = m.now, 0, m.now
	case t.retrying:
		t.resumedAt = m.now
	}
	return true
}

// Keys.

func (m *model) ofKey(key string, state State) *modelTask {
	if key != "" {
		for _, t := range m.tasks {
			if t.key == key && t.state == state {
				return t
			}
		}
	}
	return nil
}

func (m *model) newest(key string) *modelTask {
	return cmp.Or(m.ofKey(key, Pending), m.ofKey(key, Running))
}

// setPending is Set or SetEarlier if that takes no new task, and reports so.
func (m *model) setPending(key string, delay time.Duration, earlier bool) bool {
	t, slot := m.ofKey(key, Pending), modelLater(m.now, delay)
	switch {
	case t == nil || m.shutdown:
		return false
	case t.retrying:
		return earlier && t.due <= slot
	case earlier && t.slot <= slot:
		return true
	}
	before := t.due
	t.restart(slot)
	if m.aim(t); earlier {
		t.due = min(t.due, before)
	}
	return true
}

func (m *model) resetKey(key string, delay time.Duration) bool {
	t := m.ofKey(key, Pending)
	return t != nil && !t.retrying && m.reset(t, delay, false)
}

func (m *model) stopKey(key string) bool {
	t := m.newest(key)
	pending := t != nil && t.state == Pending
	if t != nil {
		m.stop(t, byStop)
	}
	return pending
}

// Policies and shutdown.

func (m *model) purge() int {
	n := len(m.kept)
	m.kept = nil
	return n
}

func (m *model) setPolicy(p Policy) {
	m.policy, m.policyAt = p, m.now
	if m.shutdown {
		for _, t := range m.waiting() {
			m.applyPolicy(t)
		}
	}
}

func (m *model) shutDown() {
	if !m.shutdown {
		m.shutdown, m.kept = true, nil
		m.setPolicy(m.policy)
	}
}

// applyPolicy is for a task that waits after Shutdown.
func (m *model) applyPolicy(t *modelTask) {
	switch {
	case t.onShutdown == flush && !t.paused:
		t.shift = max(t.shift-max(t.due-m.now, 0), 0)
		t.flushed, t.due = true, min(t.due, m.now)
	case t.paused, t.onShutdown == drop, t.due == forever,
		t.periodic() && !m.policy.ContinuePeriodicAfterShutdown,
		!t.periodic() && m.policy.CancelDelayedOnShutdown && t.due > m.policyAt:
		m.stop(t, byShutdown)
	}
}

func (m *model) shutDownNow() []*modelTask {
	m.shutdown, m.halted, m.kept = true, true, nil
	waiting := m.waiting()
	for _, t := range slices.Clone(m.tasks) {
		m.cancel(t, byShutdown)
	}
	return waiting
}
