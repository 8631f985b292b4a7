package scheduler

import (
	"context"
	"errors"
	"runtime/pprof"
	"time"
)

// A worker takes tasks and sees each through its stages. If user code panics or
// calls Goexit, a new goroutine carries on from the stage after, so a run needs
// no defer of its own and the pool keeps its size.
type worker struct {
	waiter
	s     *Scheduler
	index int  // in s.workers; guarded by the lock
	run   *run // the current attempt; written under the lock

	fn    Func
	stage stage
	result
}

// A stage is a step of a worker's turn. Only taking holds the lock, and only
// the others call user code.
type stage uint8

const (
	taking    stage = iota // commit the last result, and take a task
	preparing              // ask the task's context and trigger about this run
	calling                // call the function
	judging                // decide what its return means; ask the backoff
	reporting              // call the error handler
	planning               // find the next attempt; ask the trigger
)

// A result is what a worker's turn comes to, for Scheduler.commit.
type result struct {
	end taskState // if final, the task ends so
	err error

	ran      bool // the function was called
	panicked bool
	failure  bool // the attempt failed
	retry    bool // and is to be repeated, after backoff
	backoff  time.Duration

	exhausted bool // the trigger has no more slots
	due       instant
	makeUp    bool // due is later than planned, because this run took so long
	skipped   int
	returned  instant // if set, a reading of the clock that is still fresh
}

func (s *Scheduler) startWorker() {
	w := &worker{s: s, index: len(s.workers)}
	w.called = true
	s.workers = append(s.workers, w)
	go w.work()
}

func (w *worker) work() {
	defer w.survive()
	pprof.SetGoroutineLabels(context.Background()) // not those of whoever started it
	for {
		switch w.stage {
		case taking:
			if !w.take() {
				return
			}
		case preparing:
			w.stage = w.prepare()
		case calling:
			w.ran = true
			w.err = w.fn(w.run)
			w.stage = judging
		case judging:
			w.stage = w.judge()
		case reporting:
			w.report()
			w.stage = planning
		case planning:
			w.stage = w.plan()
		}
	}
}

// survive runs when the worker's goroutine ends, for whatever reason.
func (w *worker) survive() {
	if w.stage == taking {
		return
	}
	value := recover()
	if w.stage == reporting && value != nil {
		panic(value) // there is nobody left to report to
	}
	fault := newPanicError(value)
	switch w.stage {
	case calling:
		w.err, w.panicked, w.stage = fault, true, judging
	case judging:
		w.err, w.panicked = errors.Join(w.err, fault), true
	case reporting:
		w.stage = planning
	default:
		w.stage = w.abort(fault)
	}
	go w.work()
}

// take reports false when the worker is to exit.
func (w *worker) take() bool {
	s, q := w.s, &w.s.queue
	next := new(run) // not under the lock: allocating may mean helping the collector
	if w.run != nil {
		w.run.end()
	}
	now := w.returned
	if now == 0 {
		now = q.clock.now()
	}
	now = q.lockAt(now)
	if w.run == nil {
		q.arrive(&w.waiter, now)
	} else {
		t := w.run.task
		w.run, w.fn = nil, nil
		s.commit(t, &w.result, now)
		w.result = result{}
	}
	for {
		s.forgetExpired()
		var t *Task
		if t, now = q.take(&w.waiter, now); t == nil {
			w.exit()
			q.unlock()
			return false
		}
		if w.stage = s.screen(t, now); w.stage != taking {
			next.task, next.due, next.started = t, t.due, now
			w.run, w.fn = next, t.fn
			s.start(t, w)
			q.unlock()
			return true
		}
		now = q.breathe()
	}
}

// screen returns the first stage for a task that has just left the queue, which
// is taking if the task is not to run after all.
func (s *Scheduler) screen(t *Task, now instant) stage {
	if t.state.final() {
		s.kept--
		return taking
	}
	if s.IsShutdown() && s.unwanted(t) { // the shutdown's sweep has yet to reach it
		s.finish(t, canceled, errCanceledByShutdown)
		return taking
	}
	x := t.x.Load()
	if x == nil {
		return calling
	}
	if x.plan != nil && x.plan.wall != nil {
		return s.screenWall(t, x.plan.wall, now)
	}
	return preparing
}

func (w *worker) exit() {
	s := w.s
	n := len(s.workers) - 1
	last := s.workers[n]
	s.workers[w.index], last.index = last, w.index
	if last.run != nil {
		last.run.task.index = uint32(w.index)
	}
	s.workers[n], s.workers = nil, s.workers[:n]
	if s.IsShutdown() {
		s.tryTerminate()
	}
}

func (w *worker) prepare() stage {
	t := w.run.task
	if x := t.extras(); x.plan != nil {
		if err := x.plan.begin(w.s, x, w.run); err != nil {
			return w.abort(err)
		}
	}
	if reason := t.followContext(); reason != nil {
		w.end, w.err = canceled, reason
		return taking
	}
	return calling
}

func (w *worker) judge() stage {
	x := w.run.task.extras()
	switch {
	case w.panicked:
	case w.err == nil && x.kind != oneShot:
		return planning
	case w.err == nil, w.err == ErrFinished: //nolint:errorlint // wrapped, it is another task's news
		w.end, w.err = succeeded, nil
		return taking
	case w.run.canceledWith(w.err):
		w.end, w.err = canceled, context.Cause(w.run)
		return taking
	case x.retry != nil && w.s.phase.Load() != draining:
		w.backoff, w.retry = x.retry(w.run.detail().retries+1, w.err)
	}
	w.failure = true
	if !w.retry && (x.kind == oneShot || !x.continueOnError) {
		w.end = failed
	}
	return reporting
}

// abort ends the task as Failed, for a fault outside its function.
func (w *worker) abort(err error) stage {
	w.end, w.err = failed, err
	return reporting
}

func (w *worker) report() {
	t := w.run.task
	if owner := t.extras().owner; owner != nil {
		w.err = owner.describe(t, w.err)
	}
	w.s.handler(w.run, Failure{w.run.info(), w.err, w.end == failed})
}

func (w *worker) plan() stage {
	if w.end.final() {
		return taking
	}
	x := w.run.task.extras()
	now := w.s.queue.clock.now()
	if err := x.plan.next(x, w.run, &w.result, now); err != nil {
		return w.abort(err)
	}
	if x.kind != triggered { // no user code has run since
		w.returned = now
	}
	return taking
}
