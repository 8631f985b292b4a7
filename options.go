package scheduler

import (
	"context"
	"time"
)

// An Option configures a scheduler in [New].
type Option func(*Scheduler) error

// A TaskOption configures one task. A task's options apply after those of
// [WithTaskDefaults], and the last one wins.
type TaskOption func(*extras) error

// WithPolicy sets the first [Policy].
func WithPolicy(p Policy) Option {
	return func(s *Scheduler) error {
		s.policy = p
		return nil
	}
}

// WithErrorHandler has h told of every failure, on the worker, with the run's
// context, before the task's Done closes. A panic in h is not recovered.
//
// The default handler logs through [log/slog] at error level. An error that a
// [Future] delivers, it logs at debug level.
func WithErrorHandler(h func(ctx context.Context, f Failure)) Option {
	return func(s *Scheduler) error {
		if h == nil {
			return invalid("WithErrorHandler: the handler is nil")
		}
		s.handler = h
		return nil
	}
}

// WithIdleTimeout lets a worker exit once it has been idle for d. One stays for
// as long as a task waits. With 0, the default, workers stay until shutdown.
func WithIdleTimeout(d time.Duration) Option {
	return func(s *Scheduler) error {
		s.queue.idleTimeout = d
		return notNegative("WithIdleTimeout", d)
	}
}

// WithMaxTasks refuses new tasks, with [ErrFull], while n are unfinished. With
// 0, the default, there is no limit.
func WithMaxTasks(n int) Option {
	return func(s *Scheduler) error {
		s.maxTasks = n
		return notNegative("WithMaxTasks", n)
	}
}

// WithTaskDefaults applies opts to every task that they fit.
func WithTaskDefaults(opts ...TaskOption) Option {
	return func(s *Scheduler) error {
		x := s.defaults.clone()
		err := x.apply(anyKind, opts)
		s.defaults = x.share()
		return err
	}
}

// Name names the task, for logs and telemetry. Names need not be unique.
func Name(name string) TaskOption {
	return func(x *extras) error {
		x.name = name
		return nil
	}
}

// ContinueOnError keeps a periodic task going after a failure, a panic included.
// The failure still goes to the error handler.
func ContinueOnError() TaskOption {
	return func(x *extras) error {
		x.edit().continueOnError = true
		return x.needPeriodic("ContinueOnError")
	}
}

// MaxRuns ends a periodic task, as [Succeeded], after n runs. Retries do not
// count, and 0 means no limit.
func MaxRuns(n int) TaskOption {
	return func(x *extras) error {
		x.edit().maxRuns = n
		if err := x.needPeriodic("MaxRuns"); err != nil {
			return err
		}
		return notNegative("MaxRuns", n)
	}
}

// Jitter delays each run by a random time in [0, limit). It shifts no grid, does
// not accumulate, makes no slot count as missed, and applies to neither
// [Task.Reset] nor retries. 0 switches it off.
func Jitter(limit time.Duration) TaskOption {
	return func(x *extras) error {
		x.edit().jitter = limit
		return notNegative("Jitter", limit)
	}
}

func (x *extras) needPeriodic(option string) error {
	if x.kind == oneShot {
		return invalid("%s fits only periodic tasks", option)
	}
	return nil
}

func notNegative[T int | time.Duration](option string, v T) error {
	if v < 0 {
		return invalid("%s is %v, must not be negative", option, v)
	}
	return nil
}
