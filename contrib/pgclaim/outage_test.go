package pgclaim

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
)

// refuseWrites makes the replicas' updates fail, and lets the test's own pass.
func (db *database) refuseWrites() (undo func()) {
	db.exec(`CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			IF current_query() LIKE '%unnest%' THEN RAISE 'the disk is full'; END IF;
			RETURN NULL;
		END $$;
		CREATE TRIGGER refuse BEFORE UPDATE ON scheduler_claims EXECUTE FUNCTION refuse()`)
	return func() { db.exec(`DROP TRIGGER refuse ON scheduler_claims`) }
}

func TestOutageOfWritesThatEndsWithTheLeaseRepeatsNoSlot(t *testing.T) {
	inBubble(t, func(t *testing.T, db *database) {
		sleepUntil(59 * second)
		r := db.replica(0)
		_, calls := r.schedule(minutely)
		run := receive(t, calls)
		_, rival := db.replica(0).schedule(minutely)
		undo := db.refuseWrites()
		r.cut.Store(true) // so that the rival is back first
		run.result <- nil
		sleepUntil(minute + 24*second)
		db.exec(`UPDATE scheduler_claims SET lease_until = now() + interval '6 seconds'`)
		sleepUntil(minute + 30*second)
		db.expire()
		undo()

		sleepUntil(minute + 35*second)
		r.cut.Store(false)
		sleepUntil(minute + 55*second)
		assert.Empty(t, rival)
		assert.Equal(t, scheduler.Succeeded, db.status().State)
	})
}

func TestDeadClaimantsSlotIsTakenOverAsItsLeaseEnds(t *testing.T) {
	inBubble(t, func(t *testing.T, db *database) {
		db.abandon(bubbleStart, longLease)
		runs := db.replica(0).record(rarely)
		sleepUntil(23 * second)
		db.exec(`UPDATE scheduler_claims SET lease_until = now() + interval '7 seconds'`)
		sleepUntil(30 * second)
		assert.Empty(t, runs)
		db.expire()
		sleepUntil(31 * second)
		assert.Equal(t, []slotRun{{0, 0}}, drain(runs))
	})
}

func TestRepeatIsReportedAlsoWhenLaterSlotsHaveRun(t *testing.T) {
	inBubble(t, func(t *testing.T, db *database) {
		sleepUntil(59 * second)
		r := db.replica(0)
		_, calls := r.schedule(minutely)
		run := receive(t, calls)
		rival := db.replica(0).record(minutely)
		r.cut.Store(true)
		run.result <- nil
		sleepUntil(minute + 30*second)
		db.expire()
		sleepUntil(2*minute + second)
		require.Equal(t, []slotRun{{minute, 0}, {2 * minute, 0}}, drain(rival))

		r.cut.Store(false)
		r.awaitFailure(ErrLeaseLost)
	})
}

func TestHandBackOutlastsAShortOutage(t *testing.T) {
	inBubble(t, func(t *testing.T, db *database) {
		r := db.replica(0)
		_, calls := r.schedule(scheduler.Every(second))
		receive(t, calls)
		r.cut.Store(true)
		time.AfterFunc(3*second, func() { r.cut.Store(false) })
		r.s.Close()
		assert.Equal(t, stateHandedBack, db.row().state)
	})
}

func TestLeaseIsKeptWhenOpenConnectionsTurnReadOnly(t *testing.T) {
	inBubble(t, func(t *testing.T, db *database) {
		r := db.replica(0)
		_, calls := r.schedule(scheduler.Every(second))
		run := receive(t, calls)
		_, err := r.Pool.Exec(t.Context(), `SET default_transaction_read_only = on`)
		require.NoError(t, err)
		sleepUntil(40 * second)
		assert.NoError(t, run.ctx.Err())
	})
}

// stepClockBack makes it look to a job as if the wall clock had been ahead by d
// until now. A bubble's clock cannot step, so it moves the readings taken so far.
func stepClockBack(j *Job, d time.Duration) {
	synctest.Wait()
	j.loop.wallNow, j.wake = later(j.loop.wallNow, d), later(j.wake, d)
	j.loop.poke()
	synctest.Wait()
}

func TestClockThatStepsBackNeitherDelaysNorRepeatsASlot(t *testing.T) {
	inBubble(t, func(t *testing.T, db *database) {
		runs := make(chan scheduler.Run, 10)
		job := db.replica(longLease).start("job", scheduler.Every(10*second), recorded(runs))
		sleepUntil(11 * second)
		stepClockBack(job, time.Hour)
		sleepUntil(21 * second)
		assert.Equal(t, []slotRun{{10 * second, 0}, {20 * second, 0}}, drain(runs))
	})
}

func TestRowFromAClockThatWasFarAheadIsReported(t *testing.T) {
	inBubble(t, func(t *testing.T, db *database) {
		r := db.replica(longLease)
		job, calls := r.schedule(minutely)
		synctest.Wait()
		db.exec(`UPDATE scheduler_claims SET token = 'early', slot_ns = $1`, later(db.row().now, 365*day))
		stepClockBack(job, 365*day)
		assert.ErrorContains(t, receive(t, r.failures), "rules out every slot up to")
		assert.Empty(t, calls)

		db.exec(`DELETE FROM scheduler_claims`)
		sleepUntil(2 * second)
		row := db.row()
		assert.Equal(t, "job", row.name)
		assert.Less(t, row.cursor(), row.now)
	})
}

func TestWriteWhoseReplyIsLostIsStillCountedAndReported(t *testing.T) {
	t.Run("missed slots", func(t *testing.T) {
		inBubble(t, func(t *testing.T, db *database) {
			r := db.replica(longLease)
			runs := r.record(scheduler.Every(10 * second))
			sleepUntil(second)
			r.cut.Store(true)
			sleepUntil(35 * second)
			r.loseReply.Store(true)
			r.cut.Store(false)
			sleepUntil(39 * second)
			assert.Equal(t, []slotRun{{30 * second, 2}}, drain(runs))
			assert.EqualValues(t, 2, r.s.Stats().Missed)
		})
	})
	t.Run("a slot that is given up", func(t *testing.T) {
		inBubble(t, func(t *testing.T, db *database) {
			db.abandon(bubbleStart, -second)
			r := db.replica(0)
			r.MaxCrashes = 1
			r.loseReply.Store(true)
			r.record(rarely)
			assert.ErrorContains(t, receive(t, r.failures), "claim slots")
			r.awaitFailure(ErrCrashed)
		})
	})
}

func TestUnstartedSlotThatCannotBeHandedBackIsReported(t *testing.T) {
	inBubble(t, func(t *testing.T, db *database) {
		r := db.replica(0)
		r.onClaim.Store(new(func() {
			r.beginShutdown()
			r.cut.Store(true)
		}))
		job, _ := r.schedule(scheduler.Every(second))
		receive(t, job.Done())
		r.awaitFailure(ErrLeaseLost)
	})
}
