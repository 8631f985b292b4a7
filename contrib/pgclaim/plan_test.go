package pgclaim

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
)

// Three planners share a row in memory, through restarts, crashes, hand-backs,
// pauses and requests. Whatever happens, the completed slots rise, and each slot
// between two of them is counted exactly once.
func TestEverySlotIsRunOnceOrCounted(t *testing.T) {
	const period = int64(time.Minute)
	start := bubbleStart.UnixNano()
	slots, err := newTimetable(minutely, bubbleStart)
	require.NoError(t, err)

	for seed := range uint64(600) {
		random := rand.New(rand.NewPCG(seed, 0))
		settings := scheduler.Settings{OnMissed: scheduler.MissedPolicy(seed % 3)}
		if seed%5 == 0 {
			settings.StartWithin = 20 * time.Second
		}
		if seed%7 == 0 {
			settings.Jitter = 90 * time.Second
		}
		pauses := seed%2 == 0
		now := start
		restart := func() planner { return newPlanner(slots, settings, config{lease: lease, maxCrashes: 2}, now) }
		planners := []planner{restart(), restart(), restart()}

		r, lastCompleted := row{slot: start}, start
		var counted, requests, manualRuns int64
		var untouched bool
		complete := func(r row) {
			if r.manual != 0 {
				manualRuns++
				return
			}
			between := (r.slot-lastCompleted)/period - 1
			require.Zero(t, r.slot%period, "seed %d", seed)
			require.Equal(t, between, r.missed, "Run.Missed, seed %d", seed)
			require.Equal(t, between, counted, "Stats.Missed, seed %d", seed)
			if settings.OnMissed == scheduler.CatchUp && settings.StartWithin == 0 && !pauses {
				require.Zero(t, between, "seed %d", seed)
			}
			lastCompleted, counted = r.slot, 0
		}

		for turn := range 900 {
			calm := turn >= 400 // at the end nothing goes wrong, and the schedule must catch up
			now += 1 + random.Int64N(int64(10*time.Second))
			r.now, r.localAt = now, now
			switch event := random.IntN(40); {
			case r.held() && (calm || event < 10):
				complete(r)
				r.state, r.leaseUntil, r.finished = stateSucceeded, 0, now
				if r.manual == 0 {
					r.missed = 0
				}
			case r.paused && (calm || event < 3):
				r.paused, r.resumed = false, now
			case calm:
			case r.held() && event < 13:
				r.leaseUntil = now
			case r.held() && event < 17 && untouched:
				r.state, r.leaseUntil = stateUnstarted, now
			case r.held() && event < 20:
				r.state, r.leaseUntil = stateHandedBack, now
			case event == 20:
				now += random.Int64N(6 * period)
				planners = []planner{restart(), restart(), restart()}
				continue
			case event == 21 && pauses:
				r.paused = true
			case event == 22 && r.requested == 0:
				r.requested = now
				requests++
			}

			p := &planners[random.IntN(len(planners))]
			s := p.plan(r, now, true)
			require.NoError(t, p.err)
			require.Zero(t, s.forsaken, "seed %d", seed)
			if s.action == actNone {
				continue
			}
			counted += s.dropped
			switch s.action {
			case actClaim:
				require.False(t, r.held(), "seed %d", seed)
				require.True(t, s.row.manual != 0 || (!r.paused || r.leaseUntil != 0 && r.requested != 0) && s.row.slot <= now, "seed %d", seed)
				s.row.leaseUntil, s.row.started, s.row.finished = never, now, 0
				untouched, p.token = s.untouched, fmt.Sprint(turn)
			case actClose:
				if s.problem != nil {
					complete(r)
				}
				s.row.leaseUntil, s.row.finished = 0, now
			}
			r = s.row
		}
		require.Equal(t, requests, manualRuns, "seed %d", seed)
		require.Less(t, now-r.cursor(), 4*period, "seed %d", seed)
	}
}
