package pgclaim

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
)

func TestBadArgumentsAreRefused(t *testing.T) {
	type args struct {
		c       *Claimer
		s       *scheduler.Scheduler
		name    string
		trigger scheduler.Trigger
		fn      scheduler.Func
		opt     scheduler.TaskOption
	}
	s, err := scheduler.New(1)
	require.NoError(t, err)
	defer s.Close()
	for want, spoil := range map[string]func(*args){
		"Pool is nil":      func(a *args) { a.c.Pool = nil },
		"Lease is 30ns":    func(a *args) { a.c.Lease = 30 },
		"Lease is -1s":     func(a *args) { a.c.Lease = -time.Second },
		"scheduler is nil": func(a *args) { a.s = nil },
		"name is empty":    func(a *args) { a.name = " \n" },
		"1001 bytes":       func(a *args) { a.name = strings.Repeat("x", 1001) },
		`"a\x00b"`:         func(a *args) { a.name = "a\x00b" },
		`"\xff"`:           func(a *args) { a.name = "\xff" },
		"trigger is nil":   func(a *args) { a.trigger = nil },
		"does not advance": func(a *args) { a.trigger = scheduler.Every(0) },
		"has no slot":      func(a *args) { a.trigger = onceAt(time.Time{}) },
		"only the future": func(a *args) {
			start := time.Now()
			a.trigger = triggerFunc(func(after time.Time) time.Time {
				if after.Before(start) {
					panic("only the future")
				}
				return rarely.Next(after)
			})
		},
		"fn is nil":               func(a *args) { a.fn = nil },
		"option":                  func(a *args) { a.opt = nil },
		"StopOnError":             func(a *args) { a.opt = scheduler.StopOnError() },
		"MaxCrashes is -1":        func(a *args) { a.c.MaxCrashes = -1 },
		`Replica "\x00"`:          func(a *args) { a.c.Replica = "\x00" },
		`Table "a.b.c"`:           func(a *args) { a.c.Table = "a.b.c" },
		`Table "a; DROP TABLE b"`: func(a *args) { a.c.Table = "a; DROP TABLE b" },
		"64 bytes":                func(a *args) { a.c.Table = strings.Repeat("x", 64) },
		"MaxRuns":                 func(a *args) { a.opt = scheduler.MaxRuns(3) },
	} {
		a := args{&Claimer{Pool: new(pgxpool.Pool)}, s, "job", often, func(context.Context) error { return nil }, scheduler.Timeout(time.Hour)}
		spoil(&a)
		job, err := a.c.ScheduleOn(a.s, a.name, a.trigger, a.fn, a.opt)
		assert.Nil(t, job)
		assert.ErrorIs(t, err, scheduler.ErrInvalid)
		assert.ErrorContains(t, err, want)
	}
	assert.Empty(t, s.Tasks())
}

func TestBlankSpaceAroundANameIsIgnored(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.abandon(past, 0)
	r := db.replica(0)
	names := make(chan string, 1)
	job, err := r.ScheduleOn(r.s, " job\r\n", rarely, func(ctx context.Context) error {
		run, _ := scheduler.RunInfo(ctx)
		names <- run.Task.Name()
		return nil
	})
	require.NoError(t, err)
	assert.Equal(t, "job", receive(t, names))
	job.Stop()
	assert.ErrorIs(t, wait(t, job), scheduler.ErrCanceled)
}

func TestWaitingHoldsNoWorkerOrConnection(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.abandon(past, longLease)
	r := db.replica(longLease)
	_, calls := r.schedule(often)
	eventually(t, func() bool { return r.reads.Load() > 3 })

	ping, err := r.s.Submit(r.Pool.Ping) // needs the only worker and the only connection
	require.NoError(t, err)
	receive(t, ping.Done())
	assert.NoError(t, ping.Err())
	assert.Empty(t, calls)

	db.exec(`UPDATE scheduler_claims SET lease_until = now(), state = 'handed back'`)
	first := receive(t, calls)
	assert.Equal(t, past, first.Scheduled.UTC(), "the abandoned slot goes before those that passed since")
	first.result <- nil
	assert.True(t, receive(t, calls).Scheduled.After(past))
}

func TestRetryStaysWithTheClaimant(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	_, calls := db.replica(lease).schedule(often, retryAfter(longLease))
	first := receive(t, calls)
	_, rival := db.replica(lease).schedule(often)
	first.result <- errBoom
	eventually(t, func() bool { return first.Task.State() == scheduler.Pending })

	db.outlastLease()
	require.True(t, first.Task.Reset(0))
	second := receive(t, calls)
	assert.Equal(t, 2, second.Attempt)
	assert.Equal(t, db.row().slot, first.Scheduled.UnixNano())
	assert.Empty(t, rival)
}

func TestFailureEndsItsSlotButNotTheJob(t *testing.T) {
	t.Parallel()
	r := newDatabase(t).replica(longLease)
	_, calls := r.schedule(often, retryAfter(0))
	first := receive(t, calls)
	first.result <- errBoom
	second := receive(t, calls)
	assert.Equal(t, first.Scheduled, second.Scheduled)
	second.result <- errBoom

	next := receive(t, calls)
	assert.True(t, next.Scheduled.After(first.Scheduled))
	assert.Equal(t, 1, next.Attempt)
	assert.Len(t, r.failures, 2)
}

func TestPanicAndTimeoutEndTheirSlot(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]scheduler.Func{
		"panic":   func(context.Context) error { panic("boom") },
		"timeout": func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() },
	} {
		t.Run(name, func(t *testing.T) {
			db := newDatabase(t)
			db.abandon(past, 0)
			r := db.replica(longLease)
			job, err := r.ScheduleOn(r.s, "job", rarely, fail, scheduler.Timeout(time.Millisecond))
			require.NoError(t, err)
			eventually(t, func() bool { return db.row().leaseUntil == 0 })
			job.Stop()
			receive(t, job.Done())
			assert.Len(t, r.failures, 1)
		})
	}
}

func TestDecoratorsRetryDoesNotRepeatACompletedSlot(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.abandon(past, 0)
	r := db.replica(longLease, scheduler.WithDecorateTask(func(_ *scheduler.Task, next scheduler.Func) scheduler.Func {
		return func(ctx context.Context) error { _ = next(ctx); return errBoom }
	}))
	_, calls := r.schedule(rarely, retryAfter(0))
	run := receive(t, calls)
	run.result <- nil
	receive(t, run.Task.Done())
	assert.Empty(t, calls)
}

func TestJobEndsOnceTheLastSlotHasRun(t *testing.T) {
	inBubble(t, func(t *testing.T, db *database) {
		once := onceAt(time.Now().Add(time.Second))
		var runs atomic.Int32
		var jobs []*Job
		for range 3 {
			r := db.replica(longLease)
			job, err := r.ScheduleOn(r.s, "job", once, func(context.Context) error { runs.Add(1); return nil })
			require.NoError(t, err)
			jobs = append(jobs, job)
		}
		for _, job := range jobs {
			assert.NoError(t, job.Wait(t.Context()))
		}
		assert.EqualValues(t, 1, runs.Load())
	})
}

func TestEndingAJobThatWaitsForItsLastSlot(t *testing.T) {
	for end, want := range map[string]error{"CancelWith": errBoom, "Shutdown": scheduler.ErrShutdown, "Close": scheduler.ErrShutdown} {
		t.Run(end, func(t *testing.T) {
			inBubble(t, func(t *testing.T, db *database) {
				db.abandon(past, longLease)
				r := db.replica(longLease)
				_, err := r.s.Schedule(time.Hour, func(context.Context) error { return nil }) // delays termination
				require.NoError(t, err)
				ctx, cancel := context.WithCancelCause(t.Context())
				defer cancel(nil)
				job, _ := r.schedule(onceAt(time.Now().Add(time.Second)), scheduler.CancelWith(ctx), scheduler.FlushOnShutdown())
				minute, stop := context.WithTimeout(t.Context(), time.Minute)
				defer stop()
				assert.ErrorIs(t, job.Wait(minute), context.DeadlineExceeded)

				map[string]func(){
					"CancelWith": func() { cancel(errBoom) },
					"Shutdown":   r.beginShutdown,
					"Close":      func() { r.s.Close() },
				}[end]()
				assert.ErrorIs(t, wait(t, job), scheduler.ErrCanceled)
				assert.ErrorIs(t, wait(t, job), want)
			})
		})
	}
}

func TestTriggerThatBreaksEndsTheJob(t *testing.T) {
	inBubble(t, func(t *testing.T, db *database) {
		slot := time.Now().Add(time.Second)
		r := db.replica(longLease)
		job, err := r.ScheduleOn(r.s, "job", triggerFunc(func(after time.Time) time.Time {
			if !after.Before(slot) {
				panic(errBoom)
			}
			return slot
		}), func(context.Context) error { return nil })
		require.NoError(t, err)
		assert.ErrorIs(t, wait(t, job), errBoom)
		assert.Len(t, r.failures, 1)
	})
}

func TestEndingAJob(t *testing.T) {
	t.Parallel()
	type ending struct {
		end         func(*replica, *Job, context.CancelFunc)
		cancelsRuns bool
	}
	endings := map[string]ending{
		"Stop":        {func(_ *replica, j *Job, _ context.CancelFunc) { j.Stop() }, false},
		"Cancel":      {func(_ *replica, j *Job, _ context.CancelFunc) { j.Cancel() }, true},
		"CancelWith":  {func(_ *replica, _ *Job, cancel context.CancelFunc) { cancel() }, true},
		"ShutdownNow": {func(r *replica, _ *Job, _ context.CancelFunc) { r.s.ShutdownNow() }, true},
		"Shutdown":    {func(r *replica, _ *Job, _ context.CancelFunc) { r.beginShutdown() }, false},
	}
	for name, e := range endings {
		for _, phase := range []string{"waiting", "running", "retrying"} {
			t.Run(name+" while "+phase, func(t *testing.T) {
				db := newDatabase(t)
				db.abandon(past, map[string]time.Duration{"waiting": longLease}[phase])
				r := db.replica(longLease)
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				job, calls := r.schedule(rarely, scheduler.CancelWith(ctx), retryAfter(longLease))
				var run call
				if phase == "waiting" {
					eventually(t, func() bool { return r.Pool.Stat().AcquireCount() > 0 })
				} else {
					run = receive(t, calls)
				}
				if phase == "retrying" {
					run.result <- errBoom
					eventually(t, func() bool { return run.Task.State() == scheduler.Pending })
				}

				e.end(r, job, cancel)
				completes := phase == "running" && !e.cancelsRuns
				if completes {
					assert.NoError(t, run.ctx.Err())
					run.result <- nil
				}
				assert.ErrorIs(t, wait(t, job), scheduler.ErrCanceled)
				eventually(t, func() bool { return len(r.s.Tasks()) == 0 && r.conns.Load() <= 1 })
				assert.Empty(t, calls)

				if row := db.row(); completes {
					assert.Zero(t, row.leaseUntil)
				} else {
					require.NotZero(t, row.leaseUntil)
					assert.Equal(t, phase == "waiting", row.leaseUntil > row.now, "only another's lease is left")
				}
			})
		}
	}
}

func TestInterruptedRunIsHandedBackWhateverItsError(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.abandon(past, 0)
	r := db.replica(longLease)
	job, err := r.ScheduleOn(r.s, "job", rarely, func(context.Context) error {
		r.s.ShutdownNow()
		return errBoom
	})
	require.NoError(t, err)
	assert.ErrorIs(t, wait(t, job), scheduler.ErrShutdown)
	assert.Equal(t, stateHandedBack, db.row().state)
}

func TestDecoratorThatHidesACancellationLosesNoSlot(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*Job){"Stop": (*Job).Stop, "Cancel": (*Job).Cancel} {
		for _, result := range []error{nil, errBoom} {
			db := newDatabase(t)
			db.abandon(past, 0)
			jobs := make(chan *Job, 1)
			r := db.replica(longLease, scheduler.WithDecorateTask(func(_ *scheduler.Task, next scheduler.Func) scheduler.Func {
				return func(ctx context.Context) error {
					if end(<-jobs); name == "Stop" {
						_ = next(ctx)
					}
					return result
				}
			}))
			job, calls := r.schedule(rarely)
			jobs <- job
			receive(t, job.Done())
			assert.Empty(t, calls)
			assert.Equal(t, scheduler.Pending, db.status().State, "%s, then %v", name, result)
		}
	}
}

func TestErrFinishedEndsItsSlotButNotTheJob(t *testing.T) {
	t.Parallel()
	r := newDatabase(t).replica(longLease)
	_, calls := r.schedule(often, retryAfter(0))
	first := receive(t, calls)
	first.result <- fmt.Errorf("wrapped: %w", scheduler.ErrFinished)
	assert.True(t, receive(t, calls).Scheduled.After(first.Scheduled))
	assert.Empty(t, r.failures)
}

func TestCancelingARunsTaskEndsTheJob(t *testing.T) {
	t.Parallel()
	job, calls := newDatabase(t).replica(longLease).schedule(often)
	receive(t, calls).Task.Cancel()
	assert.ErrorIs(t, wait(t, job), scheduler.ErrCanceled)
	assert.Empty(t, calls)
}

func TestFunctionDoesNotStartAfterStop(t *testing.T) {
	t.Parallel()
	jobs := make(chan *Job, 1)
	r := newDatabase(t).replica(longLease, scheduler.WithDecorateTask(func(task *scheduler.Task, next scheduler.Func) scheduler.Func {
		return func(ctx context.Context) error {
			if task.Name() == "job" {
				(<-jobs).Stop()
			}
			return next(ctx)
		}
	}))
	job, calls := r.schedule(often)
	jobs <- job
	assert.ErrorIs(t, wait(t, job), scheduler.ErrCanceled)
	assert.Empty(t, calls)
	assert.Empty(t, r.failures)
}
