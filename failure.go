package scheduler

import (
	"context"
	"errors"
	"log/slog"
)

// A Failure is what the error handler is told of a failed attempt.
type Failure struct {
	Run
	Err   error
	Final bool // this failure ends the task as Failed
}

// logFailure is the default error handler.
func logFailure(ctx context.Context, f Failure) {
	level := slog.LevelError
	attrs := []slog.Attr{
		slog.String("task", f.Task.Name()),
		slog.Any("error", f.Err),
		slog.Int("attempt", f.Attempt),
		slog.Bool("final", f.Final),
	}
	if p := panicIn(f.Err); p != nil {
		attrs = append(attrs, slog.String("stack", string(p.Stack)))
	} else if f.Task.extras().future {
		level = slog.LevelDebug
	}
	slog.LogAttrs(ctx, level, "scheduler: task failed", attrs...)
}

// panicIn returns the PanicError in err's tree, or nil.
func panicIn(err error) (p *PanicError) {
	defer func() { _ = recover() }() // the Unwrap of a nil pointer, say, must not end the process
	p, _ = errors.AsType[*PanicError](err)
	return p
}
