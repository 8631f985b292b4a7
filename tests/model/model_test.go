package model

import (
	"time"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/tests/testkit"
)

const forever = testkit.Forever

const (
	pending   = scheduler.Pending
	running   = scheduler.Running
	paused    = scheduler.Paused
	succeeded = scheduler.Succeeded
	failed    = scheduler.Failed
	canceled  = scheduler.Canceled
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
	policy   scheduler.Policy

	phase     phase
	graceEnds time.Duration // of ShutdownWithin, or forever
	lostWork  bool          // ShutdownWithin has cause to return an error

	tasks  []*task         // admitted and unfinished, in scheduling order
	kept   []time.Duration // the due times of the entries that KeepCanceled keeps
	ranks  int
	stats  scheduler.Stats // the counters, but for Missed
	missed count

	roll func(limit time.Duration) time.Duration // the jitter that the scheduler draws now
}

// A phase is how far the scheduler has come toward its end.
type phase int

const (
	accepting phase = iota
	draining
	closing // Close has left only the tasks that are flushed
	halted
)

type kind int

const (
	oneShot kind = iota
	fixedDelay
	fixedRate
	triggered
	anyKind // for the defaults, which take every option
)

// options are the task options in force.
type options struct {
	name        string
	value       any
	group       *group
	timeout     time.Duration
	jitter      time.Duration
	startWithin time.Duration
	maxRuns     int
	onError     errorAction
	onMissed    scheduler.MissedPolicy
	backoff     backoff
	onShutdown  shutdownAction
}

type errorAction int

const (
	byKindOfFailure errorAction = iota
	continueOnError
	stopOnError
)

type shutdownAction int

const (
	byPolicy shutdownAction = iota
	drop
	flush
)

// A group is a context for CancelWith.
type group struct{ ended bool }

// A backoff waits delay after each failure, until attempts are used up. Then it
// gives up, or panics.
type backoff struct {
	attempts int // 0 for no Retry
	delay    time.Duration
	panics   bool
}

type task struct {
	options
	grid
	id   int
	kind kind
	key  string // "" unless a Keyed made it
	wall bool   // it follows the wall clock

	state   scheduler.State // never Paused
	paused  bool
	err     traits
	stopped traits // why, if a stop came during the run

	slot      time.Duration // what the next or current run stands for
	due       time.Duration
	shift     time.Duration // how much of due is jitter
	resumedAt time.Duration // slots before this are not replayed
	forfeited bool          // and they do not get even one run
	drawn     time.Duration // the jitter of slot
	onWall    bool          // the next attempt waits for the wall clock to reach slot, plus that
	order     int           // of first scheduling
	rank      int           // order, except for a make-up run
	offGrid   bool          // Reset has moved a trigger's run
	flushed   bool
	failures  int // failed attempts at the next or current run, which make it a retry
	runs      int
	missed    count // since the last run
	past      history

	lastSlot, lastReturn time.Duration // from which a new period counts; 0 before the first run

	// Calls that came during a run, and take effect after it.
	resetTo    time.Duration // or 0
	newPeriod  bool
	newTrigger *newTrigger

	firstCall  time.Duration // of those that a key's run serves
	latest     time.Duration // if not 0, jitter does not take its first attempt past this
	keepsRetry bool          // SetEarlier made it, so the key's run in progress may still be retried

	host  *task // the run that invoked it, and lends it a worker
	guest bool  // it runs on that worker

	// The current attempt, or the last.
	run     run
	cause   traits   // of its context, if that was canceled
	called  bool     // its function has returned
	outcome traits   // with this failure, or 0
	gaveWay bool     // or it gave way to cause
	failure *failure // what the error handler is being told
}

type run struct {
	scheduled, due, started, returned time.Duration
	attempt                           int
	missed                            count
}

// A history is the finished attempts of a periodic task. A time of 0 means none.
type history struct {
	runs, failures           int
	started, took, succeeded time.Duration
	err                      traits
}

type failure struct {
	err          traits
	final, retry bool
}

// A count is a number of dropped slots, of which only bounds may be promised.
type count struct{ least, most uint64 }

func (c *count) add(d count) { c.least, c.most = c.least+d.least, c.most+d.most }

func (c count) allows(n uint64) bool { return n-c.least <= c.most-c.least }

// later returns the time d after t. A negative d is zero, and nothing is later than forever.
func later(t, d time.Duration) time.Duration {
	if t > 0 && d > forever-t {
		return forever
	}
	return t + max(d, 0)
}

func (t *task) periodic() bool { return t.kind != oneShot }

func (t *task) retrying() bool { return t.failures > 0 }

func (t *task) finished() bool { return t.state != pending && t.state != running }

func (t *task) status() scheduler.State {
	if t.state == pending && t.paused {
		return paused
	}
	return t.state
}
