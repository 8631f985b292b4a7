package cadence

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func withJitter(rules Rules, limit time.Duration, rng *rand.Rand) Rules {
	rules.Jitter, rules.Dice = limit, new(Dice(func(limit time.Duration) time.Duration { return upTo(rng, limit) }))
	return rules
}

// sometimes returns 0, or one time in n a random time below limit.
func sometimes(rng *rand.Rand, n int, limit time.Duration) time.Duration {
	if rng.IntN(n) > 0 {
		return 0
	}
	return upTo(rng, limit)
}

func TestEverySlotIsRunOrCountedOnceAndNoRunIsEarly(t *testing.T) {
	each(t, grids, func(t *testing.T, grid maker) {
		eachSeed(t, func(policy Policy, rng *rand.Rand) {
			rules := withJitter(under(policy), sometimes(rng, 2, 3*period), rng)
			rules.StartWithin = sometimes(rng, 3, 3*period)
			r := newRig(t, grid, rules)
			var last run
			missed := 0
			wait := func() {
				if rng.IntN(6) == 0 {
					r.pause(upTo(rng, 5*period))
				}
				r.pass(sometimes(rng, 4, 5*period))
			}
			for range 30 {
				wait()
				got := r.begin()
				missed += got.missed
				require.GreaterOrEqual(t, got.start, got.slot)
				require.Equal(t, last.slot+time.Duration(1+got.missed)*period, got.slot)
				require.Equal(t, missed, r.dropped)
				for rng.IntN(5) == 0 {
					r.plan = r.c.Retry(r.now, upTo(rng, 2*period))
					wait()
					again := r.begin()
					require.Equal(t, run{got.slot, again.start, got.missed}, again)
				}
				r.pass(sometimes(rng, 2, 4*period))
				r.settle(true)
				last = got
			}
		})
	})
}

func TestEachPolicyChoosesTheSlotThatItPromises(t *testing.T) {
	each(t, grids, func(t *testing.T, grid maker) {
		eachSeed(t, func(policy Policy, rng *rand.Rand) {
			r := newRig(t, grid, under(policy))
			var last time.Duration
			for range 30 {
				returned := r.elapsed()
				r.pass(sometimes(rng, 4, 5*period))
				free, want := r.elapsed(), last+period
				switch policy {
				case Coalesce:
					want = max(want, free.Truncate(period))
				case Skip:
					want = max(want, (returned + period - 1).Truncate(period))
				}
				got := r.runs(sometimes(rng, 2, 4*period))[0]
				require.Equal(t, run{want, max(want, free), int((want-last)/period) - 1}, got)
				last = want
			}
		})
	})
}

func TestStartWithinDropsExactlyTheSlotsThatAreTooOld(t *testing.T) {
	each(t, grids, func(t *testing.T, grid maker) {
		eachSeed(t, func(policy Policy, rng *rand.Rand) {
			rules := under(policy)
			rules.StartWithin = sec + upTo(rng, 3*period)
			r := newRig(t, grid, rules)
			for range 30 {
				r.pass(sometimes(rng, 3, 8*period))
				got := r.runs(sometimes(rng, 2, 4*period))[0]
				require.LessOrEqual(t, got.start-got.slot, rules.StartWithin)
				if policy == CatchUp && got.missed > 0 {
					require.Greater(t, got.start-(got.slot-period), rules.StartWithin)
				}
			}
		})
	})
}

func TestJitterMissesNoSlotAndDoesNotAccumulate(t *testing.T) {
	each(t, grids, func(t *testing.T, grid maker) {
		eachSeed(t, func(policy Policy, rng *rand.Rand) {
			rules := withJitter(under(policy), sec+upTo(rng, 5*period), rng)
			rules.StartWithin = sometimes(rng, 2, period)
			r := newRig(t, grid, rules)
			for slot := period; slot <= 30*period; slot += period {
				got := r.runs(upTo(rng, period))[0]
				require.Equal(t, run{slot, got.start, 0}, got)
				require.GreaterOrEqual(t, got.start, slot)
				require.Less(t, got.start, slot+rules.Jitter)
			}
		})
	})
}

func TestNoSlotRunsTwiceOrEarlyAcrossClockStepsAndNewTriggers(t *testing.T) {
	triggers := []Trigger{Every(period), Every(2 * period), opaque(period), opaque(period / 2)}
	each(t, map[string]bool{"steps are noticed": true, "steps go unnoticed": false}, func(t *testing.T, noticed bool) {
		eachSeed(t, func(policy Policy, rng *rand.Rand) {
			pick := func() Trigger { return triggers[rng.IntN(len(triggers))] }
			r := newRig(t, on(pick()), withJitter(under(policy), sometimes(rng, 2, 2*period), rng))
			meddle := func(waiting bool) {
				for range rng.IntN(3) {
					switch rng.IntN(4) {
					case 0:
						r.setTrigger(pick())
					case 1:
						r.pass(upTo(rng, 3*period))
					default:
						if r.clock.Step(upTo(rng, 10*period) - 5*period); noticed && waiting {
							r.retime()
						}
					}
				}
			}
			last := -time.Hour
			for range 30 {
				meddle(true)
				got := r.begin()
				require.Greater(t, got.slot, last)
				require.GreaterOrEqual(t, got.start, got.slot)
				require.Zero(t, got.slot%(period/2))
				last = got.slot
				meddle(false)
				r.settle(true)
			}
		})
	})
}

func TestLookingAheadOnACloneChangesNothing(t *testing.T) {
	each(t, grids, func(t *testing.T, grid maker) {
		eachSeed(t, func(policy Policy, rng *rand.Rand) {
			r, twin := newRig(t, grid, under(policy)), newRig(t, grid, under(policy))
			for range 10 {
				require.Equal(t, twin.begin(), r.begin())
				length, change := upTo(rng, 3*period), r.c.kind == Triggered && rng.IntN(3) == 0
				for _, r := range []*rig{r, twin} {
					if r.pass(length); change {
						r.setTrigger(opaque(3 * sec))
					}
				}
				clone := r.c.Clone()
				require.False(t, clone.IsLast(r.read(), r.ask))
				clone.Reset(r.now)
				clone.Release()
				r.settle(true)
				twin.settle(true)
			}
		})
	})
}
