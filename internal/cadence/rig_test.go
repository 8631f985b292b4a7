package cadence

import (
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler/internal/clock"
)

const (
	sec    = time.Second
	period = 10 * sec
)

// origin is the wall-clock time at which a bubble, and so every rig, starts.
var origin = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

// A triggerFunc is a trigger that a cadence has to ask.
type triggerFunc func(after time.Time) time.Time

func (f triggerFunc) Next(after time.Time) time.Time { return f(after) }

// opaque has the slots of Every(d).
func opaque(d time.Duration) Trigger { return triggerFunc(Every(d).Next) }

// A rig plays the scheduler's part for one cadence. Its time passes only when it is told to.
type rig struct {
	t     *testing.T
	c     Cadence
	clock clock.Clock
	now   instant
	plan  Plan // the latest

	dropped int // all slots that were reported as dropped
	asks    int
}

// A run is an attempt as its function would see it. Times count from origin.
type run struct {
	slot, start time.Duration // start is by the wall clock
	missed      int
}

// A maker returns a cadence whose first slot is one period after origin.
type maker func(*rig) Cadence

func fixedRate(r *rig) Cadence { return New(FixedRate, r.now.Add(period), period) }

func fixedDelay(r *rig) Cadence { return New(FixedDelay, r.now.Add(period), period) }

func once(r *rig) Cadence { return New(Once, r.now.Add(period), 0) }

func onceAt(r *rig) Cadence { return At(origin.Add(period), r.read()) }

func on(trigger Trigger) maker {
	return func(r *rig) Cadence {
		c, err := On(trigger, r.read(), r.ask)
		require.NoError(r.t, err)
		return c
	}
}

// grids all have the same slots.
var grids = map[string]maker{"fixed rate": fixedRate, "Every": on(Every(period)), "trigger": on(opaque(period))}

var policies = map[string]Policy{"CatchUp": CatchUp, "Coalesce": Coalesce, "Skip": Skip}

func under(p Policy) Rules { return Rules{OnMissed: p, HasOnMissed: true} }

// newRig must be called in a bubble, whose clock stands still at origin.
func newRig(t *testing.T, m maker, rules Rules) *rig {
	r := &rig{t: t}
	r.clock.Start()
	r.now = r.clock.Now()
	r.c = m(r)
	r.c.Obey(&rules)
	r.plan.Due = r.c.Start(r.now)
	return r
}

// each runs test for every case, in a bubble.
func each[T any](t *testing.T, cases map[string]T, test func(*testing.T, T)) {
	t.Helper()
	for name, c := range cases {
		t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, c) }) })
	}
}

// eachSeed runs test for every policy with many seeds.
func eachSeed(t *testing.T, test func(Policy, *rand.Rand)) {
	t.Helper()
	for name, policy := range policies {
		for seed := range uint64(40) {
			func() {
				defer func() {
					if t.Failed() {
						t.Logf("under %s, with seed %d", name, seed)
					}
				}()
				test(policy, rand.New(rand.NewPCG(seed, 1)))
			}()
		}
	}
}

// upTo returns a random time below limit. Half are whole seconds, which often meet a slot exactly.
func upTo(rng *rand.Rand, limit time.Duration) time.Duration {
	d := time.Duration(rng.Int64N(int64(limit)))
	if rng.IntN(2) == 0 {
		return d.Truncate(sec)
	}
	return d
}

func (r *rig) read() clock.Reading { return clock.Reading{Now: r.now, Anchor: r.clock.Read().Anchor} }

func (r *rig) ask(trigger Trigger, after time.Time) (time.Time, error) {
	r.asks++
	return trigger.Next(after), nil
}

// at returns the instant that is d after the rig's start.
func at(d time.Duration) instant { return instant(1).Add(d) }

func (r *rig) elapsed() time.Duration { return time.Duration(r.now - at(0)) }

func (r *rig) pass(d time.Duration) { r.now = r.now.Add(d) }

// begin waits until the next attempt is made, and returns it.
func (r *rig) begin() run {
	r.t.Helper()
	for range 100 {
		require.False(r.t, r.plan.Over)
		r.now = max(r.now, r.plan.Due)
		v, dropped, err := r.c.Begin(r.plan.Due, r.read(), false, r.ask)
		require.NoError(r.t, err)
		r.dropped += dropped
		switch v {
		case Early:
			r.plan = r.c.Postpone(r.read())
		case Pass:
			r.settle(false)
		default:
			require.Equal(r.t, Call, v)
			a := r.c.Attempt(r.plan.Due)
			slot := time.Duration(r.plan.Due - a.Lead - at(0))
			if a.Exact != nil {
				slot = a.Exact.Sub(origin)
			}
			return run{slot, r.read().Wall().Sub(origin), a.Missed}
		}
	}
	require.FailNow(r.t, "no attempt is ever made")
	return run{}
}

func (r *rig) settle(ran bool) {
	r.t.Helper()
	require.NoError(r.t, r.c.Advance(r.read(), ran, r.ask))
	r.plan = r.c.Settle(r.now)
	r.dropped += r.plan.Dropped
}

// runs makes one run of each length.
func (r *rig) runs(lengths ...time.Duration) (runs []run) {
	r.t.Helper()
	for _, length := range lengths {
		runs = append(runs, r.begin())
		r.pass(length)
		r.settle(true)
	}
	return runs
}

// pause holds the waiting attempt back for d.
func (r *rig) pause(d time.Duration) {
	r.pass(d)
	due, dropped := r.c.Resume(r.plan.Due, r.read(), r.ask)
	r.plan.Due, r.dropped = due, r.dropped+dropped
}

func (r *rig) retime() { r.plan.Due = r.c.Retime(r.plan.Due, r.read()) }

func (r *rig) setTrigger(trigger Trigger) {
	r.plan.Due = r.c.SetTrigger(on(trigger)(r), r.plan.Due, r.now)
}

// onTime returns runs that start on these slots, which are in seconds.
func onTime(slots ...time.Duration) (runs []run) {
	for _, slot := range slots {
		runs = append(runs, run{slot * sec, slot * sec, 0})
	}
	return runs
}
