package scheduler

import (
	"context"
	"errors"
	"slices"
	"time"
)

// InvokeAll runs fns on s, waits for them all, and returns their finished futures
// in the same order. The functions see the values of ctx.
//
// If ctx ends, InvokeAll cancels what is unfinished and returns the futures with
// the context's error. If a function is refused, it cancels the others and
// returns only the refusal. It never returns while one of them is running.
func InvokeAll[T any](ctx context.Context, s *Scheduler, fns ...func(context.Context) (T, error)) ([]*Future[T], error) {
	futures, err := invoke(ctx, s, nil, fns)
	if err != nil {
		return nil, err
	}
	// Backward, so that most are over by their turn and need no channel.
	for _, f := range slices.Backward(futures) {
		if err := await(ctx, f.Done()); err != nil {
			cancelAndWait(futures)
			return futures, err
		}
	}
	return futures, nil
}

// InvokeAny runs fns on s, returns the value of the first to succeed, and cancels
// the rest. If none succeeds, it returns all their errors, joined. The functions
// see the values of ctx.
//
// If ctx ends or a function is refused, InvokeAny cancels what is unfinished and
// returns that error. It never returns while one of the functions is running.
func InvokeAny[T any](ctx context.Context, s *Scheduler, fns ...func(context.Context) (T, error)) (T, error) {
	var zero T
	if len(fns) == 0 {
		return zero, invalid("fns is empty")
	}
	r := &race{left: len(fns), decided: make(chan struct{})}
	futures, err := invoke(ctx, s, r, fns)
	if err != nil {
		return zero, err
	}
	err = await(ctx, r.decided)
	cancelAndWait(futures)
	if err != nil {
		return zero, err
	}
	errs := make([]error, len(futures))
	for i, f := range futures {
		if f.Task == r.winner {
			return f.value, nil
		}
		errs[i] = f.outcome()
	}
	return zero, errors.Join(errs...)
}

// invoke submits all of fns, or leaves none unfinished.
func invoke[T any](ctx context.Context, s *Scheduler, o owner, fns []func(context.Context) (T, error)) ([]*Future[T], error) {
	if s == nil {
		return nil, errNilScheduler
	}
	if ctx == nil {
		return nil, errNilContext
	}
	for i, fn := range fns {
		if fn == nil {
			return nil, invalid("fns[%d] is nil", i)
		}
	}
	template := s.futures.clone().share()
	f := template.edit()
	f.owner, f.values = o, valuesOf(ctx)
	futures := make([]*Future[T], 0, len(fns))
	defer func() { // after a refusal, or a hook's panic
		if len(futures) < len(fns) {
			cancelAndWait(futures)
		}
	}()
	for _, fn := range fns {
		var delay time.Duration
		if ctx.Err() != nil {
			delay = time.Duration(never) // only to be canceled
		}
		f, err := call(s, template, delay, fn, nil)
		if err != nil {
			return nil, err
		}
		futures = append(futures, f)
	}
	return futures, nil
}

func cancelAndWait[T any](futures []*Future[T]) {
	// Backward, so that a worker set free finds none of them still waiting.
	for _, f := range slices.Backward(futures) {
		f.Cancel()
	}
	for _, f := range futures {
		<-f.Done()
	}
}

// A race owns the tasks of an InvokeAny. It is guarded by the lock until decided closes.
type race struct {
	left    int
	winner  *Task
	decided chan struct{}
}

func (r *race) finished(t *Task) {
	if r.winner != nil {
		return
	}
	if r.left--; t.state == succeeded {
		r.winner = t
	}
	if r.winner != nil || r.left == 0 {
		close(r.decided)
	}
}

func (*race) describe(_ *Task, err error) error { return err }
