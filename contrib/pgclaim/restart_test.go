package pgclaim

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
)

const day = 24 * time.Hour

var daily = scheduler.Every(day)

func TestRollingRestartLosesNoSlot(t *testing.T) {
	for name, earlierRuns := range map[string]int{"the first slot": 0, "a later slot": 1} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, db *database) {
				old := db.replica(longLease)
				job, calls := old.schedule(daily, scheduler.Jitter(time.Hour))
				time.Sleep(time.Hour)
				for range earlierRuns {
					time.Sleep(day)
					receive(t, calls).result <- nil
				}
				time.Sleep(23 * time.Hour)
				slot := time.Now()
				time.Sleep(time.Nanosecond)
				_, successor := db.replica(longLease).schedule(daily, scheduler.Jitter(time.Hour))
				require.NoError(t, old.s.Shutdown(t.Context()))
				receive(t, job.Done())

				run := receive(t, successor)
				assert.Equal(t, slot.UTC(), run.Scheduled.UTC())
				run.result <- nil
				time.Sleep(23 * time.Hour)
				assert.Empty(t, calls)
				assert.Empty(t, successor)
			})
		})
	}
}

func TestStarterRunsOnlyTheLatestSlotThatPassedSinceItsNameWasKnown(t *testing.T) {
	inBubble(t, func(t *testing.T, db *database) {
		visit := func() (slots []time.Time) {
			r := db.replica(longLease)
			job, err := r.ScheduleOn(r.s, "job", daily, func(ctx context.Context) error {
				run, _ := scheduler.RunInfo(ctx)
				slots = append(slots, run.Scheduled.UTC())
				return nil
			})
			require.NoError(t, err)
			time.Sleep(time.Hour)
			job.Stop()
			receive(t, job.Done())
			return slots
		}
		midnight := time.Now().UTC()
		assert.Empty(t, visit(), "a new name")
		assert.Empty(t, visit(), "no slot has passed")
		time.Sleep(3 * day)
		assert.Equal(t, []time.Time{midnight.Add(3 * day)}, visit())
		assert.Empty(t, visit(), "the slot is complete")
	})
}

func TestFirstSlotIsKeptWhenALaterStarterReachesTheDatabaseFirst(t *testing.T) {
	inBubble(t, func(t *testing.T, db *database) {
		slot := time.Now().Add(day)
		early := db.replica(longLease)
		early.cut.Store(true)
		_, calls := early.schedule(daily)
		time.Sleep(day + time.Minute)
		db.replica(longLease).schedule(daily)
		time.Sleep(time.Minute)
		early.cut.Store(false)
		time.Sleep(longLease / 6)
		assert.Equal(t, slot.UTC(), receive(t, calls).Scheduled.UTC())
	})
}

func TestIdleReplicaTakesOverAClaimThatItDidNotSeeComing(t *testing.T) {
	for name, end := range map[string]func(*database, *replica){
		"handed back": func(*database, *replica) {},
		"dead": func(db *database, r *replica) {
			r.cut.Store(true)
			db.exec(`UPDATE scheduler_claims SET lease_until = now()`)
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, db *database) {
				old := db.replica(longLease)
				job, calls := old.schedule(daily)
				_, successor := db.replica(longLease).schedule(never) // as with a long Jitter, or a new trigger
				time.Sleep(day + time.Minute)
				run := receive(t, calls)
				end(db, old)
				job.Cancel()
				receive(t, job.Done())

				time.Sleep(longLease - time.Minute)
				assert.Equal(t, run.Scheduled.UTC(), receive(t, successor).Scheduled.UTC())
			})
		})
	}
}

func TestStarterAfterTheLastSlotFinishesTheJob(t *testing.T) {
	t.Parallel()
	for name, left := range map[string]time.Time{"abandoned": past, "unclaimed": past.Add(-day)} {
		t.Run(name, func(t *testing.T) {
			db := newDatabase(t)
			db.abandon(left, 0)
			if left.Before(past) {
				db.exec(`UPDATE scheduler_claims SET lease_until = NULL`)
			}
			job, calls := db.replica(longLease).schedule(onceAt(past))
			run := receive(t, calls)
			assert.Equal(t, past, run.Scheduled)
			run.result <- nil
			assert.NoError(t, wait(t, job))

			job, calls = db.replica(longLease).schedule(onceAt(past))
			assert.NoError(t, wait(t, job))
			assert.Empty(t, calls)
		})
	}
}

func TestFailureAsAReplicaEndsIsHandedBack(t *testing.T) {
	t.Parallel()
	boom := func(context.Context) error { return errBoom }
	type step func(*replica, *Job)
	stop := func(_ *replica, j *Job) { j.Stop() }
	cancel := func(_ *replica, j *Job) { j.Cancel() }
	shutdown := func(r *replica, _ *Job) { r.beginShutdown() }
	for name, test := range map[string]struct {
		during, after step // the attempt
		fail          scheduler.Func
		retry         scheduler.TaskOption
	}{
		"Stop":                      {during: stop, fail: boom, retry: retryAfter(longLease)},
		"Shutdown":                  {during: shutdown, fail: boom, retry: retryAfter(longLease)},
		"Shutdown without Retry":    {during: shutdown, fail: boom, retry: scheduler.Retry(nil)},
		"Shutdown as it returns":    {after: shutdown, fail: boom, retry: retryAfter(longLease)},
		"Shutdown and then a panic": {during: shutdown, fail: func(context.Context) error { panic("boom") }, retry: retryAfter(longLease)},
		"Cancel and then a panic":   {during: cancel, fail: func(ctx context.Context) error { <-ctx.Done(); panic("boom") }, retry: retryAfter(longLease)},
	} {
		t.Run(name, func(t *testing.T) {
			db := newDatabase(t)
			db.abandon(past, 0)
			var r *replica
			jobs := make(chan *Job, 1)
			take := func(s step) {
				if s != nil {
					s(r, <-jobs)
				}
			}
			r = db.replica(longLease, scheduler.WithDecorateTask(func(task *scheduler.Task, next scheduler.Func) scheduler.Func {
				if task.Name() != "job" {
					return next
				}
				return func(ctx context.Context) error {
					defer take(test.after)
					return next(ctx)
				}
			}))
			job, err := r.ScheduleOn(r.s, "job", never, func(ctx context.Context) error {
				take(test.during)
				return test.fail(ctx)
			}, test.retry)
			require.NoError(t, err)
			jobs <- job
			assert.ErrorIs(t, wait(t, job), scheduler.ErrCanceled)

			row := db.row()
			require.NotNil(t, row.leaseUntil, "recorded as complete")
			assert.True(t, row.leaseUntil.Before(row.now))
		})
	}
}

func TestSlotRunsAgainIfItsHandBackIsNeverRecorded(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*replica){
		"Shutdown": (*replica).beginShutdown,
		"Close":    func(r *replica) { r.s.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := newDatabase(t)
			db.abandon(past, 0)
			r := db.replica(shortLease)
			_, calls := r.schedule(never, retryAfter(0))
			run := receive(t, calls)
			r.cut.Store(true) // as if the process exited without job.Wait
			end(r)
			run.result <- errBoom

			_, successor := db.replica(longLease).schedule(never)
			assert.Equal(t, past, receive(t, successor).Scheduled.UTC())
		})
	}
}
