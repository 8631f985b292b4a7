package model

import (
	"context"
	"errors"
	"fmt"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/tests/testkit"
)

// traits describe an error by what it matches. 0 is nil.
type traits uint16

const (
	isError traits = 1 << iota // any error
	isContextCanceled
	isCanceled
	isShutdown
	isGroup // the cause of a group's end
	isDeadline
	isFinished
	isBoom
	isInvalid
	isFull
	isLate
	isPanic

	byStop     = isError | isContextCanceled | isCanceled
	byShutdown = byStop | isShutdown
	byGroup    = byStop | isGroup
	byDeadline = isError | isDeadline
	invalid    = isError | isInvalid
)

var (
	errGroup = errors.New("group ended")

	// sentinels are in the order of their traits, from isContextCanceled.
	sentinels = []error{
		context.Canceled, scheduler.ErrCanceled, scheduler.ErrShutdown, errGroup, context.DeadlineExceeded,
		scheduler.ErrFinished, testkit.ErrBoom, scheduler.ErrInvalid, scheduler.ErrFull, scheduler.ErrLate,
	}
)

func traitsOf(err error) traits {
	if err == nil {
		return 0
	}
	e := isError
	for i, sentinel := range sentinels {
		if errors.Is(err, sentinel) {
			e |= isContextCanceled << i
		}
	}
	if _, ok := errors.AsType[*scheduler.PanicError](err); ok {
		e |= isPanic
	}
	return e
}

func (e traits) String() string {
	if e == 0 {
		return "nil"
	}
	var matches []string
	for i, sentinel := range sentinels {
		if e&(isContextCanceled<<i) != 0 {
			matches = append(matches, sentinel.Error())
		}
	}
	if e&isPanic != 0 {
		matches = append(matches, "panic")
	}
	return fmt.Sprintf("error%q", matches)
}
