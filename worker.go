package scheduler

import (
	"context"
	"errors"
	"runtime/pprof"
	"time"

	"github.com/scheduler/scheduler/internal/cadence"
)

// A worker takes tasks and sees each through its stages. If a user's code panics
// or calls Goexit, a new goroutine carries on from the stage after, so a run
// needs no defer of its own and the pool keeps its size.
type worker struct {
	waiter
	s     *Scheduler
	guest *invocation // if set, this worker is not the pool's, and runs only that one's tasks
	stage stage
	spare *run // for the next turn that needs one

	borrowing bool // a guest holds the token for its host's worker
	turn
}

// A stage is a step of a worker's turn. No lock is held between stages.
type stage uint8

const (
	taking    stage = iota // commit the last turn, and take a task
	beginning              // decide what the attempt stands for; may ask the trigger
	calling                // call the function
	judging                // decide what its return means; ask the backoff
	reporting              // call the error handler
	advancing              // ask the trigger for the next slot
	exited                 // the worker is off the books
)

// A turn is a worker's time with one task.
type turn struct {
	// The worker writes these under the lock of the task's shard. Others need that
	// lock to read them.
	task    *Task
	run     *run // nil if the task is its own context
	started instant
	seq     uint64 // the task's, when it started
	fn      Func
	cadence *cadence.Cadence // or nil; reading its state needs the lock

	// Guarded by that lock.
	stopped error // why, if a stop came during the turn
	last    bool  // the handler is being told of a failure that ends the task

	// The worker's own, which Task.commit reads.
	end      taskState // if final, the task ends so, with err
	err      error
	failure  error // of the attempt, if it failed
	failedAt instant
	backoff  time.Duration
	attempt  int  // from 1
	ran      bool // the function was called
	panicked bool
	retry    bool // the attempt is to be repeated, after backoff
	early    bool // the wall clock has yet to reach the attempt
	asks     bool // the cadence may call a trigger
	advanced bool
}

func (s *Scheduler) startWorker() {
	w := &worker{s: s}
	w.called = true
	go w.work()
}

func (w *worker) work() {
	defer w.survive()
	for {
		switch w.stage {
		case taking:
			pprof.SetGoroutineLabels(context.Background()) // not those of the last run, or of whoever started this goroutine
			if !w.take() {
				w.stage = exited
				return
			}
		case calling:
			w.call()
		case judging:
			w.stage = w.judge()
		case reporting:
			if w.end == failed && w.task.IsPeriodic() {
				sh := w.task.lock()
				w.last = true
				sh.unlock()
			}
			w.s.handler(w.context(), Failure{w.realRun().info(), w.err, w.end == failed})
			w.stage = w.afterRun()
		case advancing:
			sh := w.task.lock()
			w.stage = w.advance(w.s.queue.clock.Now())
			sh.unlock()
		}
	}
}

// survive runs when the worker's goroutine ends, for whatever reason.
func (w *worker) survive() {
	if w.stage == exited {
		return
	}
	if w.stage == taking { // an errand has called Goexit, or its panic is about to end the process
		go w.work()
		return
	}
	value := recover()
	if w.stage == reporting && value != nil {
		panic(value) // there is nobody left to report to
	}
	fault := newPanicError(value)
	if _, keyed := w.task.config.rare.owner.(keyOwner); keyed {
		fault.hideArguments()
	}
	switch {
	case w.stage == calling && w.ran:
		w.err, w.panicked, w.stage = fault, true, judging
	case w.stage == judging && w.failure != nil && w.panicked:
		w.stage = w.abort(errors.Join(w.err, fault))
	case w.stage == judging:
		w.err, w.panicked, w.failure = errors.Join(w.err, fault), true, nil
	case w.stage == reporting:
		w.stage = w.afterRun()
	default:
		w.stage = w.abort(fault)
	}
	go w.work()
}

// take commits the last turn and begins the next. It reports false when the
// worker is to exit.
func (w *worker) take() bool {
	q := &w.s.queue
	if w.spare == nil {
		w.spare = new(run) // not under a lock, since allocating may mean helping the collector
	}
	if w.guest != nil {
		return w.guest.take(w)
	}
	var now instant
	switch {
	case w.task == nil:
		if now = q.lockAt(&q.home, q.clock.Now()); w.called {
			q.arrive(&w.waiter, now)
		}
	case w.task.shard() == &q.home: // one hold of the lock serves to commit and to take
		now = w.endRun()
		q.coming++ // so that no other worker is called for what this one is about to take
		w.commit(now)
		if q.coming--; q.home.errands.calls != nil {
			now = q.breathe()
		}
	default:
		sh := w.task.shard()
		now = w.endRun()
		w.commit(now)
		sh.unlock()
		now = q.lockAt(&q.home, now)
	}
	t, now := q.take(&w.waiter, now)
	if t == nil {
		w.s.terminateIfOver()
		q.unlock()
		return false
	}
	w.s.kept.lapse(t.due.get())
	q.leave(t.shard())
	w.begin(t, now)
	return true
}

// endRun ends the run's context, takes the task's lock, and returns the time.
func (w *worker) endRun() instant {
	if w.run != nil {
		w.run.end()
	} else {
		(*soleRun)(w.task).end()
	}
	return w.s.queue.lockAt(w.task.shard(), w.s.queue.clock.Now())
}

func (w *worker) commit(now instant) {
	w.task.commit(w, now)
	w.turn = turn{}
}

// begin starts a turn with t, which has left the queue, and releases t's lock.
func (w *worker) begin(t *Task, now instant) {
	sh, due := t.shard(), t.due.get()
	w.task, w.fn, w.started, w.seq, w.attempt, w.stage = t, t.fn, now, t.seq, 1, calling
	if t.start(w); t.runsOnce() {
		t.seq = uint64(now)
		sh.unlock()
		return
	}
	w.run, w.spare = w.spare, nil
	w.run.task.Store(t)
	w.run.due, w.run.started = due, now
	if w.cadence = t.cadence(); w.cadence != nil {
		w.stage = beginning
		w.stage = w.consult(due, now)
	} else {
		w.run.standFor(cadence.Attempt{Lead: due - t.slot()})
	}
	sh.unlock()
}

// context returns the context of the turn's attempt.
func (w *worker) context() context.Context {
	if w.run != nil {
		return w.run
	}
	return (*soleRun)(w.task)
}

// realRun returns the run behind that context.
func (w *worker) realRun() *run {
	if w.run != nil {
		return w.run
	}
	return (*soleRun)(w.task).run()
}

// consult asks the cadence whether the attempt is to be made, and what it stands for.
func (w *worker) consult(due, now instant) stage {
	t, c, sh := w.task, w.cadence, w.task.shard()
	w.asks = c.Asks()
	verdict, dropped, err := c.Begin(due, w.s.read(c, now), t.is(flushed), sh.askAside)
	sh.missed += uint64(dropped)
	if w.asks {
		w.started = w.s.queue.clock.Now() // the trigger's time is not the function's
		w.run.started = w.started
	}
	attempt := c.Attempt(due)
	w.run.standFor(attempt)
	w.attempt += attempt.Retries
	switch {
	case err != nil:
		return w.abort(err)
	case w.stopped != nil:
		w.end, w.err = canceled, w.stopped
		return taking
	case verdict == cadence.Early: // put it back before anyone can see it run
		w.early = true
		w.commit(now)
		return taking
	case verdict == cadence.Late:
		return w.abort(ErrLate)
	case verdict == cadence.Pass:
		return w.afterRun()
	}
	return calling
}

func (w *worker) call() {
	if w.run != nil {
		if reason := w.task.followContext(); reason != nil {
			w.end, w.err, w.stage = canceled, reason, taking
			return
		}
	}
	w.ran = true
	w.err = w.fn(w.context())
	w.stage = judging
}

// judge applies the outcome rule, which the package's documentation states.
func (w *worker) judge() stage {
	config := w.task.config
	outcome := Succeeded
	if w.panicked {
		outcome = Failed
	} else if w.err != nil {
		outcome = Outcome(w.context(), w.err)
	}
	switch {
	case outcome == Succeeded && w.err == nil && config.kind.periodic():
		return w.afterRun()
	case outcome == Succeeded:
		w.end, w.err = succeeded, nil
		return taking
	case outcome == Canceled:
		w.end, w.err = canceled, context.Cause(w.realRun())
		return taking
	}
	w.failedAt = w.s.queue.clock.Now()
	sh := w.task.lock()
	isFlushed := w.task.is(flushed)
	sh.unlock()
	if config.rare.retry != nil && !w.panicked && (!isFlushed || w.s.terms.Load().phase != closing) {
		w.backoff, w.retry = config.rare.retry(w.attempt, w.err)
	}
	w.failure = w.err
	if !w.retry && (isFlushed || !config.outlives(w.panicked) || w.isLastRun()) {
		w.end = failed
	}
	return reporting
}

func (w *worker) isLastRun() bool {
	sh := w.task.lock()
	c := w.cadence.Clone()
	sh.unlock()
	return c.IsLast(w.s.queue.clock.Read(), ask)
}

// abort ends the task as Failed, for a fault outside its function.
func (w *worker) abort(err error) stage {
	w.end, w.err = failed, err
	return reporting
}

// afterRun returns the stage that follows the function and the handler.
func (w *worker) afterRun() stage {
	if w.asks && !w.retry && !w.end.final() {
		return advancing // while the run's context lives, since the trigger may fail
	}
	return taking
}

// advance has the cadence find the next slot. It needs the task's lock.
func (w *worker) advance(now instant) stage {
	w.advanced = true
	if err := w.cadence.Advance(w.s.read(w.cadence, now), w.ran, w.task.shard().askAside); err != nil {
		return w.abort(err)
	}
	return taking
}

// nextAttempt plans what follows this turn. It needs the task's lock, and keeps it.
func (w *worker) nextAttempt(now instant) cadence.Plan {
	switch {
	case w.early:
		return w.cadence.Postpone(w.s.queue.clock.Read())
	case w.retry && w.cadence == nil:
		c := w.task.needCadence()
		_, _, _ = c.Begin(w.run.due, w.s.read(c, now), true, nil) // it missed the start of this attempt
		return c.Retry(now, w.backoff)
	case w.retry:
		return w.cadence.Retry(now, w.backoff)
	case !w.advanced:
		w.advance(now) // it cannot fail, since it asks no trigger
	}
	return w.cadence.Settle(now)
}
