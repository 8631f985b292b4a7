package scheduler

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"reflect"
	"strconv"
	"time"

	"github.com/scheduler/scheduler/internal/cadence"
	"github.com/scheduler/scheduler/internal/quota"
)

// An Option configures a scheduler in [New].
type Option func(*Scheduler) error

// WithPolicy sets the first [Policy].
func WithPolicy(p Policy) Option {
	return func(s *Scheduler) error {
		s.terms.Load().Policy = p
		return nil
	}
}

// WithErrorHandler has h told of every failure, on the worker, with the run's
// context, before the task's Done closes. A panic in h is not recovered.
//
// The default handler logs at error level; see [WithLogger]. An error that a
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

// WithLogger sets the logger for the default error handler and for warnings of
// stalls. Without it they use [slog.Default].
//
// One warning is logged, within two minutes, for each run that outlasts its
// [Timeout] by a minute, or holds back its task's next slot or its key's next run
// for a minute. One more is logged when due tasks have waited for a minute in
// which no run has returned.
func WithLogger(l *slog.Logger) Option {
	return func(s *Scheduler) error {
		if l == nil {
			return invalid("WithLogger: the logger is nil")
		}
		s.logger = l
		return nil
	}
}

// WithIdleTimeout lets a worker exit once it has been idle for d. One stays for
// as long as a task waits. With 0, the default, workers stay until shutdown.
func WithIdleTimeout(d time.Duration) Option {
	return func(s *Scheduler) error {
		s.queue.idleTimeout = d
		return checkNotNegative("WithIdleTimeout", d)
	}
}

// WithMaxTasks refuses new tasks, with [ErrFull], while n are unfinished. With
// 0, the default, there is no limit.
func WithMaxTasks(n int) Option {
	return func(s *Scheduler) error {
		if s.quota = nil; n > 0 {
			s.quota = quota.New(n)
		}
		return checkNotNegative("WithMaxTasks", n)
	}
}

// WithTaskDefaults applies opts to every task that they fit.
func WithTaskDefaults(opts ...TaskOption) Option {
	return func(s *Scheduler) error { return s.defaults.derive(&s.defaults, kinds, opts) }
}

// A DecorateTask hook wraps the function of each task. It is called once per
// task, on the scheduling goroutine, before the task is queued. What it returns
// is called for every attempt, and panics pass through it.
//
// The hook sees a [Pending] task and may call its methods. If it stops the
// task, the scheduling call returns a [Canceled] task and no error. A task that
// a hook saw and that is then refused ends Canceled too.
type DecorateTask func(t *Task, next Func) Func

// WithDecorateTask adds hooks. The first is the outermost.
func WithDecorateTask(hooks ...DecorateTask) Option {
	return func(s *Scheduler) error {
		for i, hook := range hooks {
			if hook == nil {
				return invalid("WithDecorateTask: hook %d is nil", i)
			}
		}
		s.hooks = append(s.hooks, hooks...)
		return nil
	}
}

// A TaskOption configures one task. A task's options apply after those of
// [WithTaskDefaults], and the last one wins.
type TaskOption func(*config) error

// Name names the task, for logs and telemetry. Names need not be unique.
func Name(name string) TaskOption {
	return func(c *config) error {
		c.name = name
		return nil
	}
}

// Values lets the task's runs, and [Task.Value], see the values of ctx. The end
// of ctx means nothing to the task, so a request's context is safe here.
//
// A task may pass its own run's context to a successor, and so on without end.
// Each then sees the values of the chain's first context, and those that its 8
// nearest ancestors added. A context that is kept after its run has returned
// loses its task's values once the chain has grown by 9 more.
func Values(ctx context.Context) TaskOption {
	return func(c *config) error {
		if ctx == nil {
			return invalid("Values: ctx is nil")
		}
		c.values, c.ownsValues = valuesOf(ctx), true
		return nil
	}
}

// CancelWith cancels the task when ctx ends, and no attempt begins after that.
// The task's error matches [ErrCanceled] and the context's cause. One context
// can cancel a group of tasks. If it has ended already, the scheduling call
// returns a [Canceled] task and no error.
func CancelWith(ctx context.Context) TaskOption {
	return func(c *config) error {
		if ctx == nil {
			return invalid("CancelWith: ctx is nil")
		}
		c.editRare().cancelWith = ctx
		return nil
	}
}

// Timeout gives each attempt's context a deadline, d after its function is
// called. 0 switches it off.
func Timeout(d time.Duration) TaskOption {
	return func(c *config) error {
		c.timeout = d
		return checkNotNegative("Timeout", d)
	}
}

// ContinueOnError keeps a periodic task going after a panic, as it does by
// default after a returned error. The failure still goes to the error handler.
func ContinueOnError() TaskOption {
	return func(c *config) error {
		c.onError = continueOnError
		return c.checkPeriodic("ContinueOnError")
	}
}

// StopOnError ends a periodic task, as [Failed], at its first failure that is
// not retried.
func StopOnError() TaskOption {
	return func(c *config) error {
		c.onError = stopOnError
		return c.checkPeriodic("StopOnError")
	}
}

// MaxRuns ends a periodic task after n runs, as [Succeeded] unless the last one
// failed. Retries do not count, and 0 means no limit.
func MaxRuns(n int) TaskOption {
	return func(c *config) error {
		c.editRare().MaxRuns = n
		if err := c.checkPeriodic("MaxRuns"); err != nil {
			return err
		}
		return checkNotNegative("MaxRuns", n)
	}
}

// Jitter delays each run by a random time in [0, limit). It shifts no grid, does
// not accumulate, makes no slot count as missed, and applies to neither
// [Task.Reset] nor retries. 0 switches it off.
func Jitter(limit time.Duration) TaskOption {
	return func(c *config) error {
		c.editRare().Jitter = limit
		return checkNotNegative("Jitter", limit)
	}
}

// StartWithin drops a run that cannot start within d of its slot, jitter aside.
// A periodic task counts the slot as missed, and goes on. A one-shot ends [Failed]
// with [ErrLate], through the error handler, and is not retried. It applies to
// neither retries nor [FlushOnShutdown]'s run. 0 switches it off.
func StartWithin(d time.Duration) TaskOption {
	return func(c *config) error {
		c.editRare().StartWithin = d
		return checkNotNegative("StartWithin", d)
	}
}

// A MissedPolicy says what becomes of the slots that pass while a task cannot
// run, because its last run is not over or no worker is free. Dropped slots are
// counted in [Run].Missed and [Stats].Missed.
type MissedPolicy uint8

const (
	// CatchUp runs every slot, back to back. It is the default for a fixed rate.
	CatchUp MissedPolicy = iota

	// Coalesce lets a late run stand for the latest slot that has passed when it
	// starts, so one run follows a stall of any length. It is the default for a
	// trigger.
	Coalesce

	// Skip drops the slots that pass before a run returns, or during a pause. The
	// next run waits for a slot still to come.
	Skip
)

// String returns the name of the constant.
func (p MissedPolicy) String() string {
	if p > Skip {
		return "MissedPolicy(" + strconv.Itoa(int(p)) + ")"
	}
	return [...]string{"CatchUp", "Coalesce", "Skip"}[p]
}

// OnMissed sets the [MissedPolicy] of a task with a fixed rate or a trigger.
func OnMissed(p MissedPolicy) TaskOption {
	return func(c *config) error {
		if p > Skip {
			return invalid("OnMissed: %v is not CatchUp, Coalesce or Skip", p)
		}
		if c.kind < fixedRate {
			return invalid("OnMissed fits only tasks with a fixed rate or a trigger")
		}
		rare := c.editRare()
		rare.OnMissed, rare.HasOnMissed = cadence.Policy(p), true
		return nil
	}
}

// A Backoff decides whether to try again after a failed attempt, counted from 1,
// and how long to wait first. Tasks that share one call it concurrently.
type Backoff func(attempt int, err error) (delay time.Duration, retry bool)

// Retry asks b after each failure but a panic. The task waits for its next
// attempt as [Pending], in the queue and not on a worker. Every failed attempt
// goes to the error handler, and only the last can end the task. Retries go on
// during [Scheduler.Shutdown], under the task's policy. nil switches them off.
func Retry(b Backoff) TaskOption {
	return func(c *config) error {
		if entryOf(b) == entryOf(badBackoff) {
			return invalid("ExponentialBackoff needs attempts of at least 1, first of at least 0, and a positive limit")
		}
		c.editRare().retry = b
		return nil
	}
}

// ExponentialBackoff allows attempts in all. It waits first, then twice that,
// and so on up to limit, and shortens each wait at random by at most half.
//
// [Retry] refuses the result if attempts is below 1, first is negative, or limit
// leaves no time to wait.
func ExponentialBackoff(attempts int, first, limit time.Duration) Backoff {
	if attempts < 1 || first < 0 || limit < min(first, 1) {
		return badBackoff
	}
	return func(attempt int, _ error) (time.Duration, bool) {
		if attempt >= attempts {
			return 0, false
		}
		delay := limit
		if doublings := max(attempt, 1) - 1; first <= limit>>doublings {
			delay = first << doublings
		}
		return delay - rand.N(delay/2+1), true
	}
}

// badBackoff is how ExponentialBackoff, which returns no error, tells Retry of one.
func badBackoff(int, error) (time.Duration, bool) { return 0, false }

// entryOf returns the address of the code of fn, which must be a function.
func entryOf[F any](fn F) uintptr { return reflect.ValueOf(fn).Pointer() }

// DropOnShutdown has [Scheduler.Shutdown] cancel the task whatever the policy,
// once a run in progress returns.
func DropOnShutdown() TaskOption { return onShutdown(drop) }

// FlushOnShutdown has [Scheduler.Shutdown] or [Scheduler.Close] run the task at
// once, whatever the policy and its due time. A periodic task gets one last run,
// and then ends [Canceled], or [Failed] if that run fails. A paused task is not
// flushed. Like any call after a shutdown, one that the flushed run makes to
// schedule more, as [InvokeAll] does, is refused.
func FlushOnShutdown() TaskOption { return onShutdown(flush) }

func onShutdown(action shutdownAction) TaskOption {
	return func(c *config) error {
		c.onShutdown = action
		return nil
	}
}

func (c *config) checkPeriodic(option string) error {
	if !c.kind.periodic() {
		return invalid("%s fits only periodic tasks", option)
	}
	return nil
}

func checkNotNegative[T int | time.Duration](name string, v T) error {
	if v < 0 {
		return invalid("%s is %v, must not be negative", name, v)
	}
	return nil
}

func checkPositive(name string, d time.Duration) error {
	if d <= 0 {
		return invalid("%s is %v, must be positive", name, d)
	}
	return nil
}
