package scheduler

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// These tests run on the real clock. Goroutines make calls at random moments
// while tasks fall due, runs return and workers time out; then an arena awaits
// every task and checks the books. No result depends on who wins a race.

// raceTimeVariable names a duration, such as 1m, for which each test repeats.
const raceTimeVariable = "SCHEDULER_RACE_TIME"

// A raceMove is a call that the goroutine numbered actor makes again and again.
type raceMove struct {
	name string
	make func(a *arena, actor int)
}

var raceMoves = []raceMove{
	{"Schedule", func(a *arena, _ int) { a.enterLate() }},
	{"Stop", func(a *arena, _ int) { a.pick().stop((*Task).Stop) }},
	{"Cancel", func(a *arena, _ int) { a.pick().stop((*Task).Cancel) }},
	{"Reset", func(a *arena, _ int) { a.pick().reset(rand.N(raceSpan)) }},
	{"Pause", func(a *arena, _ int) {
		if e := a.pick(); e.Pause() {
			dawdle(raceStep)
			e.Resume()
		}
	}},
	{"Keyed", (*arena).setKey},
	{"SetWorkers", func(a *arena, _ int) { a.setWorkers(1 + rand.N(4)) }},
	{"SetPolicy", func(a *arena, _ int) { a.SetPolicy(Policy{coinFlip(), coinFlip(), coinFlip()}) }},
	{"Tasks", func(a *arena, _ int) { a.checkListing() }},
	{"Purge", func(a *arena, _ int) { a.Purge() }},
	{"Stats", func(a *arena, _ int) { a.checkSnapshots() }},
}

// raceEndings are the moves that cannot be undone.
var raceEndings = []raceMove{
	{"CancelWith", func(a *arena, _ int) { a.endGroup(errGroupEnded) }},
	{"Shutdown", func(a *arena, _ int) {
		ctx, cancel := context.WithTimeout(context.Background(), raceStep)
		defer cancel()
		if err := a.Shutdown(ctx); err != nil {
			assert.ErrorIs(a.t, err, context.DeadlineExceeded)
		}
	}},
	{"ShutdownNow", func(a *arena, _ int) {
		for _, task := range a.ShutdownNow() {
			assert.Equal(a.t, Canceled, task.State())
			a.handedBack.add(task)
		}
	}},
	{"Close", func(a *arena, _ int) {
		assert.NoError(a.t, a.Close())
		assert.Zero(a.t, a.active.Load(), "runs after Close")
	}},
}

var allRaceMoves = slices.Concat(raceMoves, raceEndings)

// atEachProcs runs test at each GOMAXPROCS: once, or for its share of the time asked for.
func atEachProcs(t *testing.T, test func(*testing.T)) {
	var total time.Duration
	if value := os.Getenv(raceTimeVariable); value != "" {
		var err error
		total, err = time.ParseDuration(value)
		require.NoError(t, err, raceTimeVariable)
	}
	for _, procs := range []int{1, 2, 16} {
		t.Run(fmt.Sprint("GOMAXPROCS=", procs), func(t *testing.T) {
			setProcs(t, procs)
			start := time.Now()
			for test(t); time.Since(start) < total/3; {
				test(t)
			}
		})
	}
}

func TestBooksBalanceWhenAnyTwoCallsRace(t *testing.T) {
	atEachProcs(t, func(t *testing.T) {
		for i, first := range allRaceMoves {
			for _, second := range allRaceMoves[i:] {
				for _, setting := range []raceSetting{{}, {retiring: true}, {lanes: true, retiring: coinFlip(), far: 8}} {
					playRace(t, setting, 6, first, second)
				}
			}
		}
	})
}

func TestBooksBalanceWhenCallsRaceAmongThousandsOfTasks(t *testing.T) {
	const turns = 10
	// Enough that some of it lands while a sweep has let go of the lock.
	churn := raceMove{"churn", func(a *arena, _ int) {
		for range 40 {
			a.far[rand.N(len(a.far))].reset(10*time.Minute + rand.N(time.Hour))
			a.forceLanes()
			a.enterLate()
			runtime.Gosched()
		}
	}}
	atEachProcs(t, func(t *testing.T) {
		setting := raceSetting{lanes: coinFlip(), retiring: coinFlip(), far: smallWheel + 500}
		playRace(t, setting, turns, append([]raceMove{churn}, raceMoves...)...)
		ending := raceEndings[rand.N(len(raceEndings))].after(rand.N(turns))
		playRace(t, setting, turns, append([]raceMove{churn, ending}, raceMoves...)...)
	})
}

// Nothing takes these tasks out of their lanes but a worker that comes unasked.
func TestBooksBalanceWhenCallsRaceWithLanesDraining(t *testing.T) {
	slowly := func(move func(*arena, int)) raceMove {
		return raceMove{"across the life of lanes", func(a *arena, actor int) {
			move(a, actor)
			time.Sleep(rand.N(laneLife / 40))
		}}
	}
	timeouts := slowly(func(a *arena, _ int) {
		for range 4 {
			if e := a.enter(plainEntrant, 2*laneLife+rand.N(ms)); coinFlip() {
				e.stop((*Task).Stop)
			}
		}
	})
	atEachProcs(t, func(t *testing.T) {
		playRace(t, raceSetting{lanes: true, retiring: coinFlip()}, 70, timeouts, timeouts, timeouts,
			slowly(func(a *arena, _ int) { a.setWorkers(1 + rand.N(4)) }),
			slowly(func(a *arena, _ int) { a.checkSnapshots() }))
	})
}

// after returns m as a move that passes its first n turns. It serves one actor.
func (m raceMove) after(n int) raceMove {
	return raceMove{m.name, func(a *arena, actor int) {
		if n--; n < 0 {
			m.make(a, actor)
		} else {
			time.Sleep(ms)
		}
	}}
}
