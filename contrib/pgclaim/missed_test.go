package pgclaim

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
)

const minute, second = time.Minute, time.Second

// forEachPolicy runs test in a bubble for each policy, and checks the runs that
// it returns and that Stats counts what they missed.
func forEachPolicy(t *testing.T, want map[scheduler.MissedPolicy][]slotRun, test func(*testing.T, *database, scheduler.TaskOption) (*replica, []slotRun)) {
	for policy, want := range want {
		t.Run(policy.String(), func(t *testing.T) {
			inBubble(t, func(t *testing.T, db *database) {
				r, got := test(t, db, scheduler.OnMissed(policy))
				assert.Equal(t, want, got)
				var missed int
				for _, run := range want {
					missed += run.missed
				}
				assert.EqualValues(t, missed, r.s.Stats().Missed)
				assert.Empty(t, r.failures)
			})
		})
	}
}

func TestSlotsThatPassWhileNoReplicaIsUpAreCountedOrRun(t *testing.T) {
	forEachPolicy(t, map[scheduler.MissedPolicy][]slotRun{
		scheduler.Coalesce: {{5 * minute, 3}, {6 * minute, 0}},
		scheduler.CatchUp:  {{2 * minute, 0}, {3 * minute, 0}, {4 * minute, 0}, {5 * minute, 0}, {6 * minute, 0}},
		scheduler.Skip:     {{6 * minute, 4}},
	}, func(t *testing.T, db *database, policy scheduler.TaskOption) (*replica, []slotRun) {
		old := db.replica(longLease)
		runs := old.record(minutely, policy)
		sleepUntil(minute + second)
		old.shutdown()
		assert.Equal(t, []slotRun{{minute, 0}}, drain(runs))

		sleepUntil(5*minute + 50*second)
		r := db.replica(longLease)
		runs = r.record(minutely, policy)
		sleepUntil(6*minute + second)
		return r, drain(runs)
	})
}

func TestSlotsThatPassBeforeATakeoverAreCountedOrRun(t *testing.T) {
	forEachPolicy(t, map[scheduler.MissedPolicy][]slotRun{
		scheduler.Coalesce: {{minute, 0}, {3 * minute, 1}, {4 * minute, 0}},
		scheduler.CatchUp:  {{minute, 0}, {2 * minute, 0}, {3 * minute, 0}, {4 * minute, 0}},
		scheduler.Skip:     {{minute, 0}, {4 * minute, 2}},
	}, func(_ *testing.T, db *database, policy scheduler.TaskOption) (*replica, []slotRun) {
		db.abandon(bubbleStart.Add(minute), longLease)
		sleepUntil(minute + second)
		r := db.replica(longLease)
		runs := r.record(minutely, policy)
		sleepUntil(3*minute + 30*second)
		db.expire()
		sleepUntil(4*minute + second)
		return r, drain(runs)
	})
}

func TestSlotsThatPassDuringARunAreCountedOrRun(t *testing.T) {
	forEachPolicy(t, map[scheduler.MissedPolicy][]slotRun{
		scheduler.Coalesce: {{10 * second, 0}, {30 * second, 1}, {40 * second, 0}},
		scheduler.CatchUp:  {{10 * second, 0}, {20 * second, 0}, {30 * second, 0}, {40 * second, 0}},
		scheduler.Skip:     {{10 * second, 0}, {40 * second, 2}},
	}, func(_ *testing.T, db *database, policy scheduler.TaskOption) (*replica, []slotRun) {
		r, runs := db.replica(longLease, scheduler.WithTaskDefaults(policy, scheduler.MaxRuns(1))), make(chan scheduler.Run, 10)
		r.start("job", scheduler.Every(10*second), func(ctx context.Context) error {
			time.Sleep(time.Until(bubbleStart.Add(35 * second)))
			return recorded(runs)(ctx)
		})
		sleepUntil(41 * second)
		return r, drain(runs)
	})
}

func TestResumeGivesAtMostOneRunForTheSlotsThatPassed(t *testing.T) {
	forEachPolicy(t, map[scheduler.MissedPolicy][]slotRun{
		scheduler.Coalesce: {{30 * second, 2}, {40 * second, 0}},
		scheduler.CatchUp:  {{30 * second, 2}, {40 * second, 0}},
		scheduler.Skip:     {{40 * second, 3}},
	}, func(t *testing.T, db *database, policy scheduler.TaskOption) (*replica, []slotRun) {
		r := db.replica(longLease)
		runs := r.record(scheduler.Every(10*second), policy)
		sleepUntil(9 * second)
		require.NoError(t, db.operator().Pause(t.Context(), "job"))
		sleepUntil(36 * second)
		assert.Empty(t, runs)
		require.NoError(t, db.operator().Resume(t.Context(), "job"))
		sleepUntil(41 * second)
		return r, drain(runs)
	})
}

func TestLatenessCountsFromTheSlot(t *testing.T) {
	inBubble(t, func(t *testing.T, db *database) {
		old := db.replica(longLease)
		old.record(scheduler.Every(day))
		sleepUntil(second)
		old.shutdown()

		sleepUntil(day + 15*time.Hour)
		run := receive(t, db.replica(longLease).record(scheduler.Every(day), scheduler.Jitter(time.Hour)))
		assert.Equal(t, 15*time.Hour, run.Started.Sub(run.Due))
		assert.Equal(t, bubbleStart.Add(day), run.Scheduled.UTC())
	})
}

func TestSlotsFromBeforeANameWasFirstScheduledDoNotRun(t *testing.T) {
	inBubble(t, func(t *testing.T, db *database) {
		sleepUntil(10*minute + 50*second)
		runs := db.replica(longLease).record(minutely, scheduler.OnMissed(scheduler.CatchUp))
		sleepUntil(11*minute + second)
		assert.Equal(t, []slotRun{{11 * minute, 0}}, drain(runs))

		db.exec(`DELETE FROM scheduler_claims`)
		sleepUntil(12*minute + second)
		assert.Equal(t, []slotRun{{12 * minute, 0}}, drain(runs), "nor does a deleted row bring them back")
	})
}

func TestFirstSlotIsKeptWhenALaterStarterReachesTheDatabaseFirst(t *testing.T) {
	inBubble(t, func(t *testing.T, db *database) {
		sleepUntil(55 * second)
		early := db.replica(longLease)
		early.cut.Store(true)
		runs := early.record(minutely)
		sleepUntil(minute + second)
		others := db.replica(longLease).record(minutely)
		sleepUntil(minute + 2*second)
		early.cut.Store(false)
		sleepUntil(minute + 5*second)
		assert.Equal(t, []slotRun{{minute, 0}}, append(drain(runs), drain(others)...))
	})
}

func TestRollingRestartLosesNoSlot(t *testing.T) {
	inBubble(t, func(t *testing.T, db *database) {
		jitter := scheduler.Jitter(time.Hour) // so the old replica has yet to claim the slot
		old := db.replica(longLease)
		runs := old.record(minutely, jitter)
		sleepUntil(minute + time.Nanosecond)
		others := db.replica(longLease).record(minutely, jitter)
		old.shutdown()
		assert.Equal(t, []slotRun{{minute, 0}}, append(drain(runs), drain(others)...))
	})
}

func TestJitterDelaysSlotsAndMissesNone(t *testing.T) {
	for _, policy := range []scheduler.MissedPolicy{scheduler.Coalesce, scheduler.Skip} {
		inBubble(t, func(t *testing.T, db *database) {
			r := db.replica(longLease)
			runs := r.record(scheduler.Every(second), scheduler.Jitter(900*time.Millisecond), scheduler.OnMissed(policy))
			var delay time.Duration
			for i := range 10 {
				run := receive(t, runs)
				assert.Equal(t, bubbleStart.Add(time.Duration(i+1)*second), run.Scheduled.UTC())
				assert.Less(t, run.Started.Sub(run.Scheduled), second)
				delay += run.Started.Sub(run.Scheduled)
			}
			assert.Greater(t, delay, second/2)
			assert.Zero(t, r.s.Stats().Missed)
		})
	}
}

func TestStartWithinDropsALateSlot(t *testing.T) {
	for name, delay := range map[string]func(*replica){
		"no database": func(r *replica) {
			r.cut.Store(true)
			time.AfterFunc(14*second, func() { r.cut.Store(false) })
		},
		"no worker": func(r *replica) { r.occupy(14 * second) },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, db *database) {
				r := db.replica(longLease)
				runs := r.record(scheduler.Every(10*second), scheduler.StartWithin(2*second))
				sleepUntil(second)
				delay(r)
				sleepUntil(21 * second)
				assert.Equal(t, []slotRun{{20 * second, 1}}, drain(runs))
				assert.EqualValues(t, 1, r.s.Stats().Missed)
			})
		})
	}
}

func TestChangeOfTriggerRunsNoSlotThatPassedBeforeIt(t *testing.T) {
	const hour = time.Hour
	two, three := shifted(day, 2*hour), shifted(day, 3*hour)
	for name, test := range map[string]struct {
		policy   scheduler.MissedPolicy
		version1 bool
	}{"Coalesce": {scheduler.Coalesce, false}, "CatchUp": {scheduler.CatchUp, false}, "from version 1": {scheduler.Coalesce, true}} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, db *database) {
				visit := func(trigger scheduler.Trigger, at time.Duration) []slotRun {
					sleepUntil(at - second)
					r := db.replica(longLease)
					runs := r.record(trigger, scheduler.OnMissed(test.policy))
					sleepUntil(at + second)
					r.shutdown()
					assert.Empty(t, r.log)
					return drain(runs)
				}
				if test.version1 {
					db.exec(schemaVersion1)
					db.exec(`INSERT INTO scheduler_claims VALUES ('job', $1, 'old', NULL)`, bubbleStart.Add(2*hour).UnixNano())
				} else {
					assert.Equal(t, []slotRun{{2 * hour, 0}}, visit(two, 2*hour))
				}
				assert.Empty(t, visit(three, 10*hour), "the deploy")
				assert.Empty(t, visit(three, 11*hour), "a restart")
				assert.Empty(t, visit(three, day+2*hour))
				assert.Equal(t, []slotRun{{day + 3*hour, 0}}, visit(three, day+4*hour))
			})
		})
	}
}

func TestSlotThatAChangeOfTriggerLeavesBehindIsLogged(t *testing.T) {
	inBubble(t, func(t *testing.T, db *database) {
		old := db.replica(longLease)
		old.record(minutely)
		sleepUntil(second)
		old.shutdown()

		sleepUntil(minute + 40*second)
		r := db.replica(longLease)
		runs := r.record(shifted(minute, 30*second))
		assert.Regexp(t, `level=WARN.*trigger has changed.*task=job`, receive(t, r.log))
		assert.Empty(t, drain(runs))
	})
}

func TestChangeThatOnlyMovesTheNextSlotIsSeen(t *testing.T) {
	inBubble(t, func(t *testing.T, db *database) {
		extra := bubbleStart.Add(20 * second) // which no sample meets
		old := db.replica(longLease)
		old.record(minutely)
		sleepUntil(second)
		old.shutdown()

		sleepUntil(50 * second)
		runs := db.replica(longLease).record(triggerFunc(func(after time.Time) time.Time {
			if !after.Before(bubbleStart) && after.Before(extra) {
				return extra
			}
			return minutely.Next(after)
		}))
		sleepUntil(61 * second)
		assert.Equal(t, []slotRun{{minute, 0}}, drain(runs))
	})
}

func TestOnlyTheNewTriggerIsFollowedWhileBothAreUp(t *testing.T) {
	inBubble(t, func(t *testing.T, db *database) {
		oldRuns := db.replica(longLease).record(scheduler.Every(20 * second))
		sleepUntil(21 * second)
		canary := db.replica(longLease)
		newRuns := canary.record(shifted(20*second, 10*second))
		sleepUntil(51 * second)
		assert.Equal(t, []slotRun{{20 * second, 0}}, drain(oldRuns))
		assert.Equal(t, []slotRun{{30 * second, 0}, {50 * second, 0}}, drain(newRuns))

		// With the canary gone, nobody answers the old replica's mark.
		canary.shutdown()
		sleepUntil(61 * second)
		assert.Empty(t, oldRuns)
		db.exec(`UPDATE scheduler_claims SET contested_ns = contested_ns - 10e9 WHERE contested_ns <> 0`)
		sleepUntil(81 * second)
		assert.Equal(t, []slotRun{{60 * second, 0}, {80 * second, 0}}, drain(oldRuns))
	})
}
