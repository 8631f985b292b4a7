package scheduler

import (
	"context"
	"time"
)

// A Future is a one-shot task that yields a value.
type Future[T any] struct {
	*Task
	value T // written by the run, and read once the task is done
}

// Call runs fn once, after delay, like [Scheduler.Schedule], and keeps its result.
func Call[T any](s *Scheduler, delay time.Duration, fn func(context.Context) (T, error), opts ...TaskOption) (*Future[T], error) {
	if s == nil {
		return nil, errNilScheduler
	}
	if fn == nil {
		return nil, errNilFunc
	}
	c, err := s.queue.shardFor(delay).configFor(future, opts)
	if err != nil {
		return nil, err
	}
	f := newFuture(c, fn)
	if err := f.call(delay, fn); err != nil {
		return nil, err
	}
	return f, nil
}

// newFuture allocates a future in one piece with its task.
func newFuture[T any](c *config, fn func(context.Context) (T, error)) *Future[T] {
	all := new(struct {
		future Future[T]
		task   Task
		more   more
	})
	all.future.Task, all.task.config, all.more.origin = &all.task, c, entryOf(fn)
	all.task.more.Store(&all.more)
	return &all.future
}

// call schedules the task of f.
func (f *Future[T]) call(delay time.Duration, fn func(context.Context) (T, error)) error {
	now := f.scheduler().queue.clock.Now()
	_, err := f.schedule(func(ctx context.Context) (err error) {
		f.value, err = fn(ctx)
		return err
	}, now.Add(delay), now)
	return err
}

// Get waits like [Task.Wait], and returns the function's value. With an error it
// returns the zero T.
func (f *Future[T]) Get(ctx context.Context) (T, error) {
	if err := f.Wait(ctx); err != nil {
		var zero T
		return zero, err
	}
	return f.value, nil
}
