package scheduler

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"runtime/debug"
)

var (
	// ErrInvalid is wrapped by the error for a bad argument or option.
	ErrInvalid = errors.New("scheduler: invalid argument")

	// ErrShutdown refuses a task after shutdown. The error of a task that a
	// shutdown canceled matches it too.
	ErrShutdown = errors.New("scheduler: shut down")

	// ErrFull refuses a task beyond the limit set by [WithMaxTasks].
	ErrFull = errors.New("scheduler: too many unfinished tasks")

	// ErrCanceled is matched by the error of every [Canceled] task. It matches
	// [context.Canceled] in turn.
	ErrCanceled error = canceledError{}

	// ErrFinished is how a periodic task says that its work is done. Returned by
	// a task's function, bare or wrapped, it ends the task as [Succeeded]. Joined
	// with another error, it is a failure.
	ErrFinished = errors.New("scheduler: task finished")

	// ErrLate is the failure of a one-shot that missed its [StartWithin].
	ErrLate = errors.New("scheduler: task could not start in time")
)

var (
	errCanceledByShutdown error = abandonedError{}

	errNilFunc      = invalid("fn is nil")
	errNilContext   = invalid("ctx is nil")
	errNilScheduler = invalid("the scheduler is nil")
	errGoexit       = errors.New("runtime.Goexit was called")
)

type canceledError struct{}

func (canceledError) Error() string { return "scheduler: task canceled" }
func (canceledError) Unwrap() error { return context.Canceled }

// abandonedError is canceledBy(ErrShutdown), as a type that is quick to recognize.
type abandonedError struct{}

func (abandonedError) Error() string   { return canceledBy(ErrShutdown).Error() }
func (abandonedError) Unwrap() []error { return []error{ErrCanceled, ErrShutdown} }

// canceledBy returns an error that matches both ErrCanceled and cause.
func canceledBy(cause error) error {
	return fmt.Errorf("%w: %w", ErrCanceled, cause)
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrInvalid, fmt.Errorf(format, args...))
}

// A PanicError is the failure of code that panicked or called [runtime.Goexit].
type PanicError struct {
	Value any    // what was passed to panic; for Goexit, an error that says so
	Stack []byte // the goroutine's stack at that moment
}

// newPanicError wraps what recover returned in a goroutine that is unwinding.
func newPanicError(value any) *PanicError {
	if value == nil {
		value = errGoexit
	}
	return &PanicError{value, debug.Stack()}
}

// hideArguments takes the arguments of each call out of the stack. They would
// show a key that is a number or an array.
func (e *PanicError) hideArguments() {
	e.Stack = regexp.MustCompile(`(?m)\([^()\n]+\)$`).ReplaceAll(e.Stack, []byte("(...)"))
}

// Error describes the value, without the stack.
func (e *PanicError) Error() string { return fmt.Sprintf("scheduler: panic: %v", e.Value) }

// Unwrap returns Value if it is an error.
func (e *PanicError) Unwrap() error {
	err, _ := e.Value.(error)
	return err
}
