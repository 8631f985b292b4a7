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
	return call(s, s.futures, delay, fn, opts)
}

func call[T any](s *Scheduler, template *extras, delay time.Duration, fn func(context.Context) (T, error), opts []TaskOption) (*Future[T], error) {
	if fn == nil {
		return nil, errNilFunc
	}
	both := new(struct {
		future Future[T]
		task   Task
	})
	f := &both.future
	f.Task = &both.task
	_, err := s.scheduleTask(f.Task, template, timing{delay: delay}, func(ctx context.Context) (err error) {
		f.value, err = fn(ctx)
		return err
	}, opts)
	if err != nil {
		return nil, err
	}
	return f, nil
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
