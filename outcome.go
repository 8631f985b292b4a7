package scheduler

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
)

// Outcome says what an attempt comes to if its function returns err: [Succeeded]
// for nil and for [ErrFinished], [Canceled] if it gave way to a cancellation, and
// otherwise [Failed]. ctx is the run's context, or derives from it. This is the
// scheduler's own rule, for decorators that report on attempts.
func Outcome(ctx context.Context, err error) State {
	switch {
	case err == nil || saysFinished(err):
		return Succeeded
	case gaveWay(ctx, err):
		return Canceled
	}
	return Failed
}

// guard ends a panic in a method of a user's error, such as the Unwrap of a nil
// pointer. The error then matches nothing.
func guard() { _ = recover() }

// saysFinished reports whether err is ErrFinished, bare or wrapped, with no
// other error joined to it.
func saysFinished(err error) bool {
	defer guard()
	//nolint:errorlint // this walks the tree itself, since every branch must match
	switch err := err.(type) {
	case *PanicError:
		return false
	case interface{ Unwrap() error }:
		return saysFinished(err.Unwrap())
	case interface{ Unwrap() []error }:
		found := false
		for _, branch := range err.Unwrap() {
			if branch != nil && !saysFinished(branch) {
				return false
			}
			found = found || branch != nil
		}
		return found
	}
	return errors.Is(err, ErrFinished)
}

// gaveWay reports whether the run of ctx was canceled, and err is its function
// saying so.
func gaveWay(ctx context.Context, err error) bool {
	defer guard()
	var group context.Context
	if r := runOf(ctx); r != nil {
		ctx, group = r, r.task.Load().config.rare.cancelWith
	}
	// Every cause that the scheduler gives matches context.Canceled.
	return errors.Is(ctx.Err(), context.Canceled) &&
		(errors.Is(err, context.Canceled) || group != nil && errors.Is(err, context.Cause(group)))
}

// An errorAction says whether a periodic task outlives a failure.
type errorAction uint8

const (
	byKind errorAction = iota
	continueOnError
	stopOnError
)

// outlives reports whether a task goes on after a failure that is not retried.
func (c *config) outlives(panicked bool) bool {
	if c.onError == byKind {
		return c.kind == triggered || c.kind.periodic() && !panicked
	}
	return c.onError == continueOnError && c.kind.periodic()
}

// A Failure is what the error handler is told of a failed attempt.
type Failure struct {
	Run
	Err   error
	Final bool // this failure ends the task as Failed
}

// log returns the logger for failures and stalls.
func (s *Scheduler) log() *slog.Logger {
	if s.logger != nil {
		return s.logger
	}
	return slog.Default()
}

// logFailure is the default error handler.
func (s *Scheduler) logFailure(ctx context.Context, f Failure) {
	level, logger, p := slog.LevelError, s.log(), panicIn(f.Err)
	if p == nil && f.Task.config.kind == future {
		level = slog.LevelDebug
	}
	if !logger.Enabled(ctx, level) {
		return
	}
	attrs := append(f.Task.logAttrs(), slog.Any("error", f.Err), slog.Int("attempt", f.Attempt), slog.Bool("final", f.Final))
	if p != nil {
		attrs = append(attrs, slog.String("stack", string(p.Stack)))
	}
	logger.LogAttrs(ctx, level, "scheduler: task failed", attrs...)
}

// loggableKey returns t's key as its type wants it logged. Keys are often secrets,
// so it reports false unless the type says how.
func (t *Task) loggableKey() (slog.Value, bool) {
	if key, ok := t.Key().(slog.LogValuer); ok {
		return resolved(slog.AnyValue(key)), true
	}
	return slog.Value{}, false
}

// logAttrs identifies t in a log.
func (t *Task) logAttrs() []slog.Attr {
	attrs := []slog.Attr{slog.String("task", t.label())}
	if key, ok := t.loggableKey(); ok {
		attrs = append(attrs, slog.Attr{Key: "key", Value: key})
	}
	return attrs
}

// describe identifies t, which has the given name, in a sentence.
func (t *Task) describe(name string) string {
	text := "an unnamed task"
	if name != "" {
		text = strconv.Quote(name)
	}
	if key, ok := t.loggableKey(); ok {
		text += fmt.Sprintf(" for key %q", key)
	}
	return text
}

// resolved is v.Resolve, for the members of a group too, which may hide secrets.
func resolved(v slog.Value) slog.Value {
	if v = v.Resolve(); v.Kind() != slog.KindGroup {
		return v
	}
	members := slices.Clone(v.Group())
	for i := range members {
		members[i].Value = resolved(members[i].Value)
	}
	return slog.GroupValue(members...)
}

// panicIn returns the PanicError in err's tree, or nil.
func panicIn(err error) *PanicError {
	defer guard()
	p, _ := errors.AsType[*PanicError](err)
	return p
}
