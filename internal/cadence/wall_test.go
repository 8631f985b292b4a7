package cadence

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// only is a trigger with one slot, which is d after origin.
func only(d time.Duration) Trigger {
	return triggerFunc(func(after time.Time) time.Time {
		if slot := origin.Add(d); slot.After(after) {
			return slot
		}
		return time.Time{}
	})
}

var triggers = map[string]maker{"Every": grids["Every"], "trigger": grids["trigger"]}

func TestEveryCountsFromTheUnixEpoch(t *testing.T) {
	for _, period := range []time.Duration{1, 7 * sec, 11 * time.Minute, 7 * 24 * time.Hour} {
		for _, n := range []int64{-3, 0, 2500} {
			slot := time.Unix(0, n*int64(period)).In(time.FixedZone("east", 19800))
			assert.WithinDuration(t, slot, Every(period).Next(slot.Add(-1)), 0)
			assert.WithinDuration(t, slot.Add(period), Every(period).Next(slot), 0)
		}
	}
}

func TestOnRefusesATriggerWithNoFirstSlot(t *testing.T) {
	type test struct {
		trigger Trigger
		want    string
	}
	each(t, map[string]test{
		"no period": {Every(0), "must be positive"},
		"ended":     {only(-sec), "no slot in the future"},
		"stuck":     {triggerFunc(func(after time.Time) time.Time { return after }), "does not advance"},
	}, func(t *testing.T, test test) {
		r := newRig(t, once, Rules{})
		_, err := On(test.trigger, r.read(), r.ask)
		assert.ErrorContains(t, err, test.want)
	})
}

func TestFaultOfATriggerComesBackFromBeginAndAdvance(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fault := errors.New("fault")
		broken := func(Trigger, time.Time) (time.Time, error) { return time.Time{}, fault }
		r := newRig(t, on(opaque(period)), Rules{})
		r.pass(time.Minute)
		_, _, err := r.c.Begin(r.plan.Due, r.read(), false, broken)
		assert.ErrorIs(t, err, fault)
		assert.ErrorIs(t, r.c.Advance(r.read(), true, broken), fault)
	})
}

func TestTriggerThatRunsOutEndsTheTaskUnlessItIsReplacedWhileItIsAsked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, on(only(period)), Rules{})
		r.runs(0)
		assert.True(t, r.plan.Over)

		r = newRig(t, on(only(period)), Rules{})
		r.begin()
		require.NoError(t, r.c.Advance(r.read(), true, func(trigger Trigger, after time.Time) (time.Time, error) {
			r.setTrigger(Every(time.Minute))
			return trigger.Next(after), nil
		}))
		r.plan = r.c.Settle(r.now)
		assert.Equal(t, onTime(60, 120), r.runs(0, 0))
	})
}

func TestTriggerIsAskedABoundedNumberOfTimes(t *testing.T) {
	const year = 365 * 24 * time.Hour
	each(t, policies, func(t *testing.T, policy Policy) {
		r := newRig(t, on(opaque(period)), under(policy))
		r.runs(make([]time.Duration, 100)...)
		assert.Equal(t, 101, r.asks, "once for each slot")

		r.asks = 0
		r.pause(year + sec)
		got := r.begin()
		assert.LessOrEqual(t, r.asks, maxCounted+64)
		assert.Less(t, got.start-got.slot, period)
		assert.GreaterOrEqual(t, got.missed, maxCounted)

		r = newRig(t, on(Every(period)), under(policy))
		r.pause(year + sec)
		got = r.begin()
		assert.Zero(t, r.asks)
		assert.Equal(t, int(got.slot/period)-1, got.missed, "Every counts exactly")
	})
}

func TestStepOfTheWallClockMovesAWaitingSlot(t *testing.T) {
	each(t, map[string]maker{"one-shot": onceAt, "trigger": grids["trigger"]}, func(t *testing.T, m maker) {
		for step, want := range map[time.Duration]time.Duration{4 * sec: 7 * sec, -time.Hour: time.Hour + 11*sec, 15 * sec: 0} {
			r := newRig(t, m, fixedJitter(sec))
			assert.False(t, r.c.Outdated(r.read().Anchor))
			r.clock.Step(step)
			assert.True(t, r.c.Outdated(r.read().Anchor))
			r.retime()
			assert.False(t, r.c.Outdated(r.read().Anchor))
			assert.Equal(t, at(want), r.plan.Due)
			assert.WithinDuration(t, origin.Add(11*sec), r.c.When(r.plan.Due, r.read()), 0)
		}
	})
}

func TestStepOfTheWallClockMovesNoBackoff(t *testing.T) {
	each(t, triggers, func(t *testing.T, m maker) {
		r := newRig(t, m, Rules{})
		r.begin()
		r.plan = r.c.Retry(r.now, sec)
		r.clock.Step(-time.Hour)
		r.retime()
		assert.Equal(t, period, r.begin().slot)
		assert.Equal(t, 11*sec, r.elapsed())
	})
}

func TestTriggerResumesFromThePresentOnlyAfterALongStepBack(t *testing.T) {
	each(t, triggers, func(t *testing.T, m maker) {
		for step, want := range map[time.Duration]time.Duration{-maxSetback: 20 * sec, -maxSetback - sec: period - maxSetback} {
			r := newRig(t, m, Rules{})
			r.runs(0)
			r.clock.Step(step)
			r.retime()
			assert.Equal(t, run{want, want, 0}, r.begin())
		}
	})
}

func TestGivenSlotIsDueNowAndKeepsItsExactTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slot := origin.Add(-time.Hour).In(time.FixedZone("east", 3600))
		r := newRig(t, func(r *rig) Cadence { return Given(slot, 3, r.read()) }, Rules{})
		assert.False(t, r.c.FollowsWall())
		assert.Equal(t, run{-time.Hour, 0, 3}, r.begin())
		assert.Equal(t, &slot, r.c.Attempt(r.plan.Due).Exact)
		assert.True(t, r.c.Attempt(r.plan.Due).Given)

		r.plan = r.c.Retry(r.now, sec)
		assert.Equal(t, run{-time.Hour, sec, 3}, r.begin())
		assert.False(t, r.c.Attempt(r.plan.Due).Given)
	})
}

func TestOnlyAUsersTriggerIsAsked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var asks, follows []bool
		for _, m := range []maker{fixedRate, onceAt, on(Every(period)), on(opaque(period))} {
			c := &newRig(t, m, Rules{}).c
			asks, follows = append(asks, c.Asks()), append(follows, c.FollowsWall())
		}
		assert.Equal(t, []bool{false, false, false, true}, asks)
		assert.Equal(t, []bool{false, true, true, true}, follows)
	})
}
