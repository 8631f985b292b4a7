// Package model runs random programs over the whole API, in virtual time,
// against a plain single-threaded model of what a scheduler promises.
//
// The model_* files are the model, which never touches a scheduler. The rig_*
// files drive the two side by side and compare them. The steps_* files hold the
// calls that a program makes, and the draw_* files its random choices.
package model

import (
	"context"
	"flag"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"pgregory.net/rapid"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A long run is quickest with one process for each core, each with its own seed:
//
//	go test ./tests/model -run RandomPrograms -cpu 1 -timeout 1h -rapid.checks 500000 -rapid.seed 2
func TestRandomProgramsAgreeWithTheModel(t *testing.T) {
	checkSeeded(t, 2000, 50, func(t *rapid.T) {
		// rapid draws a seed for each step, and the step draws the rest from that.
		// Its choices are thus even, and can depend on the state that it meets,
		// while a failure still shrinks to a few steps and features.
		var uses [features]bool
		for f := range uses {
			uses[f] = feature(f) == usesAlways || rapid.Bool().Draw(t, "feature")
		}
		seeds := rapid.Uint64()
		salt := seeds.Draw(t, "salt") ^ seeds.Draw(t, "salt")<<32
		var program [][2]uint64
		t.Repeat(map[string]func(*rapid.T){"step": func(t *rapid.T) {
			program = append(program, [2]uint64{seeds.Draw(t, "seed"), seeds.Draw(t, "seed")})
		}})
		rapid.SyncTest(t, func(t *rapid.T) {
			r := newRig(t, uses, salt)
			defer r.dismantle()
			r.play(program)
		})
	})
}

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

// A feature is a part of the API that a program uses or leaves alone. With
// fewer parts in play they meet more often, and a failure shrinks further.
type feature int

const (
	usesAlways feature = iota
	usesPeriods
	usesWallClock
	usesKeys
	usesInvoke
	usesFailures
	usesRetries
	usesContexts
	usesJitter
	usesStartWithin
	usesChanges
	usesPause
	usesPolicies
	usesShutdown
	usesHooks
	usesDefaults
	usesShards
	usesLimits
	usesStats
	features
)

var steps = []struct {
	needs  feature
	weight int
	take   func(*rig)
}{
	{usesAlways, 14, (*rig).stepOneShot},
	{usesPeriods, 10, (*rig).stepPeriodic},
	{usesWallClock, 2, (*rig).stepScheduleAt},
	{usesWallClock, 6, (*rig).stepScheduleOn},
	{usesKeys, 18, (*rig).stepSetKey},
	{usesKeys, 6, (*rig).stepControlKey},
	{usesInvoke, 3, (*rig).stepInvoke},
	{usesInvoke, 1, (*rig).stepEndGroup},
	{usesAlways, 1, (*rig).stepCrowd},
	{usesAlways, 24, (*rig).stepPass},
	{usesAlways, 8, (*rig).stepRelease},
	{usesAlways, 6, (*rig).stepStop},
	{usesAlways, 9, (*rig).stepReset},
	{usesChanges, 8, (*rig).stepChangeCadence},
	{usesPause, 12, (*rig).stepPauseOrResume},
	{usesAlways, 3, (*rig).stepWait},
	{usesContexts, 1, (*rig).stepEndGroup},
	{usesLimits, 3, (*rig).stepSetWorkers},
	{usesPolicies, 3, (*rig).stepSetPolicy},
	{usesPolicies, 1, (*rig).stepPurge},
	{usesShutdown, 3, (*rig).stepShutdown},
	{usesShards, 2, (*rig).stepOpenShards},
	{usesAlways, 2, (*rig).stepLists},
	{usesStats, 15, (*rig).stepStats},
}

// play takes one step for each seed, and then ends the program.
func (r *rig) play(program [][2]uint64) {
	deck := make([]func(*rig), 0, 160)
	for _, step := range steps {
		for i := 0; r.uses[step.needs] && i < step.weight; i++ {
			deck = append(deck, step.take)
		}
	}
	for _, seed := range program {
		r.reseed(seed)
		r.take(oneOf(r, deck...))
		if r.m.terminated() && r.chance(30) {
			break
		}
	}
	r.reseed([2]uint64{1, 1})
	r.finale()
}

// take takes a step, compares, and perhaps lets the runs that are over by now return.
func (r *rig) take(step func(*rig)) {
	step(r)
	r.compare()
	r.pass(0, oneOf(r, 0, 4, 4))
}

// finale ends the program with shutdowns of any kind, and compares all once more.
func (r *rig) finale() {
	if r.chance(75) {
		r.take(oneOf(r, (*rig).stepDrain, (*rig).stepDrain, (*rig).stepDrainWithin))
		for range 4 {
			r.stepPass()
			if r.chance(40) {
				r.take(oneOf(r, (*rig).stepReset, (*rig).stepSetPolicy, (*rig).stepRelease, (*rig).stepPauseOrResume,
					(*rig).stepChangeCadence, (*rig).stepSetKey))
			}
		}
	}
	r.compareStats(nil)
	r.stepHalt()
	r.compare()
	for len(r.m.tasks) > 0 {
		w := r.live[slices.IndexFunc(r.live, (*twin).takesOrders)]
		r.release(w, r.drawOutcome(w))
	}
	r.compareStats(nil)
	agree(r, nil, "the number of calls that still block", len(r.waits), 0)
	for _, w := range r.twins {
		if w.handle != nil {
			r.inspect(w)
		}
		if w.future != nil {
			value, err := w.future.Get(context.Background())
			r.compareResult(w, value, err)
		}
	}
	for _, k := range r.keyed {
		r.compareKeys(k)
	}
}
