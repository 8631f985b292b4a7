// Package scheduler runs one-shot and periodic tasks on a fixed pool of
// goroutines. It is Java's ScheduledThreadPoolExecutor in Go's idiom, made for
// services that hold thousands to millions of timeouts, leases and heartbeats.
//
// Make a [Scheduler] with [New]. Give it work with [Scheduler.Schedule],
// [Scheduler.ScheduleAtFixedRate], [Scheduler.ScheduleWithFixedDelay],
// [Scheduler.ScheduleOn], [Call] or [NewKeyed]. Control each task through its
// [Task], look inside with [Scheduler.Stats] and [Task.Info], and end with
// [Scheduler.ShutdownWithin].
//
// # Time and order
//
// No run starts early. Due tasks start in order of due time, and ties in the
// order they were scheduled. At most the pool's size of runs are active, and no
// due task waits while fewer are. Runs of one task never overlap, and each
// happens before the next. Delays follow the monotonic clock; only
// [Scheduler.ScheduleAt] and [Scheduler.ScheduleOn] follow the wall clock. The
// largest [time.Duration] means never.
//
// # Outcome
//
// Every accepted task ends exactly once, and only when no run of it is active.
// The first line that fits an attempt decides:
//
//	the function panics or calls Goexit      a failure, as a *PanicError
//	it returns ErrFinished, wrapped or not   the task ends Succeeded
//	it was canceled, and its error says so   the task ends Canceled
//	it returns any other error               a failure
//	it returns nil                           a one-shot ends Succeeded
//
// A failure goes to the error handler, which by default logs it. Unless [Retry]
// applies, it ends a one-shot as [Failed]. A periodic task goes on after a
// returned error, and one with a trigger after a panic too; [ContinueOnError] and
// [StopOnError] change that. A task whose last run failed ends Failed. Where a
// stop prevents a further run or attempt, the task ends [Canceled].
//
// # Concurrency
//
// Scheduling never waits for a worker, and no user code is called under a lock.
// A task, hook or handler may call any method that does not wait for itself. A
// task that waits for another keeps its worker, as in any fixed pool.
//
// # Testing
//
// A scheduler made inside a [testing/synctest] bubble runs in exact virtual
// time. There is no clock to inject.
//
// # Limits
//
// Tasks live in the memory of one process, and none survives a restart.
package scheduler
