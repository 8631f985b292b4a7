package scheduler

import (
	"context"
	"flag"
	"math"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// checkSeeded is rapid.Check with a fixed seed, and this many cases of about
// this many steps. Each gives way to rapid's own flag or variable, such as
// -rapid.checks or RAPID_SEED.
func checkSeeded(t *testing.T, checks, steps int, property func(*rapid.T)) {
	t.Helper()
	settings := map[string]int{"rapid.seed": 1, "rapid.checks": checks, "rapid.steps": steps, "rapid.nofailfile": 1}
	flag.Visit(func(f *flag.Flag) { delete(settings, f.Name) })
	for name, n := range settings {
		if _, set := os.LookupEnv(strings.ToUpper(strings.ReplaceAll(name, ".", "_"))); !set {
			value := flag.Lookup(name).Value
			before := value.String()
			t.Cleanup(func() { require.NoError(t, value.Set(before)) })
			require.NoError(t, value.Set(strconv.Itoa(n)))
		}
	}
	rapid.Check(t, property)
}

// boundaryDelays are the distances at which the queue changes its ways.
var boundaryDelays = func() []time.Duration {
	delays := []time.Duration{
		gapPerTask, maxGap, imminent, near, laneLife, 2 * laneLife, coarseLead, 2 * coarseLead, watchInterval,
	}
	for level := range wheelLevels {
		for _, widths := range []time.Duration{1, 2, wheelSlots - 1, wheelSlots} {
			if width := time.Duration(1) << shiftOf(level); width <= forever/widths {
				delays = append(delays, widths*width)
			}
		}
	}
	return delays
}()

// modelHorizon is as far as a test lets time pass. A bubble's clock overflows in 2262.
const modelHorizon = time.Duration(1) << 62

// A modelFeature is a part of the API that a program uses or leaves alone. With
// fewer parts in play they meet more often, and a failure shrinks further.
type modelFeature int

const (
	usesAlways modelFeature = iota
	usesPeriods
	usesWallClock
	usesKeys
	usesInvoke
	usesFailures
	usesRetries
	usesContexts
	usesJitter
	usesPause
	usesPolicies
	usesShutdown
	usesHooks
	usesDefaults
	usesLanes
	usesLimits
	usesStats
	modelFeatures
)

// A modelSetup is what stays the same throughout a program.
type modelSetup struct {
	uses     [modelFeatures]bool
	unit     time.Duration // many delays are small multiples of it, so that they tie
	tame     bool          // and nearly all of them are
	favorite int           // an option that most tasks get
	hooks    int
	defaults modelChoice
	groups   []*modelGroupTwin
	keyed    []*modelKeyed
}

type modelGroupTwin struct {
	modelGroup
	ctx    context.Context
	cancel context.CancelCauseFunc
}

// A modelChoice is a list of task options, and what they come to.
type modelChoice struct {
	modelOptions
	hasOnMissed bool
	invalid     bool
	list        []TaskOption
}

type (
	modelValueKey struct{}
	modelHookKey  struct{}
)

func (r *modelRig) chance(percent int) bool { return r.dice.IntN(100) < percent }

func oneOfThese[T any](r *modelRig, choices ...T) T { return choices[r.dice.IntN(len(choices))] }

// drawDelay favors ties, and both sides of every boundary.
func (r *modelRig) drawDelay() time.Duration {
	nudge := oneOfThese[time.Duration](r, -1, 0, 0, 1)
	switch n := r.dice.IntN(100); {
	case n < 10:
		return 0
	case n < 55, r.tame && r.chance(90):
		return r.unit * time.Duration(1+r.dice.IntN(6))
	case n < 70 && len(r.m.tasks) > 0:
		return min(oneOfThese(r, r.m.tasks...).due-r.m.now, forever-1) + nudge
	case n < 80:
		return oneOfThese(r, boundaryDelays...) + nudge
	case n < 88: // the edge of a bucket
		width := time.Duration(1) << shiftOf(r.dice.IntN(wheelLevels/2))
		return width*oneOfThese[time.Duration](r, 1, 2, 3, wheelSlots-1, wheelSlots, wheelSlots+1) - r.m.now%width + nudge
	case n < 95:
		return time.Duration(r.dice.Int64() >> r.dice.IntN(63))
	}
	return oneOfThese(r, forever, forever, forever-1, forever-r.m.now-1, -time.Second, math.MinInt64)
}

func (r *modelRig) drawPeriod() time.Duration {
	if d := r.drawDelay(); d > 0 {
		return d
	}
	return r.unit
}

func (r *modelRig) drawScript() modelScript {
	script := modelScript{heeds: r.chance(50)}
	if r.chance(60) {
		script.takes = r.drawDelay()
	}
	if r.chance(40) {
		script.reports = r.drawDelay()
	}
	if r.uses[usesFailures] {
		script.fails = oneOfThese(r, 0, 30, 60, 100)
	}
	return script
}

func (r *modelRig) drawOutcome(w *modelTwin) modelOutcome {
	switch {
	case w.heeds && r.m.contextCause(w.modelTask) != 0 && r.chance(70):
		return oneOfThese(r, modelEchoes...)
	case !r.chance(w.fails):
		return modelSuccess
	case r.chance(75):
		return modelError
	}
	return oneOfThese(r, modelOddOutcomes...)
}

func (r *modelRig) drawPolicy() Policy { return Policy{r.chance(50), r.chance(40), r.chance(60)} }

// drawOptions adds to the defaults a few options for a task of kind k.
func (r *modelRig) drawOptions(k kind) modelChoice {
	c := modelChoice{modelOptions: r.defaults.modelOptions, hasOnMissed: r.defaults.hasOnMissed}
	if r.chance(60) {
		r.drawOption(&c, k, r.favorite)
	}
	for range oneOfThese(r, 0, 0, 0, 1, 2, 5) {
		r.drawOption(&c, k, r.dice.IntN(modelOptionKinds))
	}
	if k == triggered && !c.hasOnMissed {
		c.onMissed = Coalesce
	}
	return c
}

const modelOptionKinds = 14

// drawOption adds option number n or, if the program or the task has no use for that, perhaps another.
func (r *modelRig) drawOption(c *modelChoice, k kind, n int) {
	add := func(option TaskOption) { c.list = append(c.list, option) }
	// fits lets through, now and then, an option that does not.
	fits := func(least kind) bool {
		wrong := k < least && r.chance(3)
		c.invalid = c.invalid || wrong
		return k >= least || wrong
	}
	switch {
	case n == 0:
		c.name = oneOfThese(r, "a", "b", "")
		add(Name(c.name))
	case n == 1 && r.uses[usesContexts]:
		g := oneOfThese(r, r.groups...)
		c.value = r.dice.IntN(100)
		add(Values(context.WithValue(g.ctx, modelValueKey{}, c.value)))
	case n == 2 && r.uses[usesContexts]:
		g := oneOfThese(r, r.groups...)
		c.group = &g.modelGroup
		add(CancelWith(g.ctx))
	case n == 3 && r.uses[usesContexts]:
		c.timeout = max(r.drawDelay(), 0)
		add(Timeout(c.timeout))
	case n <= 5 && r.uses[usesJitter]:
		c.jitter = oneOfThese(r, 0, 3, r.unit, 4*r.unit)
		add(Jitter(c.jitter))
	case n == 6 && fits(fixedDelay):
		c.maxRuns = r.dice.IntN(4)
		add(MaxRuns(c.maxRuns))
	case n == 7 && fits(fixedDelay):
		c.continueOnError = true
		add(ContinueOnError())
	case (n == 8 || n == 9) && fits(fixedRate):
		c.onMissed, c.hasOnMissed = oneOfThese(r, CatchUp, Coalesce, Skip), true
		add(OnMissed(c.onMissed))
	case (n == 10 || n == 11) && r.uses[usesRetries]:
		c.backoff = modelBackoff{oneOfThese(r, 0, 1, 2, 3, 3, 9), r.drawDelay(), r.chance(10)}
		add(Retry(c.backoff.real()))
	case n == 12 && r.uses[usesShutdown]:
		c.onShutdown = drop
		add(DropOnShutdown())
	case n == 13 && r.uses[usesShutdown]:
		c.onShutdown = flush
		add(FlushOnShutdown())
	case r.chance(2):
		c.invalid = true
		add(oneOfThese(r, nil, Timeout(-1), Jitter(-1), MaxRuns(-1), OnMissed(Skip+1), Retry(ExponentialBackoff(0, 1, 1))))
	}
}

// drawValidOptions is for calls that a program cannot do without.
func (r *modelRig) drawValidOptions(k kind) modelChoice {
	for {
		if c := r.drawOptions(k); !c.invalid {
			return c
		}
	}
}

func (b modelBackoff) real() Backoff {
	if b.attempts == 0 {
		return nil
	}
	return func(attempt int, _ error) (time.Duration, bool) {
		if attempt >= b.attempts && b.panics {
			panic("out of attempts")
		}
		return b.delay, attempt < b.attempts
	}
}

// A finiteTrigger has the slots of another until last. Then it ends,
// panics or fails to advance.
type finiteTrigger struct {
	Trigger
	last  time.Time
	fault errTraits
}

func (f finiteTrigger) Next(after time.Time) time.Time {
	next := f.Trigger.Next(after)
	switch {
	case !next.After(f.last):
		return next
	case f.fault&traitPanic != 0:
		panic(errBoom)
	case f.fault != 0:
		return after
	}
	return time.Time{}
}
