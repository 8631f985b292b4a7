package race

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/tests/testkit"
)

// A trait is something about a kind of task that the books must allow for.
type trait uint8

const (
	exits     trait = 1 << iota // a failing run calls runtime.Goexit
	wallClock                   // its first run is set by the wall clock
	trigger                     // it takes SetTrigger and not SetPeriod
	flushed                     // a shutdown runs it early
	grouped                     // the arena's group cancels it
)

// A kind is a way to schedule a task.
type kind struct {
	name     string
	attempts int // if nothing stops it
	failing  int // how many of those fail, from the first
	traits   trait
	schedule func(a *arena, delay time.Duration, fn scheduler.Func) (*scheduler.Task, error)
}

func (k kind) has(t trait) bool { return k.traits&t != 0 }

// oneShot returns a kind's schedule function for Schedule with opts.
func oneShot(opts ...scheduler.TaskOption) func(*arena, time.Duration, scheduler.Func) (*scheduler.Task, error) {
	return func(a *arena, d time.Duration, fn scheduler.Func) (*scheduler.Task, error) {
		return a.Schedule(d, fn, opts...)
	}
}

// fixedRate is oneShot for three runs at a fixed rate.
func fixedRate(opts ...scheduler.TaskOption) func(*arena, time.Duration, scheduler.Func) (*scheduler.Task, error) {
	opts = append(opts, scheduler.MaxRuns(3))
	return func(a *arena, d time.Duration, fn scheduler.Func) (*scheduler.Task, error) {
		return a.ScheduleAtFixedRate(d, step, fn, opts...)
	}
}

var retryOnce = scheduler.Retry(scheduler.ExponentialBackoff(2, step, step))

// farKinds are the kinds that can wait for an hour and then be stopped without a run.
var farKinds = []kind{
	{"plain", 1, 0, 0, oneShot()},
	{"plain", 1, 0, 0, oneShot()},
	{"named", 1, 0, 0, oneShot(scheduler.Name("named"), scheduler.Values(context.Background()), scheduler.StartWithin(time.Hour))},
	{"Goexit", 1, 1, exits, oneShot()},
	{"retry", 2, 1, 0, oneShot(retryOnce)},
	{"group", 1, 0, grouped, func(a *arena, d time.Duration, fn scheduler.Func) (*scheduler.Task, error) {
		return a.Schedule(d, fn, scheduler.CancelWith(a.group), scheduler.Timeout(time.Hour))
	}},
	{"wall clock", 1, 0, wallClock, func(a *arena, d time.Duration, fn scheduler.Func) (*scheduler.Task, error) {
		return a.ScheduleAt(time.Now().Add(d), fn)
	}},
	{"fixed rate", 3, 0, 0, fixedRate()},
	{"fixed rate that drops late runs", 3, 0, 0, fixedRate(scheduler.StartWithin(50 * step))},
	{"fixed delay", 3, 1, 0, func(a *arena, d time.Duration, fn scheduler.Func) (*scheduler.Task, error) {
		return a.ScheduleWithFixedDelay(d, step, fn, scheduler.MaxRuns(3))
	}},
}

var kinds = append([]kind{
	{"flushed", 3, 0, flushed, fixedRate(scheduler.OnMissed(scheduler.Skip), scheduler.FlushOnShutdown())},
	{"flushed retry", 2, 1, flushed, oneShot(retryOnce, scheduler.FlushOnShutdown())},
	{"trigger", 3, 1, wallClock | trigger, func(a *arena, d time.Duration, fn scheduler.Func) (*scheduler.Task, error) {
		return a.ScheduleOn(everyStepFrom(time.Now().Add(d).Round(0)), fn, scheduler.MaxRuns(3))
	}},
}, farKinds...)

func anyKind() kind { return kinds[rand.N(len(kinds))] }

func anyFarKind() kind { return farKinds[rand.N(len(farKinds))] }

// everyStepFrom is a trigger with no slot before its time.
type everyStepFrom time.Time

func (from everyStepFrom) Next(after time.Time) time.Time {
	if after.Before(time.Time(from)) {
		after = time.Time(from)
	}
	return scheduler.Every(step).Next(after)
}

// An entrant is a task, and what its callers and its runs saw.
type entrant struct {
	*scheduler.Task
	kind kind
	work work
	ran  chan struct{} // closed by the first run

	doomed    atomic.Bool // Stop or Cancel has been called
	trueStops atomic.Int64
	runLimit  atomic.Int64 // set by the true stop

	mu        sync.Mutex // orders Resets
	notBefore time.Time  // of the first run
	isFar     bool       // its next attempt is minutes away
}

// enter schedules a task. It returns nil if the scheduler refused it.
func (a *arena) enter(k kind, delay time.Duration) *entrant {
	e := &entrant{kind: k, ran: make(chan struct{}), notBefore: time.Now().Add(delay), isFar: delay > time.Minute}
	if k.has(wallClock) {
		e.notBefore = e.notBefore.Round(0)
	}
	task, err := k.schedule(a, delay, func(ctx context.Context) error {
		if a.do(ctx, &e.work); e.work.runs == 1 {
			close(e.ran)
		}
		if e.work.runs > k.failing {
			return ctx.Err()
		}
		if e.work.failures++; k.has(exits) {
			runtime.Goexit()
		}
		return testkit.ErrBoom
	})
	if a.refused(err) {
		return nil
	}
	e.Task = task
	a.entrants.Add(e)
	return e
}

func (e *entrant) stop(call func(*scheduler.Task) bool) {
	if e.doomed.Store(true); call(e.Task) {
		e.trueStops.Add(1)
		if e.IsPeriodic() {
			e.runLimit.Store(e.work.ended.Load() + 1) // one may be in progress
		}
	}
}

func (e *entrant) reset(delay time.Duration) {
	e.mu.Lock()
	defer e.mu.Unlock()
	due := time.Now().Add(delay)
	if !e.Reset(delay) {
		return
	}
	e.isFar = delay > time.Minute
	// Where there are more attempts, it may be a later one that moves.
	if e.kind.attempts == 1 || due.Before(e.notBefore) {
		e.notBefore = due
	}
}

// mayRunFrom allows the first run from the time at, if that is sooner.
func (e *entrant) mayRunFrom(at time.Time) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if at.Before(e.notBefore) {
		e.notBefore = at
	}
}

func isFinal(state scheduler.State) bool {
	return state == scheduler.Succeeded || state == scheduler.Failed || state == scheduler.Canceled
}

// check returns what is wrong with the ended task, which ShutdownNow returned so many times.
func (e *entrant) check(handedBack int64, cutShort bool) error {
	state, err, runs, stops := e.State(), e.Err(), e.work.runs, e.trueStops.Load()
	canceled, succeeded := state == scheduler.Canceled, state == scheduler.Succeeded
	switch {
	case !isFinal(state):
		return errors.New("it never ended")
	case canceled != errors.Is(err, scheduler.ErrCanceled), succeeded != (err == nil):
		return fmt.Errorf("its error is %w", err)
	case runs > e.kind.attempts, succeeded && runs < e.kind.attempts, state == scheduler.Failed && runs != e.work.failures:
		return errors.New("a run was lost or doubled")
	case stops+handedBack > 1:
		return errors.New("two calls each claim to have stopped it")
	case stops == 1 && int64(runs) > e.runLimit.Load():
		return errors.New("it ran after a true stop")
	case runs > 0 && e.work.first.Before(e.notBefore) && (!e.kind.has(flushed) || !cutShort):
		return fmt.Errorf("it ran %v early", e.notBefore.Sub(e.work.first))
	case canceled && stops == 0 && (runs == 0 || !e.doomed.Load()) && !errors.Is(err, scheduler.ErrShutdown) &&
		(!e.kind.has(grouped) || !errors.Is(err, errGroupEnded)):
		return errors.New("nothing canceled it")
	}
	return nil
}
