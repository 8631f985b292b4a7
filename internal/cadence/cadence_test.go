package cadence

import (
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler/internal/clock"
)

func fixedJitter(d time.Duration) Rules {
	return Rules{Jitter: d + 1, Dice: new(Dice(func(time.Duration) time.Duration { return d }))}
}

func TestEachKindHasItsDefaultPolicy(t *testing.T) {
	unset, skip := Rules{}, under(Skip)
	for kind, want := range map[Kind][2]Policy{
		Once: {CatchUp, CatchUp}, FixedDelay: {CatchUp, CatchUp}, FixedRate: {CatchUp, Skip}, Triggered: {Coalesce, Skip},
	} {
		assert.Equal(t, want, [2]Policy{unset.Policy(kind), skip.Policy(kind)}, "kind %d", kind)
	}
}

func TestSlotsThatPassDuringALongRun(t *testing.T) {
	each(t, grids, func(t *testing.T, grid maker) {
		for policy, want := range map[Policy][]run{
			CatchUp:  {{20 * sec, 35 * sec, 0}, {30 * sec, 35 * sec, 0}},
			Coalesce: {{30 * sec, 35 * sec, 1}, {40 * sec, 40 * sec, 0}},
			Skip:     {{40 * sec, 40 * sec, 2}, {50 * sec, 50 * sec, 0}},
		} {
			r := newRig(t, grid, under(policy))
			r.runs(25 * sec)
			assert.Equal(t, policy != Skip, r.plan.Behind)
			assert.Equal(t, want, r.runs(0, 0), "policy %d", policy)
		}
	})
}

func TestPauseReplaysNothing(t *testing.T) {
	each(t, grids, func(t *testing.T, grid maker) {
		for policy, want := range map[Policy][]run{
			CatchUp:  {{30 * sec, 35 * sec, 2}, {40 * sec, 40 * sec, 0}},
			Coalesce: {{30 * sec, 35 * sec, 2}, {40 * sec, 40 * sec, 0}},
			Skip:     {{40 * sec, 40 * sec, 3}, {50 * sec, 50 * sec, 0}},
		} {
			r := newRig(t, grid, under(policy))
			r.pause(5 * sec)
			assert.Equal(t, at(period), r.plan.Due)
			r.pause(30 * sec)
			assert.Equal(t, at(want[0].start), r.plan.Due)
			assert.Equal(t, want, r.runs(0, 0), "policy %d", policy)
		}
	})
}

func TestFixedDelayCountsFromEachReturn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		assert.Equal(t, onTime(10, 23, 58), newRig(t, fixedDelay, Rules{}).runs(3*sec, 25*sec, 0))
	})
}

func TestLongestPeriodMeansNever(t *testing.T) {
	each(t, map[string]Kind{"fixed rate": FixedRate, "fixed delay": FixedDelay}, func(t *testing.T, kind Kind) {
		r := newRig(t, func(*rig) Cadence { return New(kind, at(sec), math.MaxInt64) }, fixedJitter(sec))
		r.runs(0)
		assert.Equal(t, clock.Never, r.plan.Due)
		assert.Zero(t, r.c.When(r.plan.Due, r.read()))
	})
}

func TestRetriesStandForOneSlotAndCountAsOneRun(t *testing.T) {
	each(t, grids, func(t *testing.T, grid maker) {
		rules := fixedJitter(sec)
		rules.MaxRuns = 2
		r := newRig(t, grid, rules)
		for retries := range 3 {
			if retries > 0 {
				r.plan = r.c.Retry(r.now, 2*sec)
			}
			assert.Equal(t, run{period, time.Duration(11+2*retries) * sec, 0}, r.begin())
			assert.Equal(t, retries, r.c.Attempt(r.plan.Due).Retries)
		}
		assert.False(t, new(r.c.Clone()).IsLast(r.read(), r.ask))
		r.settle(true)
		assert.Zero(t, r.c.Retries())

		assert.Equal(t, run{20 * sec, 21 * sec, 0}, r.begin())
		assert.True(t, new(r.c.Clone()).IsLast(r.read(), r.ask))
		assert.Zero(t, new(r.c.Clone()).Following(r.read(), r.ask))
		r.settle(true)
		assert.True(t, r.plan.Over)
	})
}

func TestOneShotIsLateOnlyPastStartWithinAndJitterAndUnlessForced(t *testing.T) {
	each(t, map[string]maker{"after a delay": once, "at a time": onceAt}, func(t *testing.T, m maker) {
		for _, test := range []struct {
			now    time.Duration
			forced bool
			want   Verdict
		}{{15 * sec, false, Call}, {15*sec + 1, false, Late}, {time.Hour, true, Call}} {
			rules := fixedJitter(2 * sec)
			rules.StartWithin = 3 * sec
			r := newRig(t, m, rules)
			r.pass(test.now)
			got, dropped, err := r.c.Begin(r.plan.Due, r.read(), test.forced, nil)
			require.NoError(t, err)
			assert.Equal(t, test.want, got, "at %v", test.now)
			assert.Zero(t, dropped)
		}
	})
}

func TestResetRestartsTheGridOfARateButNotOfATrigger(t *testing.T) {
	each(t, grids, func(t *testing.T, grid maker) {
		for _, duringARun := range []bool{false, true} {
			r := newRig(t, grid, Rules{})
			r.begin()
			if duringARun {
				r.c.Reset(at(33 * sec))
				r.settle(true)
			} else {
				r.settle(true)
				r.c.Reset(at(33 * sec))
				r.plan.Due = at(33 * sec)
			}
			want := onTime(33, 40)
			if r.c.kind == FixedRate {
				want = onTime(33, 43)
			}
			assert.Equal(t, want, r.runs(0, 0))
		}
	})
}

func TestResetDuringAnAttemptOverridesTheBackoff(t *testing.T) {
	each(t, grids, func(t *testing.T, grid maker) {
		r := newRig(t, grid, fixedJitter(sec))
		r.begin()
		r.c.Reset(at(time.Minute))
		assert.Equal(t, Plan{Due: at(time.Minute)}, r.c.Retry(r.now, sec))
	})
}

func TestHastenedRunStandsForItsSlot(t *testing.T) {
	each(t, grids, func(t *testing.T, grid maker) {
		r := newRig(t, grid, Rules{})
		assert.Equal(t, at(period), r.c.Hasten(r.plan.Due, at(time.Hour)))
		r.plan.Due = r.c.Hasten(r.plan.Due, at(sec))
		assert.Equal(t, run{period, sec, 0}, r.begin())
	})
}

func TestSetPeriodCountsFromTheLastRunAndReplaysNothing(t *testing.T) {
	type test struct {
		kind       maker
		period     time.Duration
		duringARun bool
		want       []run
	}
	each(t, map[string]test{
		"rate":               {fixedRate, 20 * sec, false, onTime(30, 50)},
		"rate, in a run":     {fixedRate, 20 * sec, true, onTime(30, 50)},
		"rate, passed":       {fixedRate, sec, false, onTime(14, 15)},
		"rate, passed in it": {fixedRate, sec, true, onTime(14, 15)},
		"delay":              {fixedDelay, 20 * sec, false, onTime(34, 54)},
		"delay, in a run":    {fixedDelay, 20 * sec, true, onTime(34, 54)},
	}, func(t *testing.T, test test) {
		r := newRig(t, test.kind, Rules{})
		assert.Equal(t, r.plan.Due, r.c.SetPeriod(time.Hour, r.plan.Due, r.now), "the initial delay keeps its time")
		r.begin()
		if r.pass(4 * sec); !test.duringARun {
			r.settle(true)
		}
		if r.plan.Due = r.c.SetPeriod(test.period, r.plan.Due, r.now); test.duringARun {
			r.settle(true)
		}
		assert.Equal(t, test.want, r.runs(0, 0))
	})
}

func TestFollowingNamesTheSlotAfterTheRunInProgress(t *testing.T) {
	type test struct {
		kind   maker
		meddle func(*rig)
		want   time.Duration // 0 for none
	}
	nothing := func(*rig) {}
	each(t, map[string]test{
		"one-shot":    {once, nothing, 0},
		"fixed delay": {fixedDelay, nothing, 0},
		"fixed rate":  {fixedRate, nothing, 20 * sec},
		"trigger":     {on(opaque(period)), nothing, 20 * sec},
		"last slot":   {on(only(period)), nothing, 0},
		"advanced":    {fixedRate, func(r *rig) { _ = r.c.Advance(r.read(), true, nil) }, 20 * sec},
		"Reset":       {fixedDelay, func(r *rig) { r.c.Reset(at(time.Hour)) }, time.Hour},
		"SetPeriod":   {fixedRate, func(r *rig) { r.c.SetPeriod(sec, 0, r.now) }, 11 * sec},
		"SetTrigger":  {on(opaque(period)), func(r *rig) { r.setTrigger(Every(time.Hour)) }, time.Hour},
	}, func(t *testing.T, test test) {
		r := newRig(t, test.kind, Rules{})
		r.begin()
		test.meddle(r)
		if got := r.c.Following(r.read(), r.ask); test.want == 0 {
			assert.Zero(t, got)
		} else {
			assert.WithinDuration(t, origin.Add(test.want), got, 0)
		}
	})
}

func TestCloneSharesNothingThatChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, on(Every(period)), Rules{})
		r.begin()
		r.setTrigger(Every(time.Hour))
		before, wall, successor, claimed := r.c, *r.c.wall, *r.c.wall.successor, *r.c.wall.claimed

		clone := newRig(t, once, Rules{})
		clone.c, clone.now = r.c.Clone(), r.now
		assert.Equal(t, r.c, clone.c)
		clone.settle(true)
		clone.runs(0, 0)
		clone.c.Release()

		assert.Equal(t, before, r.c)
		assert.Equal(t, wall, *r.c.wall)
		assert.Equal(t, successor, *r.c.wall.successor)
		assert.Equal(t, claimed, *r.c.wall.claimed)
	})
}
