package pgclaim

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
)

func TestStatusTellsHowEachSlotEnded(t *testing.T) {
	inBubble(t, func(t *testing.T, db *database) {
		r := db.replica(longLease)
		r.Replica = " web-1 "
		job, calls := r.schedule(scheduler.Every(second), retryAfter(0))
		synctest.Wait()
		assert.Equal(t, Status{Name: "job", State: scheduler.Pending}, db.status())

		run := receive(t, calls)
		running := db.status()
		assert.NotZero(t, running.Started)
		assert.Equal(t, Status{Name: "job", Slot: run.Scheduled, State: scheduler.Running, Replica: "web-1", Started: running.Started}, running)

		run.result <- nil
		synctest.Wait()
		succeeded := db.status()
		assert.Equal(t, scheduler.Succeeded, succeeded.State)
		assert.True(t, succeeded.Finished.After(running.Started))
		assert.Equal(t, succeeded.Finished, succeeded.LastSuccess)

		receive(t, calls).result <- errors.New("first attempt")
		receive(t, calls).result <- errors.New("a\x00b\xff" + strings.Repeat("請", 1<<20))
		synctest.Wait()
		failed := db.status()
		assert.Equal(t, scheduler.Failed, failed.State)
		assert.Regexp(t, `^a.b.請+\.\.\.$`, failed.Err)
		assert.True(t, utf8.ValidString(failed.Err))
		assert.InDelta(t, 999, len(failed.Err), 1)
		assert.True(t, failed.Finished.After(succeeded.Finished))
		assert.Equal(t, succeeded.LastSuccess, failed.LastSuccess)

		run = receive(t, calls)
		job.Cancel()
		receive(t, job.Done())
		open := db.status()
		assert.Equal(t, scheduler.Pending, open.State)
		assert.Equal(t, run.Scheduled, open.Slot)
		assert.Empty(t, open.Err)
		assert.Zero(t, open.Finished)

		db.replica(longLease).start("job", scheduler.Every(second), func(context.Context) error { panic("boom") })
		synctest.Wait()
		host, err := os.Hostname()
		require.NoError(t, err)
		assert.Equal(t, fmt.Sprintf("%s:%d", host, os.Getpid()), db.status().Replica)
		assert.Contains(t, db.status().Err, "panic: boom")
	})
}

func TestListIsByNameAndNamesStayText(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	r, runs := db.replica(longLease), make(chan scheduler.Run, 10)
	names := []string{"B", "NULL", `Robert'); DROP TABLE scheduler_claims; -- $1 \ 請求書`, "a", `{"x",{table}}`}
	for _, name := range names {
		r.start(name, rarely, recorded(runs))
	}
	list, err := r.List(t.Context()) // at once, on the Claimer that scheduled them
	require.NoError(t, err)
	assert.Equal(t, names, column(list, func(s Status) string { return s.Name }))
	for _, name := range names {
		require.NoError(t, db.operator().RunNow(t.Context(), " "+name+"\n"))
	}
	var ran []string
	for range names {
		ran = append(ran, receive(t, runs).Task.Name())
	}
	assert.ElementsMatch(t, names, ran)
}

func TestUnknownAndBadNamesAreRefused(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	c := db.operator()
	status := func(ctx context.Context, name string) error {
		_, err := c.Status(ctx, name)
		return err
	}
	for _, tableExists := range []bool{false, true} {
		for _, call := range []func(context.Context, string) error{status, c.RunNow, c.Pause, c.Resume} {
			err := call(t.Context(), "nobody")
			assert.ErrorIs(t, err, ErrUnknown)
			assert.ErrorContains(t, err, `"nobody"`)
			assert.ErrorIs(t, call(t.Context(), " "), scheduler.ErrInvalid)
		}
		list, err := c.List(t.Context())
		assert.NoError(t, err)
		assert.Empty(t, list)
		assert.Equal(t, tableExists, query[bool](db, `SELECT to_regclass('scheduler_claims') IS NOT NULL`))
		db.createTable()
	}
	assert.ErrorIs(t, new(Claimer).Pause(t.Context(), "job"), scheduler.ErrInvalid)
}

func TestRunNowGivesOneRunWithinTwoSecondsAndMovesNoSlot(t *testing.T) {
	inBubble(t, func(t *testing.T, db *database) {
		calls := make(chan call, 10)
		for range 3 {
			db.replica(longLease).start("job", scheduler.Every(10*second), steered(calls))
		}
		slot := receive(t, calls)
		for range 2 {
			require.NoError(t, db.operator().RunNow(t.Context(), "job"))
		}
		sleepUntil(13 * second)
		assert.Empty(t, calls, "during a run")
		slot.result <- nil
		sleepUntil(15 * second)
		require.Len(t, calls, 1)
		first := <-calls
		assert.NotEqual(t, slot.Scheduled, first.Scheduled)
		assert.Equal(t, scheduler.Running, db.status().State)
		assert.Equal(t, slot.Scheduled, db.status().Slot)
		first.result <- nil

		sleepUntil(17 * second)
		assert.Empty(t, calls)
		require.NoError(t, db.operator().RunNow(t.Context(), "job"))
		sleepUntil(19 * second)
		require.Len(t, calls, 1)
		next := <-calls
		assert.NotEqual(t, first.Scheduled, next.Scheduled)
		next.result <- nil

		next = receive(t, calls)
		assert.Equal(t, bubbleStart.Add(20*second), next.Started.UTC())
		assert.Equal(t, bubbleStart.Add(20*second), next.Scheduled.UTC())
		assert.Zero(t, next.Missed)
	})
}

func TestRunNowOutlivesItsClaimantAndIgnoresAPause(t *testing.T) {
	inBubble(t, func(t *testing.T, db *database) {
		old := db.replica(longLease)
		_, calls := old.schedule(scheduler.Every(second))
		require.NoError(t, old.Pause(t.Context(), "job"))
		require.NoError(t, old.RunNow(t.Context(), "job"))
		run := receive(t, calls)
		old.s.Close()

		runs := db.replica(longLease).record(scheduler.Every(second))
		assert.Equal(t, run.Scheduled, receive(t, runs).Scheduled)
		sleepUntil(10 * second)
		assert.Empty(t, runs, "the pause outlasts a restart")
		assert.True(t, db.status().Paused)
		assert.Zero(t, db.status().Slot)
	})
}

func TestPauseAndResumeReachARetryWithinTwoSeconds(t *testing.T) {
	inBubble(t, func(t *testing.T, db *database) {
		_, calls := db.replica(longLease).schedule(scheduler.Every(second), retryAfter(2*second))
		run := receive(t, calls)
		require.NoError(t, db.operator().Pause(t.Context(), "job"))
		sleepUntil(4 * second)
		assert.NoError(t, run.ctx.Err())
		run.result <- errBoom
		sleepUntil(20 * second)
		assert.Empty(t, calls)

		require.NoError(t, db.operator().Resume(t.Context(), "job"))
		sleepUntil(22 * second)
		require.Len(t, calls, 1)
		assert.Equal(t, 2, (<-calls).Attempt)
	})
}

func TestPauseHoldsBackARetryWithoutBackoff(t *testing.T) {
	inBubble(t, func(t *testing.T, db *database) {
		r := db.replica(longLease)
		_, calls := r.schedule(scheduler.Every(second), retryAfter(0))
		run := receive(t, calls)
		require.NoError(t, db.operator().Pause(t.Context(), "job"))
		sleepUntil(4 * second)
		run.result <- errBoom
		sleepUntil(20 * second)
		require.Empty(t, calls)

		require.NoError(t, db.operator().Resume(t.Context(), "job"))
		sleepUntil(22 * second)
		require.Len(t, calls, 1)
		assert.Equal(t, run.Scheduled, (<-calls).Scheduled)
		assert.Len(t, r.failures, 1)
	})
}

func TestRunNowIsNotStuckBehindAPausedSlot(t *testing.T) {
	for _, restart := range []bool{false, true} {
		inBubble(t, func(t *testing.T, db *database) {
			r := db.replica(longLease)
			_, calls := r.schedule(scheduler.Every(second), retryAfter(2*second))
			run := receive(t, calls)
			run.result <- errBoom
			require.NoError(t, r.Pause(t.Context(), "job"))
			if restart {
				r.shutdown()
				_, calls = db.replica(longLease).schedule(scheduler.Every(second))
			}
			sleepUntil(5 * second)
			assert.Empty(t, calls)

			require.NoError(t, r.RunNow(t.Context(), "job"))
			for _, isSlot := range []bool{true, false} {
				next := receive(t, calls)
				assert.Equal(t, isSlot, next.Scheduled.Equal(run.Scheduled))
				next.result <- nil
			}
			sleepUntil(10 * second)
			assert.Empty(t, calls)
		})
	}
}

func TestPauseHoldsBackASlotThatWaitsForAWorker(t *testing.T) {
	inBubble(t, func(t *testing.T, db *database) {
		r := db.replica(longLease)
		r.occupy(15 * second)
		runs := r.record(scheduler.Every(10 * second))
		sleepUntil(12 * second)
		require.Equal(t, scheduler.Running, db.status().State)
		require.NoError(t, db.operator().Pause(t.Context(), "job"))
		sleepUntil(25 * second)
		assert.Empty(t, runs)

		require.NoError(t, db.operator().Resume(t.Context(), "job"))
		sleepUntil(27 * second)
		assert.Equal(t, []slotRun{{20 * second, 1}}, drain(runs))
	})
}
