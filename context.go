package scheduler

import (
	"context"
	"time"
)

// Values lets the task's runs, and [Task.Value], see the values of ctx. The end
// of ctx means nothing to the task, so a request's context is safe here.
//
// The task keeps ctx in memory, with all that it derives from. A task that
// schedules its own successor should not pass a context derived from its run's.
func Values(ctx context.Context) TaskOption {
	return func(x *extras) error {
		if ctx == nil {
			return invalid("Values: ctx is nil")
		}
		x.edit().values = valuesOf(ctx)
		return nil
	}
}

func valuesOf(ctx context.Context) context.Context {
	if r, ok := ctx.(*run); ok { // keeps no chain of tasks that scheduled each other
		return r.task.extras().values
	}
	return context.WithoutCancel(ctx)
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
