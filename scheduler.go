package scheduler

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/scheduler/scheduler/internal/cadence"
	"github.com/scheduler/scheduler/internal/quota"
)

// A Func is the work of a task. Its context ends when the task is canceled, when
// its [Timeout] passes, and at the latest once the run is over.
type Func func(ctx context.Context) error

// A Scheduler runs tasks at their time on a fixed pool of goroutines. Make one
// with [New], and end it with [Scheduler.ShutdownWithin], [Scheduler.Shutdown] or
// [Scheduler.Close]. Its methods are safe for concurrent use, from its own tasks too.
type Scheduler struct {
	queue delayQueue // first, so that what its home shard writes spans the fewest cache lines

	// Fixed by New.
	hooks    []DecorateTask
	handler  func(context.Context, Failure)
	logger   *slog.Logger
	quota    *quota.Quota // nil unless there is a cap
	defaults config
	watch    *watch
	done     chan struct{}

	terms  atomic.Pointer[terms] // replaced under the central lock
	groups atomic.Pointer[groupTable]
	_      [64]byte

	// Guarded by the central lock.
	size     int // of the pool, as the user set it
	kept     keptEntries
	draining chan struct{} // closed by the first shutdown; made for the first Feed
	drained  bool          // holders has reached 0

	holders atomic.Int64 // what termination waits for; see letGo
	losses  losses
	walking sync.Mutex // held while a walk gathers tasks, and taken before any other lock
}

// New returns a scheduler that runs at most workers tasks at a time. Its
// goroutines start when they are first needed.
func New(workers int, opts ...Option) (*Scheduler, error) {
	if err := checkWorkers(workers); err != nil {
		return nil, err
	}
	s := &Scheduler{size: workers, defaults: config{rare: &noRare}, done: make(chan struct{})}
	s.handler, s.watch = s.logFailure, newWatch(s)
	s.terms.Store(&terms{deadline: never})
	s.holders.Store(1)
	s.queue.init(workers, s.startWorker)
	for i, opt := range opts {
		if opt == nil {
			return nil, invalid("option %d is nil", i)
		}
		if err := opt(s); err != nil {
			return nil, err
		}
	}
	s.setUp(&s.queue.home)
	return s, nil
}

// SetWorkers resizes the pool. It grows at once, and shrinks as runs return.
func (s *Scheduler) SetWorkers(n int) error {
	if err := checkWorkers(n); err != nil {
		return err
	}
	s.queue.lock()
	defer s.queue.unlock()
	s.lapseKept()
	if s.size = n; s.terms.Load().phase != halted && !s.drained {
		s.queue.setLimit(n)
	}
	return nil
}

func checkWorkers(n int) error {
	if n < 1 {
		return invalid("workers is %d, must be at least 1", n)
	}
	return nil
}

// Submit runs fn as soon as a worker is free. It is [Scheduler.Schedule] with no delay.
func (s *Scheduler) Submit(fn Func, opts ...TaskOption) (*Task, error) {
	return s.Schedule(0, fn, opts...)
}

// Schedule runs fn once, after delay. A negative delay is zero, and the largest
// [time.Duration] means never.
//
// Like every scheduling call, it does not wait for a worker, and it either
// accepts the task or returns nil and an error that matches [ErrInvalid],
// [ErrShutdown] or [ErrFull].
func (s *Scheduler) Schedule(delay time.Duration, fn Func, opts ...TaskOption) (*Task, error) {
	var t *Task
	var err error
	if sh := s.queue.shardFor(delay); len(opts) == 0 {
		t = &Task{config: &sh.plain[oneShot]}
	} else if t, err = sh.newOneShot(opts); err != nil {
		return nil, err
	}
	now := s.queue.clock.Now()
	return t.schedule(fn, now.Add(delay), now)
}

// ScheduleAtFixedRate runs fn after initialDelay and then once every period,
// without drift. Runs never overlap: after one that outlasts the period the next
// is due at once, and late runs are all made up unless [OnMissed] says otherwise.
// The task goes on after a returned error, and ends after a panic.
func (s *Scheduler) ScheduleAtFixedRate(initialDelay, period time.Duration, fn Func, opts ...TaskOption) (*Task, error) {
	if err := checkPositive("period", period); err != nil {
		return nil, err
	}
	now := s.queue.clock.Now()
	return s.scheduleBy(cadence.New(cadence.FixedRate, now.Add(initialDelay), period), fixedRate, now, fn, opts)
}

// ScheduleWithFixedDelay runs fn after initialDelay, and again delay after each
// run returns. The task goes on after a returned error, and ends after a panic.
func (s *Scheduler) ScheduleWithFixedDelay(initialDelay, delay time.Duration, fn Func, opts ...TaskOption) (*Task, error) {
	if err := checkPositive("delay", delay); err != nil {
		return nil, err
	}
	now := s.queue.clock.Now()
	return s.scheduleBy(cadence.New(cadence.FixedDelay, now.Add(initialDelay), delay), fixedDelay, now, fn, opts)
}

// SetPeriod changes the period of a fixed rate, or a fixed delay. The next run is
// due one new period after the last slot, or for a fixed delay after the last
// return. If that has passed it is due now, and nothing is replayed. The initial
// delay and a waiting retry keep their time, and a paused task stays paused.
//
// It returns [ErrInvalid], and changes nothing, for any other kind of task, for
// one that is stopped or finished, and for a period that is not positive.
func (t *Task) SetPeriod(period time.Duration) error {
	if err := checkPositive("period", period); err != nil {
		return err
	}
	if k := t.config.kind; k != fixedRate && k != fixedDelay {
		return invalid("SetPeriod fits only tasks with a fixed rate or a fixed delay")
	}
	return t.change(func(c *cadence.Cadence, due, now instant) instant { return c.SetPeriod(period, due, now) })
}

// change applies edit to the cadence of a periodic task. edit returns the new due time.
func (t *Task) change(edit func(c *cadence.Cadence, due, now instant) instant) error {
	defer t.lock().unlock()
	if !t.hasFuture() {
		return invalid("the task is stopped or finished")
	}
	if t.is(flushed) {
		return nil // only the flushed run is left, and it cannot be postponed
	}
	now, old := t.scheduler().queue.clock.Now(), t.due.get()
	if due := edit(t.cadence(), old, now); t.state != running && due != old {
		t.move(due, now)
	}
	return nil
}

// scheduleBy schedules a task whose times come from c.
func (s *Scheduler) scheduleBy(c cadence.Cadence, k kind, now instant, fn Func, opts []TaskOption) (*Task, error) {
	config, err := s.queue.shardFor(time.Duration(c.Slot()-now)).configFor(k, opts)
	if err != nil {
		return nil, err
	}
	return newTimedTask(config, c, fn).schedule(fn, c.Slot(), now)
}

// newTimedTask allocates a task in one piece with its cadence and the rest, so
// that a run finds them close together in memory.
func newTimedTask(config *config, c cadence.Cadence, fn Func) *Task {
	all := &struct {
		task    Task
		more    more
		cadence cadence.Cadence
		history history
	}{task: Task{config: config}, cadence: c}
	all.more.cadence, all.more.origin = &all.cadence, entryOf(fn)
	all.task.more.Store(&all.more)
	if config.kind.periodic() {
		all.more.history = &all.history
	}
	return &all.task
}

// openShards returns the shards beside home, making them if need be.
func (s *Scheduler) openShards() *shardSet {
	q := &s.queue
	if q.shards.Load() == nil {
		q.shards.CompareAndSwap(nil, newShardSet(s.setUp))
	}
	return q.shards.Load()
}

// spread sends far-off tasks to the shards beside home from now on.
func (s *Scheduler) spread() {
	s.openShards()
	s.queue.spread.Store(true)
}

// schedule prepares and admits a task that has its config.
func (t *Task) schedule(fn Func, slot, now instant) (*Task, error) {
	if fn == nil {
		return nil, errNilFunc
	}
	var err error
	if t.needsPreparing() {
		if fn, err = t.prepare(fn, slot, never, now); err != nil {
			return nil, err
		}
	}
	sh := t.shard()
	if !sh.mu.TryLock() {
		sh.s.contend(sh, now)
	}
	sh.lastCall = now
	err = t.admit(fn, slot, now)
	sh.unlock()
	if err != nil {
		return nil, err
	}
	return t, nil
}

// contend takes sh's lock for a scheduling call that began at now and found it
// held. If another such call gets ahead, later ones are sent elsewhere.
func (s *Scheduler) contend(sh *shard, now instant) {
	spread := s.queue.spread.Load()
	if !spread || !sh.spin() {
		sh.mu.Lock()
	}
	switch {
	case sh.lastCall <= now:
	case !spread:
		sh.later(s.spread)
	case sh != &s.queue.home:
		changeLocal()
	}
}

// needsPreparing reports false if prepare has nothing to do.
func (t *Task) needsPreparing() bool {
	return t.config.rare != &noRare || t.cadence() != nil || t.scheduler().hooks != nil
}

// prepare readies a task that has its config for admission, and returns fn as
// decorated. Jitter does not take the task past latest. prepare calls a user's
// code, so no lock may be held.
func (t *Task) prepare(fn Func, slot, latest, now instant) (_ Func, err error) {
	rare := t.config.rare
	t.due.set(slot, true)
	if rare.ApplyOnce() || t.cadence() != nil {
		c := t.needCadence()
		c.Obey(&rare.Rules)
		t.due.set(c.AimBy(now, latest), true)
	}
	if hooks := t.scheduler().hooks; hooks != nil {
		t.fn = fn // for its name
		if fn, err = t.decorate(hooks, fn); err != nil {
			return nil, err
		}
	}
	if rare.cancelWith != nil {
		t.bind(rare.cancelWith)
	}
	return fn, nil
}

func (t *Task) decorate(hooks []DecorateTask, fn Func) (decorated Func, err error) {
	defer func() {
		if decorated == nil { // also on a panic, since a hook may have left a waiter on t
			t.Stop()
		}
	}()
	for i, hook := range slices.Backward(hooks) {
		if fn = hook(t, fn); fn == nil {
			return nil, invalid("DecorateTask hook %d returned nil", i)
		}
	}
	return fn, nil
}
