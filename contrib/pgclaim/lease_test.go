package pgclaim

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
)

func TestLateStarterTakesOverWhenTheLeaseEnds(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.abandon(past, 4*time.Second)
	end := timeOf(db.row().leaseUntil)
	zone := time.FixedZone("Berlin", 3600)

	_, calls := db.replica(lease).schedule(triggerFunc(func(after time.Time) time.Time { return rarely.Next(after).In(zone) }))
	assert.Equal(t, past.In(zone), receive(t, calls).Scheduled)
	assert.False(t, db.status().Started.Before(end), "claimed before the lease ended")
}

func TestBusyWorkersPoolAndHandlerDoNotCostTheLease(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	handling := make(chan bool, 100)
	r := db.replica(lease, scheduler.WithErrorHandler(func(context.Context, scheduler.Failure) {
		handling <- true
		<-t.Context().Done()
	}))
	r.cut.Store(true)
	job, calls := r.schedule(often)
	receive(t, handling)
	r.cut.Store(false)
	run := receive(t, calls)
	conn, err := r.Pool.Acquire(t.Context())
	require.NoError(t, err)
	defer conn.Release()
	_, rival := db.replica(lease).schedule(often)

	db.outlastLease()
	assert.NoError(t, run.ctx.Err())
	assert.Empty(t, rival)
	job.Stop()
	run.result <- nil
	receive(t, job.Done())
	eventually(t, func() bool { return r.conns.Load() == 1 })
	assert.True(t, receive(t, rival).Scheduled.After(run.Scheduled))
}

func TestLeaseIsKeptWhenOpenConnectionsGoSilent(t *testing.T) {
	t.Parallel()
	for name, pings := range map[string]bool{"with pings": true, "without pings": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := newDatabase(t)
			db.abandon(past, 0)
			r := db.replica(lease)
			r.usePool(db, poolOf(8), func(config *pgxpool.Config) {
				config.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return pings }
			})
			var conns []*pgxpool.Conn
			for range 8 {
				conn, err := r.Pool.Acquire(t.Context())
				require.NoError(t, err)
				conns = append(conns, conn)
			}
			for _, conn := range conns {
				conn.Release()
			}
			_, calls := r.schedule(rarely)
			run := receive(t, calls)
			r.silenced.Store(r.dials.Load())

			db.outlastLease()
			assert.NoError(t, run.ctx.Err())
			run.result <- nil
			eventually(t, func() bool { return db.status().State == scheduler.Succeeded })
			assert.Empty(t, calls)
		})
	}
}

func TestLeasesAreKeptAtSerializableIsolation(t *testing.T) {
	t.Parallel()
	db, calls := newDatabase(t), make(chan call, 100)
	var replicas []*replica
	for range 3 {
		r := db.replica(lease)
		r.usePool(db, withParam("default_transaction_isolation", "serializable"))
		require.NoError(t, r.s.SetWorkers(4))
		for i := range 7 {
			r.start(fmt.Sprint("job", i), often, steered(calls))
		}
		r.start("job", often, steered(calls))
		replicas = append(replicas, r)
	}
	var runs []call
	for range 8 {
		runs = append(runs, receive(t, calls))
	}
	db.outlastLease()
	assert.Empty(t, calls)
	for _, run := range runs {
		assert.NoError(t, run.ctx.Err())
	}
	for _, r := range replicas {
		for len(r.failures) > 0 {
			assert.NotContains(t, (<-r.failures).Error(), "SQLSTATE")
		}
	}
}

func TestRunThatCannotRenewIsCanceledBeforeItsLeaseEnds(t *testing.T) {
	for name, fault := range map[string]func(*database, *replica) (undo func()){
		"a locked row": func(db *database, _ *replica) func() { return db.lockRows() },
		"no network": func(_ *database, r *replica) func() {
			r.cut.Store(true)
			return func() { r.cut.Store(false) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, db *database) {
				r := db.replica(0)
				_, calls := r.schedule(scheduler.Every(second), retryAfter(0))
				run := receive(t, calls)
				undo := fault(db, r)
				receive(t, run.ctx.Done())
				assert.Equal(t, 25*second, time.Since(run.Started))
				r.awaitFailure(ErrLeaseLost)

				undo()
				again := receive(t, calls)
				assert.Equal(t, run.Scheduled, again.Scheduled)
				assert.Equal(t, 1, again.Attempt, "under a new claim")
				assert.Zero(t, db.row().crashes)
			})
		})
	}
}

func TestSlowReplyDoesNotStretchTheLease(t *testing.T) {
	inBubble(t, func(t *testing.T, db *database) {
		r := db.replica(0)
		r.onClaim.Store(new(func() {
			time.Sleep(4 * second)
			r.cut.Store(true)
		}))
		_, calls := r.schedule(scheduler.Every(second))
		run := receive(t, calls)
		receive(t, run.ctx.Done())
		assert.Equal(t, 25*second, time.Since(run.Scheduled))
	})
}

func TestStaleClaimantIsCanceledAndWritesNothing(t *testing.T) {
	for _, finishes := range []bool{false, true} {
		inBubble(t, func(t *testing.T, db *database) {
			r := db.replica(0)
			job, calls := r.schedule(scheduler.Every(second))
			run := receive(t, calls)
			db.exec(`UPDATE scheduler_claims SET token = 'other', state_token = 'other'`)
			theirs := db.row().version

			if finishes {
				run.result <- nil
			}
			r.awaitFailure(ErrLeaseLost)
			receive(t, run.ctx.Done())
			assert.LessOrEqual(t, time.Since(run.Started), 5*second)
			job.Stop()
			receive(t, job.Done())
			assert.Equal(t, theirs, db.row().version)
		})
	}
}

func TestLockedRowCostsNoOtherJobItsLeaseAndIsReported(t *testing.T) {
	inBubble(t, func(t *testing.T, db *database) {
		r := db.replica(0)
		require.NoError(t, r.s.SetWorkers(2))
		runs := r.record(scheduler.Every(2 * second))
		sleepUntil(second)
		unlock := db.lockRows()
		calls := make(chan call, 1)
		r.start("other", scheduler.Every(second), steered(calls))
		run := receive(t, calls)
		r.awaitFailure(errLocked)

		sleepUntil(41 * second)
		assert.NoError(t, run.ctx.Err())
		unlock()
		assert.Equal(t, 19, receive(t, runs).Missed)
	})
}

func TestUnreachableDatabaseIsReportedAndTheScheduleGoesOn(t *testing.T) {
	inBubble(t, func(t *testing.T, db *database) {
		r := db.replica(0)
		r.cut.Store(true)
		runs := make(chan scheduler.Run, 1000)
		for i := range 20 {
			r.start(fmt.Sprint(i), scheduler.Every(10*second), recorded(runs), scheduler.Jitter(second))
		}
		sleepUntil(14 * second)
		assert.Empty(t, runs)
		assert.Len(t, r.failures, 3, "one report in five seconds, however many jobs there are")
		assert.ErrorIs(t, <-r.failures, errCut)
		r.cut.Store(false)
		sleepUntil(16 * second)
		assert.Len(t, runs, 20)
	})
}

func TestRunThatEndsDuringAnOutageIsRecordedAndNotRepeated(t *testing.T) {
	// In each case the rival is back first, and finds the lease ended.
	for name, outage := range map[string]func(*database, *replica) (end func() <-chan call){
		"the rival is cut off too": func(_ *database, rival *replica) func() <-chan call {
			_, calls := rival.schedule(minutely)
			time.Sleep(10 * second)
			rival.cut.Store(true)
			return func() <-chan call { rival.cut.Store(false); return calls }
		},
		"the rival starts afterwards": func(_ *database, rival *replica) func() <-chan call {
			return func() <-chan call { _, calls := rival.schedule(minutely); return calls }
		},
		"the database only reads": func(db *database, rival *replica) func() <-chan call {
			_, calls := rival.schedule(minutely)
			undo := db.refuseWrites()
			return func() <-chan call {
				// The outage ends shortly before the rival's next try to take the slot over.
				for len(rival.failures) > 0 {
					assert.ErrorContains(db.t, <-rival.failures, "the disk is full")
				}
				assert.ErrorContains(db.t, receive(db.t, rival.failures), "the disk is full")
				time.Sleep(5 * second)
				undo()
				return calls
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, db *database) {
				sleepUntil(59 * second)
				r := db.replica(0)
				_, calls := r.schedule(minutely)
				run := receive(t, calls)
				end := outage(db, db.replica(0))
				r.cut.Store(true)
				run.result <- nil
				time.Sleep(10 * second)
				db.expire()
				time.Sleep(28 * second)

				rival := end()
				time.Sleep(5 * second) // as long as a call on a dead connection can hang
				r.cut.Store(false)
				time.Sleep(5 * second)
				assert.Empty(t, rival)
				assert.Empty(t, calls)
				assert.Equal(t, scheduler.Succeeded, db.status().State)
			})
		})
	}
}

func TestStopWhileAClaimIsUnderWayLeavesNoLease(t *testing.T) {
	for name, lost := range map[string]bool{"the reply comes": false, "the reply is lost": true} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, db *database) {
				r := db.replica(longLease)
				r.onClaim.Store(new(r.beginShutdown))
				r.loseReply.Store(lost)
				sleepUntil(59 * second)
				job, calls := r.schedule(minutely)
				assert.ErrorIs(t, wait(t, job), scheduler.ErrShutdown)
				assert.Empty(t, calls)
				row := db.row()
				assert.LessOrEqual(t, row.leaseUntil, row.now)

				successor := db.replica(longLease)
				successor.MaxCrashes = 1
				assert.Equal(t, []slotRun{{minute, 0}}, drain(successor.record(minutely)))
			})
		})
	}
}

func TestShutdownJustAfterASlotLeavesNoLease(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.createTable()
	const period = 30 * time.Millisecond
	for i := range 50 {
		r := db.replica(longLease)
		job := r.start("job", scheduler.Every(period), func(context.Context) error { return nil })
		<-time.After(time.Until(scheduler.Every(period).Next(time.Now())) + time.Duration(i)*300*time.Microsecond)
		r.shutdown()
		receive(t, job.Done())
		r.Pool.Close()
		require.Zero(t, query[int](db, `SELECT count(*) FROM scheduler_claims WHERE lease_until > now()`))
	}
}

func TestClaimWhoseReplyIsLostRunsOnceAndAtOnce(t *testing.T) {
	inBubble(t, func(t *testing.T, db *database) {
		r := db.replica(longLease)
		r.MaxCrashes = 1
		r.loseReply.Store(true)
		runs := r.record(scheduler.Every(10 * second))
		sleepUntil(11 * second)
		assert.Equal(t, []slotRun{{10 * second, 0}}, drain(runs))
		assert.ErrorContains(t, receive(t, r.failures), "claim slots")
	})
}

func TestShutdownReturnsOnlyAfterASuccessIsRecorded(t *testing.T) {
	for _, result := range []error{nil, scheduler.ErrFinished, fmt.Errorf("wrapped: %w", scheduler.ErrFinished)} {
		inBubble(t, func(t *testing.T, db *database) {
			r := db.replica(0)
			_, calls := r.schedule(scheduler.Every(second), retryAfter(0))
			run := receive(t, calls)
			r.beginShutdown()
			r.cut.Store(true)
			time.AfterFunc(3*second, func() { r.cut.Store(false) })
			run.result <- result
			r.shutdown()
			assert.Equal(t, scheduler.Succeeded, db.status().State, "after %v", result)
		})
	}
}

func TestEndThatCannotBeRecordedIsReportedAndRunsAgain(t *testing.T) {
	for _, result := range []error{nil, errBoom} {
		inBubble(t, func(t *testing.T, db *database) {
			r := db.replica(0)
			_, calls := r.schedule(scheduler.Every(second), retryAfter(0))
			run := receive(t, calls)
			r.cut.Store(true)
			r.beginShutdown()
			run.result <- result
			r.shutdown()
			assert.LessOrEqual(t, time.Since(run.Started), 11*second)
			r.awaitFailure(ErrLeaseLost)

			db.expire()
			assert.Equal(t, run.Scheduled, receive(t, db.replica(0).record(scheduler.Every(second))).Scheduled)
		})
	}
}

func TestHandBackIsNoCrash(t *testing.T) {
	inBubble(t, func(t *testing.T, db *database) {
		for range 5 {
			r := db.replica(0)
			r.MaxCrashes = 1
			_, calls := r.schedule(scheduler.Every(second))
			assert.Equal(t, bubbleStart.Add(second), receive(t, calls).Scheduled.UTC())
			r.s.Close()
			assert.Empty(t, r.failures)
		}
	})
}

func TestSlotsThatCrashedTogetherGetTheirLastTriesApart(t *testing.T) {
	inBubble(t, func(t *testing.T, db *database) {
		db.abandon(bubbleStart, -second)
		db.exec(`INSERT INTO scheduler_claims (name, slot_ns, token, state_token, state, lease_until)
			SELECT 'other', slot_ns, token, state_token, state, lease_until FROM scheduler_claims;
			UPDATE scheduler_claims SET crashes = 1`)
		r, calls := db.replica(0), make(chan call, 2)
		require.NoError(t, r.s.SetWorkers(2))
		r.start("job", rarely, steered(calls))
		r.start("other", rarely, steered(calls))
		first := receive(t, calls)
		time.Sleep(3 * second)
		assert.Empty(t, calls)
		first.result <- nil
		receive(t, calls)
	})
}

func TestHungRunIsWarnedOfOnce(t *testing.T) {
	for name, test := range map[string]struct {
		trigger scheduler.Trigger
		timeout time.Duration
		want    string
	}{
		"it holds back a slot":    {scheduler.Every(10 * second), 0, `level=WARN.*holds back.*task=job.*age=1m1\ds`},
		"it outlasts its Timeout": {scheduler.Every(10 * second), second, `level=WARN.*job`},
		"it holds nothing back":   {onceAt(bubbleStart.Add(10 * second)), 0, ""},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, db *database) {
				r := db.replica(0)
				r.start("job", test.trigger, func(context.Context) error { <-t.Context().Done(); return nil }, scheduler.Timeout(test.timeout))
				sleepUntil(69 * second)
				assert.Empty(t, r.log)
				sleepUntil(4 * minute)
				if test.want != "" {
					assert.Regexp(t, test.want, receive(t, r.log))
				}
				assert.Empty(t, r.log)
			})
		})
	}
}

func TestSlotThatHungRunsKeepFromEveryWorkerIsWarnedOfOnce(t *testing.T) {
	for name, helped := range map[string]bool{"alone": false, "beside a replica with a free worker": true} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, db *database) {
				r := db.replica(0)
				r.start("hung", onceAt(bubbleStart.Add(second)), steered(make(chan call, 1)))
				r.record(scheduler.Every(10 * second))
				if helped {
					db.replica(0).record(scheduler.Every(10 * second))
				}
				sleepUntil(150 * second)
				if !helped {
					assert.Regexp(t, `level=WARN.*waited a minute.*task=job.*hung \(1m\d+s\)`, receive(t, r.log))
				}
				assert.Empty(t, r.log)
			})
		})
	}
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
	assert.Zero(t, row.leaseUntil)
	assert.Less(t, row.cursor(), row.now, "the row rules out slots still to come")
}

func TestClockBehindLeavesAnAbandonedSlotUntilItIsDue(t *testing.T) {
	inBubble(t, func(t *testing.T, db *database) {
		db.abandon(bubbleStart.Add(10*second), 0)
		runs := db.replica(longLease).record(rarely)
		sleepUntil(10*second - 1)
		assert.Empty(t, runs)
		sleepUntil(11 * second)
		assert.Equal(t, []slotRun{{10 * second, 0}}, drain(runs))
	})
}
