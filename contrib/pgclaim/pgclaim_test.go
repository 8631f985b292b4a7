package pgclaim

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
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
				return never.Next(after)
			})
		},
		"fn is nil": func(a *args) { a.fn = nil },
		"option":    func(a *args) { a.opt = nil },
		"MaxRuns":   func(a *args) { a.opt = scheduler.MaxRuns(3) },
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

func TestReadmeSnippetIsInTheExample(t *testing.T) {
	readme, err := os.ReadFile("README.md")
	require.NoError(t, err)
	example, err := os.ReadFile("example_test.go")
	require.NoError(t, err)
	snippets := regexp.MustCompile("(?s)```go\n(.*?)```").FindAllSubmatch(readme, -1)
	require.NotEmpty(t, snippets)
	for _, snippet := range snippets {
		assert.Contains(t, strings.ReplaceAll(string(example), "\n\t", "\n"), string(snippet[1]))
	}
}

func TestBlankSpaceAroundANameIsIgnored(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.abandon(past, 0)
	r := db.replica(0)
	names := make(chan string, 1)
	job, err := r.ScheduleOn(r.s, " job\r\n", never, func(ctx context.Context) error {
		run, _ := scheduler.RunInfo(ctx)
		names <- run.Task.Name()
		return nil
	})
	require.NoError(t, err)
	assert.Equal(t, "job", receive(t, names))
	job.Stop()
	assert.ErrorIs(t, wait(t, job), scheduler.ErrCanceled)
}

func TestLateStarterTakesOverWhenTheLeaseEnds(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.abandon(past, time.Second)
	end := *db.row().leaseUntil
	zone := time.FixedZone("Berlin", 3600)

	_, calls := db.replica(longLease).schedule(triggerFunc(func(after time.Time) time.Time { return never.Next(after).In(zone) }))
	assert.Equal(t, past.In(zone), receive(t, calls).Scheduled)
	assert.False(t, db.row().leaseUntil.Add(-longLease).Before(end), "claimed before the lease ended")
}

func TestWaitingHoldsNoWorkerOrConnection(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.abandon(past, longLease)
	r := db.replica(longLease)
	_, calls := r.schedule(often)
	eventually(t, func() bool { return r.Pool.Stat().AcquireCount() > 3 })

	ping, err := r.s.Submit(r.Pool.Ping) // needs the only worker and the only connection
	require.NoError(t, err)
	receive(t, ping.Done())
	assert.NoError(t, ping.Err())
	assert.EqualValues(t, 1, r.conns.Load())
	assert.Empty(t, calls)

	db.exec(`UPDATE scheduler_claims SET lease_until = now()`)
	first := receive(t, calls)
	assert.Equal(t, past, first.Scheduled.UTC(), "the abandoned slot goes before those that passed since")
	first.result <- nil
	assert.True(t, receive(t, calls).Scheduled.After(past))
}

func TestBusyWorkersAndBusyPoolDoNotCostTheLease(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	r := db.replica(shortLease)
	_, calls := r.schedule(often)
	run := receive(t, calls)
	conn, err := r.Pool.Acquire(t.Context())
	require.NoError(t, err)
	defer conn.Release()
	_, rival := db.replica(shortLease).schedule(never)

	db.outlastLease()
	assert.NoError(t, run.ctx.Err())
	assert.Empty(t, rival)
	run.result <- nil
	eventually(t, func() bool { return db.row().leaseUntil == nil && r.conns.Load() == 1 })
}

func TestRetryStaysWithTheClaimant(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	_, calls := db.replica(shortLease).schedule(often, retryAfter(longLease))
	first := receive(t, calls)
	_, rival := db.replica(shortLease).schedule(never)
	first.result <- errBoom
	eventually(t, func() bool { return first.Task.State() == scheduler.Pending })

	db.outlastLease()
	require.True(t, first.Task.Reset(0))
	second := receive(t, calls)
	assert.Equal(t, 2, second.Attempt)
	assert.Equal(t, db.row().slot.UTC(), first.Scheduled.UTC())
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
			job, err := r.ScheduleOn(r.s, "job", never, fail, scheduler.Timeout(time.Millisecond))
			require.NoError(t, err)
			eventually(t, func() bool { return db.row().leaseUntil == nil })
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
	_, calls := r.schedule(never, retryAfter(0))
	run := receive(t, calls)
	run.result <- nil
	receive(t, run.Task.Done())
	assert.Empty(t, calls)
}

func TestRunThatCannotRenewIsCanceledBeforeItsLeaseEnds(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	r := db.replica(2 * shortLease)
	_, calls := r.schedule(often, retryAfter(0))
	run := receive(t, calls)
	tx, err := db.connect().Begin(t.Context())
	require.NoError(t, err)
	defer func() { _ = tx.Rollback(t.Context()) }()
	_, err = tx.Exec(t.Context(), `SELECT FROM scheduler_claims FOR UPDATE`) // renewals now hang
	require.NoError(t, err)

	receive(t, run.ctx.Done())
	row := db.row()
	assert.True(t, row.now.Before(*row.leaseUntil))
	require.NoError(t, tx.Rollback(t.Context()))
	r.awaitFailure(ErrLeaseLost)

	again := receive(t, calls)
	assert.Equal(t, run.Scheduled.UTC(), again.Scheduled.UTC())
	assert.Equal(t, 1, again.Attempt, "under a new claim")
}

func TestSlowReplyDoesNotStretchTheLease(t *testing.T) {
	t.Parallel()
	for renewals, name := range []string{"to the claim", "to a renewal"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := newDatabase(t)
			db.exec(createSQL)
			// Replies take longer than the margin of one second, and then renewals fail.
			db.exec(fmt.Sprintf(`
				CREATE SEQUENCE renewals;
				CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
					IF TG_OP = 'UPDATE' AND OLD.token = NEW.token AND nextval('renewals') > %d THEN RAISE 'refused'; END IF;
					PERFORM pg_sleep(1.1);
					RETURN NULL;
				END $$;
				CREATE TRIGGER slow AFTER INSERT OR UPDATE ON scheduler_claims FOR EACH ROW EXECUTE FUNCTION slow()`, renewals))
			_, calls := db.replica(6 * time.Second).schedule(often)

			receive(t, receive(t, calls).ctx.Done())
			row := db.row()
			assert.True(t, row.now.Before(*row.leaseUntil))
		})
	}
}

func TestUnreachableDatabaseIsReportedAndTheScheduleGoesOn(t *testing.T) {
	t.Parallel()
	r := newDatabase(t).replica(longLease)
	r.cut.Store(true)
	_, calls := r.schedule(often)
	for range 3 {
		assert.ErrorContains(t, receive(t, r.failures), `pgclaim "job": read claim`)
	}
	assert.Empty(t, calls)
	r.cut.Store(false)
	receive(t, calls)
}

func TestCompletionIsRecordedAfterAnOutage(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.abandon(past, 0)
	r := db.replica(shortLease)
	_, calls := r.schedule(never)
	run := receive(t, calls)
	r.cut.Store(true)
	run.result <- nil
	for range 2 {
		assert.ErrorContains(t, receive(t, r.failures), `pgclaim "job"`)
	}
	r.cut.Store(false)
	eventually(t, func() bool { return db.row().leaseUntil == nil })
	assert.Empty(t, calls)
}

func TestFullSchedulerHandsTheSlotBack(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.abandon(past, 0)
	abandoned := *db.row().leaseUntil
	db.replica(longLease, scheduler.WithMaxTasks(1)).schedule(never)
	eventually(t, func() bool {
		r := db.row()
		return r.leaseUntil.After(abandoned) && r.leaseUntil.Before(r.now)
	})
}

func TestRunIsCanceledAtTheFirstRenewalAfterAnotherTookItsClaim(t *testing.T) {
	inBubble(t, func(t *testing.T, db *database) {
		r := db.replica(longLease)
		job, calls := r.schedule(scheduler.Every(30 * time.Second))
		run := receive(t, calls)
		db.exec(`UPDATE scheduler_claims SET token = 'other'`)
		theirs := db.row().leaseUntil

		time.Sleep(longLease / 6)
		receive(t, run.ctx.Done())
		r.awaitFailure(ErrLeaseLost)
		job.Stop()
		receive(t, job.Done())
		assert.Equal(t, theirs, db.row().leaseUntil)
	})
}

func TestClockFarAheadClaimsNothing(t *testing.T) {
	db := newDatabase(t)
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(time.Date(2100, 1, 1, 0, 0, 0, 0, time.UTC)))
		r := (&database{t: t, url: db.url}).replica(longLease)
		_, calls := r.schedule(often)
		assert.ErrorContains(t, receive(t, r.failures), "ahead of the database's clock")
		assert.Empty(t, calls)
	})
	row := db.row()
	assert.Nil(t, row.leaseUntil)
	assert.True(t, row.slot.Before(row.now), "the row rules out slots still to come")
}

func TestClockBehindLeavesAnAbandonedSlotUntilItIsDue(t *testing.T) {
	url := newDatabase(t).url
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(past.Add(-time.Hour))) // before any pool, whose timers would make this slow
		db := &database{t: t, url: url}
		db.pool = db.connect()
		db.abandon(past, 0)
		_, calls := db.replica(longLease).schedule(never)
		time.Sleep(time.Hour - time.Second)
		r := db.row()
		assert.True(t, r.leaseUntil.Before(r.now))
		time.Sleep(time.Second)
		assert.Equal(t, past, receive(t, calls).Scheduled.UTC())
	})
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

func TestSchedulersDefaultsDropNoSlot(t *testing.T) {
	for name, option := range map[string]scheduler.TaskOption{"MaxRuns": scheduler.MaxRuns(1), "Skip": scheduler.OnMissed(scheduler.Skip)} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, db *database) {
				start := time.Now()
				r := db.replica(longLease, scheduler.WithTaskDefaults(option))
				_, calls := r.schedule(daily)
				_, err := r.s.Submit(func(context.Context) error { time.Sleep(2*day + time.Hour); return nil })
				require.NoError(t, err)
				time.Sleep(2*day + time.Hour)
				for _, slot := range []time.Time{start.Add(2 * day), start.Add(3 * day)} {
					run := receive(t, calls)
					assert.Equal(t, slot.UTC(), run.Scheduled.UTC())
					run.result <- nil
					time.Sleep(day)
				}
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
				job, calls := r.schedule(never, scheduler.CancelWith(ctx), retryAfter(longLease))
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
					assert.Nil(t, row.leaseUntil)
				} else {
					require.NotNil(t, row.leaseUntil)
					assert.Equal(t, phase == "waiting", row.leaseUntil.After(row.now), "only another's lease is left")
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
	job, err := r.ScheduleOn(r.s, "job", never, func(context.Context) error {
		r.s.ShutdownNow()
		return errBoom
	})
	require.NoError(t, err)
	assert.ErrorIs(t, wait(t, job), scheduler.ErrShutdown)
	assert.NotNil(t, db.row().leaseUntil)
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

func TestShutdownReturnsOnlyAfterASuccessIsRecorded(t *testing.T) {
	t.Parallel()
	for _, result := range []error{nil, scheduler.ErrFinished} {
		db := newDatabase(t)
		recorded := make(chan bool, 1)
		r := db.replica(longLease, scheduler.WithDecorateTask(func(task *scheduler.Task, next scheduler.Func) scheduler.Func {
			if task.Name() != "job" {
				return next
			}
			return func(ctx context.Context) error {
				defer func() { recorded <- db.row().leaseUntil == nil }()
				return next(ctx)
			}
		}))
		_, calls := r.schedule(often, retryAfter(0))
		run := receive(t, calls)
		shutdown := make(chan error, 1)
		go func() { shutdown <- r.s.Shutdown(t.Context()) }()
		eventually(t, r.s.IsShutdown)
		run.result <- result
		assert.NoError(t, receive(t, shutdown))
		assert.True(t, receive(t, recorded), "after %v", result)
	}
}
