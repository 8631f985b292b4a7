package pgclaim

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
)

func TestStarterAfterTheLastSlotFinishesTheJob(t *testing.T) {
	t.Parallel()
	for name, left := range map[string]time.Time{"abandoned": past, "unclaimed": past.Add(-day)} {
		t.Run(name, func(t *testing.T) {
			db := newDatabase(t)
			db.abandon(left, 0)
			if left.Before(past) {
				db.exec(`UPDATE scheduler_claims SET lease_until = NULL, token = ''`)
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
		"Shutdown with a retry due": {during: shutdown, fail: boom, retry: retryAfter(0)},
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
			job, err := r.ScheduleOn(r.s, "job", rarely, func(ctx context.Context) error {
				take(test.during)
				return test.fail(ctx)
			}, test.retry)
			require.NoError(t, err)
			jobs <- job
			assert.ErrorIs(t, wait(t, job), scheduler.ErrCanceled)

			row := db.row()
			require.NotZero(t, row.leaseUntil, "recorded as complete")
			assert.LessOrEqual(t, row.leaseUntil, row.now)
		})
	}
}
