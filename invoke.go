package scheduler

import (
	"context"
	"errors"
	"slices"
	"sort"
	"time"
)

// InvokeAll runs fns on s, waits for them all, and returns their finished futures
// in the same order. The functions see the values of ctx.
//
// If ctx ends, InvokeAll cancels what is unfinished and returns the futures with
// the context's error. If a function is refused, it cancels the others and
// returns only the refusal. It never returns while one of them is running.
//
// Called from a run of s, with that run's context, it lends the run's worker to
// fns while it waits, so nesting never deadlocks.
func InvokeAll[T any](ctx context.Context, s *Scheduler, fns ...func(context.Context) (T, error)) ([]*Future[T], error) {
	inv, futures, err := invoke(ctx, s, false, fns)
	if err != nil {
		return nil, err
	}
	return futures, inv.wait(ctx)
}

// InvokeAny runs fns on s, returns the value of the first to succeed, and cancels
// the rest. If none succeeds, it returns all their errors, joined. The functions
// see the values of ctx.
//
// If ctx ends or a function is refused, InvokeAny cancels what is unfinished and
// returns that error. It never returns while one of the functions is running.
// Like [InvokeAll], it may be called from a run of s.
func InvokeAny[T any](ctx context.Context, s *Scheduler, fns ...func(context.Context) (T, error)) (T, error) {
	var zero T
	if len(fns) == 0 {
		return zero, invalid("fns is empty")
	}
	inv, futures, err := invoke(ctx, s, true, fns)
	if err == nil {
		err = inv.wait(ctx)
	}
	if err != nil {
		return zero, err
	}
	errs := make([]error, len(futures))
	for i, f := range futures {
		if f.Task == inv.winner {
			return f.value, nil
		}
		errs[i] = f.outcome()
	}
	return zero, errors.Join(errs...)
}

// An invocation is one call of InvokeAll or InvokeAny, and the owner of its
// tasks. They all belong to the home shard, whose lock guards the invocation.
type invocation struct {
	config  config
	tasks   []*Task
	first   bool          // the first success decides
	left    int           // unfinished tasks, plus 1 while more are being submitted
	winner  *Task         // the first to succeed
	decided chan struct{} // closed once InvokeAny has a winner, or no task is left
	over    chan struct{} // closed once no task is left

	// For a call from a run, whose worker a guest goroutine stands in for.
	host     *run
	lent     doorbell      // holds a token while any guest of host has a task
	ready    []*Task       // tasks that have been queued since the guest last looked
	later    []entry       // those that were not due when it looked, in due order
	changed  doorbell      // rung when ready grows
	departed chan struct{} // closed when the guest has exited
}

// invoke submits all of fns, or leaves none unfinished.
func invoke[T any](ctx context.Context, s *Scheduler, first bool, fns []func(context.Context) (T, error)) (*invocation, []*Future[T], error) {
	if s == nil {
		return nil, nil, errNilScheduler
	}
	if ctx == nil {
		return nil, nil, errNilContext
	}
	for i, fn := range fns {
		if fn == nil {
			return nil, nil, invalid("fns[%d] is nil", i)
		}
	}
	inv := newInvocation(ctx, s, first, len(fns))
	futures := make([]*Future[T], 0, len(fns))
	defer func() {
		s.queue.lock()
		inv.countDown()
		s.queue.unlock()
		if len(futures) < len(fns) { // after a refusal, or a hook's panic
			inv.cancelAndWait()
		}
	}()
	for _, fn := range fns {
		var delay time.Duration
		if ctx.Err() != nil {
			delay = time.Duration(never) // only to be canceled
		}
		f := newFuture(&inv.config, fn)
		if err := f.call(delay, fn); err != nil {
			return nil, nil, err
		}
		futures, inv.tasks = append(futures, f), append(inv.tasks, f.Task)
	}
	return inv, futures, nil
}

func newInvocation(ctx context.Context, s *Scheduler, first bool, n int) *invocation {
	inv := &invocation{first: first, left: 1, tasks: make([]*Task, 0, n), over: make(chan struct{})}
	if inv.decided = inv.over; first {
		inv.decided = make(chan struct{})
	}
	_ = inv.config.derive(&s.queue.home.plain[future], future, nil) // without options it cannot fail
	inv.config.values, inv.config.editRare().owner = valuesOf(ctx), inv
	if r := runOf(ctx); r != nil {
		if t := r.task.Load(); t != nil && t.scheduler() == s && !r.isOver() {
			inv.host, inv.lent, inv.changed = r, r.lending(), make(doorbell, 1)
		}
	}
	return inv
}

// wait waits for the decision, and then until nothing of inv is running.
func (inv *invocation) wait(ctx context.Context) error {
	// Each future leads here, and one that is kept must not keep the others.
	defer func() { inv.tasks, inv.ready, inv.later, inv.host = nil, nil, nil, nil }()
	if inv.host != nil && ctx.Err() == nil {
		inv.departed = make(chan struct{})
		go (&worker{s: inv.config.shard.s, guest: inv}).work()
		defer func() { <-inv.departed }()
	}
	err := await(ctx, inv.decided)
	if err != nil || inv.first {
		inv.cancelAndWait()
	}
	return err
}

func (inv *invocation) cancelAndWait() {
	// Backward, so that a worker set free finds none of them still waiting.
	for _, t := range slices.Backward(inv.tasks) {
		t.Cancel()
	}
	<-inv.over
}

func (inv *invocation) admitted(*Task) { inv.left++ }

func (inv *invocation) waits(t *Task, due, _ instant) instant {
	if inv.host != nil {
		inv.ready = append(inv.ready, t)
		inv.changed.ring()
	}
	return due
}

func (inv *invocation) ended(t *Task) {
	if inv.first && inv.winner == nil && t.state == succeeded {
		inv.winner = t
		close(inv.decided)
	}
	inv.countDown()
}

func (inv *invocation) countDown() {
	if inv.left--; inv.left > 0 {
		return
	}
	if inv.first && inv.winner == nil {
		close(inv.decided)
	}
	close(inv.over)
}

// take is worker.take for the guest w, which takes only inv's tasks, ahead of
// their turn in the queue.
func (inv *invocation) take(w *worker) bool {
	q := &w.s.queue
	if w.task != nil {
		w.commit(w.endRun())
		q.unlock()
	}
	if w.borrowing {
		w.borrowing = false
		<-inv.lent
	}
	for at := instant(0); inv.awaitTurn(at); {
		q.lock()
		now := q.clock.Now()
		var t *Task
		if t, at = inv.nextReady(now); t != nil {
			t.withdraw()
			q.home.track(t) // it may come from the wheel, which a walk visits after the workers
			w.borrowing = true
			w.begin(t, now)
			return true
		}
		q.unlock()
		<-inv.lent
	}
	close(inv.departed)
	return false
}

// awaitTurn waits until at, or until a task is queued, and then until no other
// guest is using the host's worker. It reports false if the guest should exit.
func (inv *invocation) awaitTurn(at instant) bool {
	if wait := time.Duration(at - inv.config.shard.s.queue.clock.Now()); wait > 0 {
		timer := time.NewTimer(wait)
		defer timer.Stop()
		select {
		case <-timer.C:
		case <-inv.changed:
		case <-inv.decided:
			return false
		}
	}
	select {
	case inv.lent <- struct{}{}:
	case <-inv.decided:
		return false
	}
	if inv.host.isOver() { // it has no worker to lend any more
		<-inv.lent
		return false
	}
	return true
}

// nextReady returns a task that is due, or else when to look again.
func (inv *invocation) nextReady(now instant) (*Task, instant) {
	at := never
	switch q := &inv.config.shard.s.queue; {
	case inv.winner != nil:
		return nil, at
	case q.holds > 0 || q.limit == 0: // a shutdown is at work
		return nil, now.Add(time.Millisecond)
	}
	for len(inv.ready) > 0 || len(inv.later) > 0 && inv.later[0].due <= now {
		var t *Task
		if len(inv.ready) > 0 {
			t, inv.ready = inv.ready[0], inv.ready[1:]
		} else {
			t, inv.later = inv.later[0].task, inv.later[1:]
		}
		if !t.place.queued() {
			continue
		}
		due := t.due.seal()
		if due <= now {
			return t, 0
		}
		i := sort.Search(len(inv.later), func(i int) bool { return inv.later[i].due > due })
		inv.later = slices.Insert(inv.later, i, entry{due, t})
	}
	if len(inv.later) > 0 {
		at = inv.later[0].due
	}
	return nil, at
}
