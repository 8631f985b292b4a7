package scheduler

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// A Func is the work of a task. Its context ends when the task is canceled, when
// its [Timeout] passes, and at the latest once the run is over.
type Func func(ctx context.Context) error

// A Scheduler runs tasks at their time on a fixed pool of goroutines. Make one
// with [New], and end it with [Scheduler.Shutdown] or [Scheduler.Close]. Its
// methods are safe for concurrent use, from its own tasks too.
type Scheduler struct {
	// Fixed by New.
	home     lane // of the tasks that went straight to the queue
	hooks    []DecorateTask
	handler  func(context.Context, Failure)
	maxTasks int
	defaults *extras // the template of tasks
	futures  *extras // the same for Call
	done     chan struct{}

	phase atomic.Uint32 // written under the lock
	queue delayQueue    // its lock guards all that follows, up to missed

	size       int // the pool's size, as the user set it
	workers    []*worker
	policy     Policy
	policyAt   instant // when a shutdown last applied the policy
	lanes      []lane  // made when first needed, and used by every laneSet
	lastCall   instant // when the last scheduling call to get the lock began
	paused     bag
	blocked    bag // tasks that wait for the run before them to end
	wall       wallWatch
	lastGroup  *group  // the one that a task with the same CancelWith context can join
	nextYield  instant // when a sweep may next step aside
	running    int
	kept       int // canceled tasks still in the queue
	expired    int // kept entries that Stats took out, and still counts
	successors int // tasks that share another's place under maxTasks

	completed, canceled, rejected, runs, failures uint64

	missed  atomic.Uint64
	sweepMu sync.Mutex // held for a whole sweep; taken before the queue's lock
}

// New returns a scheduler that runs at most workers tasks at a time. Its
// goroutines start when they are first needed.
func New(workers int, opts ...Option) (*Scheduler, error) {
	if err := checkWorkers(workers); err != nil {
		return nil, err
	}
	s := &Scheduler{size: workers, handler: logFailure, defaults: &noExtras, done: make(chan struct{})}
	s.home.s, s.home.direct = s, true
	s.queue.init(workers, s.startWorker)
	for i, opt := range opts {
		if opt == nil {
			return nil, invalid("option %d is nil", i)
		}
		if err := opt(s); err != nil {
			return nil, err
		}
	}
	s.futures = s.defaults.clone().share()
	s.futures.future = true
	return s, nil
}

// SetWorkers resizes the pool. It grows at once, and shrinks as runs return.
func (s *Scheduler) SetWorkers(n int) error {
	if err := checkWorkers(n); err != nil {
		return err
	}
	s.queue.mu.Lock()
	defer s.queue.unlock()
	s.size = n
	s.forgetExpired()
	if s.phase.Load() < halted {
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
	if fn == nil || len(opts) > 0 || s.hooks != nil || s.defaults != &noExtras {
		return s.schedule(timing{delay: delay}, fn, opts)
	}
	t := &Task{lane: &s.home} // a plain task, with nothing to prepare
	now := s.queue.clock.now()
	t.due = now.add(delay)
	return s.accept(t, fn, now)
}

// ScheduleAtFixedRate runs fn after initialDelay and then once every period,
// without drift. Runs never overlap: after one that outlasts the period the next
// is due at once, and late runs are all made up unless [OnMissed] says otherwise.
// A failure ends the task, unless it has [ContinueOnError].
func (s *Scheduler) ScheduleAtFixedRate(initialDelay, period time.Duration, fn Func, opts ...TaskOption) (*Task, error) {
	if period <= 0 {
		return nil, invalid("period is %v, must be positive", period)
	}
	return s.schedule(timing{kind: fixedRate, delay: initialDelay, period: period}, fn, opts)
}

// ScheduleWithFixedDelay runs fn after initialDelay, and again delay after each
// run returns. A failure ends the task, unless it has [ContinueOnError].
func (s *Scheduler) ScheduleWithFixedDelay(initialDelay, delay time.Duration, fn Func, opts ...TaskOption) (*Task, error) {
	if delay <= 0 {
		return nil, invalid("delay is %v, must be positive", delay)
	}
	return s.schedule(timing{kind: fixedDelay, delay: initialDelay, period: delay}, fn, opts)
}

// A timing is what the scheduling calls differ in.
type timing struct {
	kind   kind
	delay  time.Duration
	period time.Duration
	wall   *wallPlan // if set, it gives the first slot
}

func (w *timing) needsPlan() bool { return w.kind != oneShot || w.wall != nil }

func (s *Scheduler) schedule(when timing, fn Func, opts []TaskOption) (*Task, error) {
	if fn == nil {
		return nil, errNilFunc
	}
	return s.scheduleTask(newTask(len(opts) > 0, when.needsPlan()), s.defaults, when, fn, opts)
}

func (s *Scheduler) scheduleTask(t *Task, template *extras, when timing, fn Func, opts []TaskOption) (*Task, error) {
	now := s.queue.clock.now()
	fn, err := s.prepare(t, template, when, fn, opts, now)
	if err != nil {
		return nil, err
	}
	return s.accept(t, fn, now)
}

// accept admits a prepared task, through a lane if it can.
func (s *Scheduler) accept(t *Task, fn Func, now instant) (*Task, error) {
	if set := s.queue.lanes.Load(); set != nil && s.fitsLane(t, now) && set.offer(t, fn) {
		return t, nil
	}
	if !s.queue.mu.TryLock() {
		s.queue.mu.Lock()
		if s.lastCall > now && s.fitsLane(t, now) { // another scheduling call got ahead
			s.openLanes(now)
		}
	}
	s.lastCall = now
	err := s.admit(t, fn, now, false)
	s.queue.unlock()
	if err != nil {
		return nil, err
	}
	return t, nil
}

// prepare readies a new task for admission, and returns fn as decorated. It
// calls user code, so the lock must be free.
func (s *Scheduler) prepare(t *Task, template *extras, when timing, fn Func, opts []TaskOption, now instant) (_ Func, err error) {
	t.lane, t.due = &s.home, now.add(when.delay)
	x := template
	if t.x.Load() != nil || len(opts) > 0 || template.needsPlan() || template.cancelWith != nil {
		if x, err = t.configure(template, when, opts, now); err != nil {
			return nil, err
		}
	} else if template != &noExtras {
		t.x.Store(template)
	}
	if s.hooks != nil {
		if fn, err = s.decorate(t, fn); err != nil {
			return nil, err
		}
	}
	if x.cancelWith != nil {
		s.bind(t, x.features)
	}
	return fn, nil
}
