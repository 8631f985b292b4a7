package scheduler

import (
	"context"
	"time"
)

// Values lets the task's runs, and [Task.Value], see the values of ctx. The end
// of ctx means nothing to the task, so a request's context is safe here.
func Values(ctx context.Context) TaskOption {
	return func(x *extras) error {
		if ctx == nil {
			return invalid("Values: ctx is nil")
		}
		x.edit().values = context.WithoutCancel(ctx)
		return nil
	}
}

// Value returns what the context given to [Values] holds for key, or nil. It
// stays readable after the task ends.
func (t *Task) Value(key any) any {
	if values := t.extras().values; values != nil {
		return values.Value(key)
	}
	return nil
}

// Timeout gives each attempt's context a deadline, d after the attempt starts.
// 0 switches it off.
func Timeout(d time.Duration) TaskOption {
	return func(x *extras) error {
		x.edit().timeout = d
		return notNegative("Timeout", d)
	}
}

// CancelWith cancels the task when ctx ends, and no attempt begins after that.
// The task's error matches [ErrCanceled] and the context's cause. One context
// can cancel a group of tasks. If it has ended already, the scheduling call
// returns a [Canceled] task and no error.
func CancelWith(ctx context.Context) TaskOption {
	return func(x *extras) error {
		if ctx == nil {
			return invalid("CancelWith: ctx is nil")
		}
		x.edit().cancelWith = ctx
		return nil
	}
}

// bind registers a fresh task with its CancelWith context.
func (s *Scheduler) bind(t *Task, x *extras) {
	if t.followContext() != nil {
		return
	}
	unregister := context.AfterFunc(x.cancelWith, func() { _ = t.followContext() })
	s.queue.mu.Lock()
	if x.unregister = unregister; t.state.final() {
		s.unbind(x)
	}
	s.queue.unlock()
}

// unbind needs the lock.
func (s *Scheduler) unbind(x *extras) {
	if x.unregister != nil {
		s.queue.afterUnlock = append(s.queue.afterUnlock, x.unregister)
		x.unregister = nil
	}
}

// followContext cancels t if its CancelWith context has ended, and then returns
// the reason. The context tells of its end on another goroutine, some time
// later, so workers ask too.
func (t *Task) followContext() error {
	ctx := t.extras().cancelWith
	if ctx == nil || ctx.Err() == nil {
		return nil
	}
	reason := canceledBy(context.Cause(ctx))
	t.cancel(reason, true)
	return reason
}
