package scheduler

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"
)

// A modelRig drives a Scheduler and a model side by side, in a bubble.
//
// Goroutines that wake at one virtual instant run in any order. So every call
// of a function or of the error handler is held until the rig lets it return,
// one at a time, and the rig lets the scheduler come to rest after each move.
// What is left to the scheduler then has just one right outcome.
type modelRig struct {
	t     *rapid.T
	s     *Scheduler
	m     model
	start time.Time
	trace []modelNote

	modelSetup
	dice   *rand.Rand
	source rand.PCG

	twins    []*modelTwin // by id
	live     []*modelTwin // those not yet seen to be finished
	byHandle map[*Task]*modelTwin
	arrivals record[*heldCall]
	waits    []*modelWait
	hook     modelHook
	over     chan struct{} // closed to let every held call go
}

// A modelTwin is one task on both sides.
type modelTwin struct {
	*modelTask
	modelScript
	handle *Task  // nil if the scheduler never showed it
	seq    uint64 // the handle's own
	future *Future[int]
	done   <-chan struct{} // nil until a step asks for it
	held   *heldCall
	label  string // of its function
	wall   bool   // it follows the wall clock
	result int    // of the last call of its function
}

// A modelScript says how a task's function behaves unless a step cuts it short.
type modelScript struct {
	takes   time.Duration
	reports time.Duration // how long the error handler takes
	heeds   bool          // it returns when its context ends
	fails   int           // percent of its attempts
}

// A heldCall is a call of a function, or of the error handler, in progress.
type heldCall struct {
	ctx     context.Context
	at      time.Duration
	label   string // which function
	failure *Failure
	orders  chan func() // run on its goroutine, until closed
	result  int
	end     func() error
}

// A modelWait is a blocking call on a goroutine of its own.
type modelWait struct {
	name     string
	returned chan struct{}
	ready    func() bool // whether the model has it return
	check    func()      // compares its results
}

type modelNote struct {
	at     time.Duration
	format string
	args   []any
}

func (r *modelRig) note(format string, args ...any) {
	r.trace = append(r.trace, modelNote{r.m.now, format, args})
}

func (r *modelRig) failf(format string, args ...any) {
	var b strings.Builder
	for _, n := range r.trace {
		fmt.Fprintf(&b, "\n%16v  %s", n.at, fmt.Sprintf(n.format, n.args...))
	}
	r.t.Fatalf("%s\nat %v, after:%s", fmt.Sprintf(format, args...), r.m.now, b.String())
}

// agree is assert.Equal at a cost that a million programs can bear. id is -1
// for the scheduler itself.
func agree[T comparable](r *modelRig, id int, what string, got, want T) {
	if got == want {
		return
	}
	if id >= 0 {
		what = fmt.Sprintf("task %d: %s", id, what)
	}
	r.failf("%s is %+v, and in the model %+v", what, got, want)
}

var (
	errModelGroup = errors.New("group ended")

	// In the order of their traits, from traitContextCanceled.
	modelSentinels = []error{
		context.Canceled, ErrCanceled, ErrShutdown, errModelGroup, context.DeadlineExceeded,
		ErrFinished, errBoom, ErrInvalid, ErrFull,
	}
)

func traitsOf(err error) errTraits {
	if err == nil {
		return 0
	}
	traits := traitError
	for i, sentinel := range modelSentinels {
		if errors.Is(err, sentinel) {
			traits |= traitContextCanceled << i
		}
	}
	if _, ok := errors.AsType[*PanicError](err); ok {
		traits |= traitPanic
	}
	return traits
}

func (e errTraits) String() string {
	if e == 0 {
		return "nil"
	}
	var matches []string
	for i, sentinel := range modelSentinels {
		if e&(traitContextCanceled<<i) != 0 {
			matches = append(matches, sentinel.Error())
		}
	}
	if e&traitPanic != 0 {
		matches = append(matches, "panic")
	}
	return fmt.Sprintf("error%q", matches)
}

// The scheduler's side.

// hold is the body of every function and of the error handler.
func (r *modelRig) hold(ctx context.Context, label string, failure *Failure) (int, error) {
	c := &heldCall{ctx: ctx, at: time.Since(r.start), label: label, failure: failure, orders: make(chan func())}
	r.arrivals.add(c)
	for {
		select {
		case order, ok := <-c.orders:
			if !ok {
				return c.result, c.end()
			}
			order()
		case <-r.over:
			return 0, nil
		}
	}
}

func (r *modelRig) function(label string) Func {
	return func(ctx context.Context) error {
		_, err := r.hold(ctx, label, nil)
		return err
	}
}

func (r *modelRig) dismantle() {
	r.s.ShutdownNow()
	close(r.over)
	for _, g := range r.groups {
		g.cancel(nil)
	}
	synctest.Wait()
}

// Keeping the two in step.

func (r *modelRig) pair(t *modelTask, label string, handle *Task) *modelTwin {
	w := &modelTwin{modelTask: t, modelScript: r.drawScript(), label: label, handle: handle}
	t.id, r.twins = len(r.twins), append(r.twins, w)
	if handle != nil {
		r.byHandle[handle], r.live = w, append(r.live, w)
		w.seq = handle.seq
	}
	return w
}

// jitterOf reads how the scheduler's dice fell. The model checks the range.
func (r *modelRig) jitterOf(t *modelTask) (due time.Duration, makeUp bool) {
	w := r.twins[t.id]
	switch {
	case w.handle == nil: // it ended unseen
		return max(t.slot, r.m.now), t.slot < r.m.now
	case t.order == 0 && r.hooks > 0:
		due = r.hook.due
	default:
		due = time.Duration(w.handle.due)
		for _, c := range r.arrivals.all() {
			if run, _ := RunInfo(c.ctx); run.Task == w.handle {
				due = run.Due.Sub(r.start)
			}
		}
	}
	return due, w.handle.seq != w.seq || t.order == 0 && t.slot < r.m.now && due == r.m.now
}

// call runs f on the rig's goroutine or, if there is one, that of the held call,
// and lets the scheduler come to rest.
func (r *modelRig) call(from *modelTwin, f func()) {
	if from != nil {
		r.note("from within task %d:", from.id)
		from.held.orders <- f
	} else {
		f()
	}
	synctest.Wait()
}

// spawn makes a blocking call.
func (r *modelRig) spawn(name string, call func(), ready func() bool, check func()) {
	w := &modelWait{name, make(chan struct{}), ready, check}
	r.waits = append(r.waits, w)
	go func() {
		defer close(w.returned)
		call()
	}()
	synctest.Wait()
}

// A modelOutcome is a way for a function to end.
type modelOutcome struct {
	name string
	err  func(ctx context.Context) error // what it returns, or panics with
	exit func(error)
}

func modelReturns(name string, err error) modelOutcome {
	return modelOutcome{name: "returns " + name, err: func(context.Context) error { return err }}
}

var (
	modelSuccess = modelReturns("nil", nil)
	modelError   = modelReturns("errBoom", errBoom)
	modelEchoes  = []modelOutcome{
		{name: "returns ctx.Err()", err: context.Context.Err},
		{name: "returns its context's cause", err: context.Cause},
	}
	modelOddOutcomes = append([]modelOutcome{
		modelReturns("ErrFinished", ErrFinished),
		modelReturns("ErrFinished, wrapped", fmt.Errorf("other task: %w", ErrFinished)),
		modelReturns("context.Canceled, wrapped", fmt.Errorf("query: %w", context.Canceled)),
		modelReturns("context.DeadlineExceeded", context.DeadlineExceeded),
		modelReturns("ErrCanceled", ErrCanceled),
		modelReturns("the cause of a group", errModelGroup),
		{"panics", func(context.Context) error { return ErrCanceled }, func(err error) { panic(err) }},
		{"calls Goexit", func(context.Context) error { return nil }, func(error) { runtime.Goexit() }},
	}, modelEchoes...)
)

// release lets w's held call return. Of the handler's, only a Goexit matters.
func (r *modelRig) release(w *modelTwin, outcome modelOutcome) {
	c := w.held
	err := outcome.err(c.ctx)
	if c.failure != nil && err != nil {
		outcome, err = modelSuccess, nil
	}
	c.result, w.held = len(r.trace)+1, nil
	c.end = func() error {
		if outcome.exit != nil {
			outcome.exit(err)
		}
		return err
	}
	close(c.orders)
	synctest.Wait()

	switch {
	case c.failure != nil:
		r.note("the handler of task %d %s", w.id, outcome.name)
		r.m.handlerReturns(w.modelTask)
	case outcome.exit != nil:
		r.note("task %d %s", w.id, outcome.name)
		r.m.functionReturns(w.modelTask, traitsOf(err)|traitError|traitPanic, false)
	default:
		r.note("task %d %s", w.id, outcome.name)
		w.result = c.result
		r.m.functionReturns(w.modelTask, traitsOf(err), err == ErrFinished) //nolint:errorlint // only the value itself counts
	}
	if w.state != Running {
		agree(r, w.id, "whether the context of a past run has ended", c.ctx.Err() != nil, true)
	}
	r.compare()
}

// returnsAt returns when the script has w's held call return.
func (r *modelRig) returnsAt(w *modelTwin) time.Duration {
	switch {
	case w.held == nil:
		return forever
	case w.held.failure != nil:
		return modelLater(w.held.at, w.reports)
	case w.heeds && w.cause != 0:
		return r.m.now
	case w.heeds:
		return min(modelLater(w.held.at, w.takes), w.deadline())
	}
	return modelLater(w.held.at, w.takes)
}

// pass lets d pass. Up to budget calls return as scripted, and the rest stall.
func (r *modelRig) pass(d time.Duration, budget int) {
	for until := r.m.now + d; ; {
		var first *modelTwin
		at := min(until, r.m.nextStart())
		for _, w := range r.live {
			if returns := r.returnsAt(w); budget > 0 && (returns < at || returns == at && first == nil) {
				first, at = w, returns
			}
		}
		switch {
		case at > r.m.now:
			advance(at - r.m.now)
			r.m.now = at
			r.compare()
		case first != nil:
			budget--
			r.release(first, r.drawOutcome(first))
		default:
			return
		}
	}
}

// Comparing.

// compare checks all that can be seen without disturbing the scheduler.
func (r *modelRig) compare() {
	r.m.dispatch()
	r.arrivals.mu.Lock()
	arrivals := r.arrivals.items
	r.arrivals.items = nil
	r.arrivals.mu.Unlock()
	for _, c := range arrivals {
		r.compareCall(c)
	}
	r.waits = slices.DeleteFunc(r.waits, func(w *modelWait) bool {
		ready := w.ready()
		agree(r, -1, w.name, modelClosed(w.returned), ready)
		if ready {
			w.check()
		}
		return ready
	})
	r.live = slices.DeleteFunc(r.live, func(w *modelTwin) bool {
		agree(r, w.id, "whether a call is in progress", w.held != nil, w.state == Running)
		if !w.handle.inLane { // or it would leave its lane
			r.compareTask(w)
		}
		return w.finished()
	})
	agree(r, -1, "IsShutdown", r.s.IsShutdown(), r.m.shutdown)
	agree(r, -1, "whether Done is closed", modelClosed(r.s.Done()), r.m.terminated())
	if err := r.s.checkInvariants(); err != nil {
		r.failf("%v", err)
	}
}

func modelClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (r *modelRig) compareCall(c *heldCall) {
	run, _ := RunInfo(c.ctx)
	w := r.byHandle[run.Task]
	if w == nil {
		r.failf("%q was called for an unknown task", c.label)
	}
	if w.state != Running || w.held != nil {
		r.failf("task %d: a call began at %v, but in the model it is %v", w.id, c.at, w.status())
	}
	w.held = c
	agree(r, w.id, "the time of its call", c.at, r.m.now)
	agree(r, w.id, "whether the call is the error handler's", c.failure != nil, w.failure != nil)
	if f := c.failure; f != nil {
		r.note("the handler is told of task %d", w.id)
		agree(r, w.id, "Failure.Run", f.Run, run)
		agree(r, w.id, "Failure.Err", traitsOf(f.Err), w.failure.err)
		agree(r, w.id, "Failure.Final", f.Final, w.failure.final)
		agree(r, w.id, "whether the failure names the key", w.key == "" || strings.Contains(f.Err.Error(), w.key[1:]), true)
	} else {
		r.note("task %d starts", w.id)
		agree(r, w.id, "its function", c.label, w.label)
		decorators, _ := c.ctx.Value(modelHookKey{}).(int)
		agree(r, w.id, "the number of decorators, called in order,", decorators, r.hooks)
	}
	if c.failure == nil || w.called { // otherwise its trigger failed to name a slot
		agree(r, w.id, "Run.Scheduled", run.Scheduled.Sub(r.start), w.run.scheduled)
	}
	agree(r, w.id, "Run.Due", run.Due.Sub(r.start), w.run.due)
	agree(r, w.id, "Run.Started", run.Started.Sub(r.start), w.run.started)
	agree(r, w.id, "Run.Attempt", run.Attempt, w.run.attempt)
	if !w.run.missed.allows(uint64(run.Missed)) {
		r.failf("task %d: Run.Missed is %d, and in the model %+v", w.id, run.Missed, w.run.missed)
	}
	agree(r, w.id, "its context's value", c.ctx.Value(modelValueKey{}), w.value)
}

func (r *modelRig) compareTask(w *modelTwin) {
	agree(r, w.id, "State", w.handle.State(), w.status())
	agree(r, w.id, "Delay", w.handle.Delay(), r.m.delay(w.modelTask))
	agree(r, w.id, "Err", traitsOf(w.handle.Err()), w.err)
	if w.done != nil {
		agree(r, w.id, "whether Done is closed", modelClosed(w.done), w.finished())
	}
	if w.held != nil {
		cause := r.m.contextCause(w.modelTask)
		agree(r, w.id, "its context's error", traitsOf(w.held.ctx.Err()), cause&(byDeadline|traitContextCanceled))
		agree(r, w.id, "its context's cause", traitsOf(context.Cause(w.held.ctx)), cause)
	}
}

// inspect also asks what makes the scheduler do something for the task.
func (r *modelRig) inspect(w *modelTwin) {
	w.done = w.handle.Done()
	r.compareTask(w)
	agree(r, w.id, "Name", w.handle.Name(), w.name)
	agree(r, w.id, "IsPeriodic", w.handle.IsPeriodic(), w.periodic())
	agree(r, w.id, "Value", w.handle.Value(modelValueKey{}), w.value)
	if w.held != nil {
		deadline := forever
		if at, ok := w.held.ctx.Deadline(); ok {
			deadline = at.Sub(r.start)
		}
		agree(r, w.id, "its context's deadline", deadline, w.deadline())
		agree(r, w.id, "whether its context is done", modelClosed(w.held.ctx.Done()), r.m.contextCause(w.modelTask) != 0)
	}
}

func (r *modelRig) compareStats(from *modelTwin) {
	var got Stats
	r.call(from, func() { got = r.s.Stats() })
	want := r.m.snapshot()
	if want.Missed = r.m.missed.least; r.m.missed.allows(got.Missed) {
		want.Missed = got.Missed
	}
	agree(r, -1, "Stats", got, want)
}

// compareList takes the first unordered tasks as a set.
func (r *modelRig) compareList(what string, handles []*Task, tasks []*modelTask, unordered int) {
	var got, want []int
	for _, handle := range handles {
		w := r.byHandle[handle]
		if w == nil {
			r.failf("%s lists an unknown task", what)
		}
		got = append(got, w.id)
	}
	for _, t := range tasks {
		want = append(want, t.id)
	}
	slices.Sort(got[:min(unordered, len(got))])
	slices.Sort(want[:unordered])
	if !slices.Equal(got, want) {
		r.failf("%s lists %v, and the model %v", what, got, want)
	}
}
