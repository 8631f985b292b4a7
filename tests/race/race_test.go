// Package race sets a scheduler's calls against each other on the real clock.
//
// Goroutines make calls at random moments while tasks fall due, runs return and
// workers time out. Then an arena awaits every task and checks the books. No
// result depends on who wins a race.
package race

import (
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/scheduler/scheduler"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// timeVariable names a duration, such as 1m, for which each test repeats.
const timeVariable = "SCHEDULER_RACE_TIME"

func setProcs(t *testing.T, n int) {
	t.Helper()
	old := runtime.GOMAXPROCS(n)
	t.Cleanup(func() { runtime.GOMAXPROCS(old) })
}

// atEachProcs runs test at each GOMAXPROCS: once, or for its share of the time asked for.
func atEachProcs(t *testing.T, test func(*testing.T)) {
	var total time.Duration
	if value := os.Getenv(timeVariable); value != "" {
		var err error
		total, err = time.ParseDuration(value)
		require.NoError(t, err, timeVariable)
	}
	counts := []int{1, 2, 16, 64}
	for _, procs := range counts {
		t.Run(fmt.Sprint("GOMAXPROCS=", procs), func(t *testing.T) {
			setProcs(t, procs)
			for start := time.Now(); !t.Failed(); {
				if test(t); time.Since(start) >= total/time.Duration(len(counts)) {
					break
				}
			}
		})
	}
}

// watchdog turns a hang into a panic that shows every goroutine, unless the timer is stopped.
func watchdog(what string) *time.Timer {
	return time.AfterFunc(2*time.Minute, func() {
		debug.SetTraceback("all")
		panic("stuck: " + what)
	})
}

func coinFlip() bool { return rand.N(2) == 0 }

// dawdle lets a random time below limit pass, which is too short to sleep.
func dawdle(limit time.Duration) {
	for end := time.Now().Add(rand.N(limit)); time.Now().Before(end); {
		runtime.Gosched()
	}
}

func TestBooksBalanceWhenAnyTwoCallsRace(t *testing.T) {
	all := slices.Concat(moves, endings)
	atEachProcs(t, func(t *testing.T) {
		for i, first := range all {
			for _, second := range all[i:] {
				play(t, setting{retiring: coinFlip()}, 6, first, second)
				play(t, shardedSetting(8), 6, first, second)
			}
		}
	})
}

func TestBooksBalanceWhenCallsRaceAmongThousandsOfTasks(t *testing.T) {
	const turns = 10
	// There is so much of it that some lands while a walk over the tasks has let go of its lock.
	churn := move{"churn", func(a *arena, _ int) {
		for range 40 {
			a.far[rand.N(len(a.far))].reset(10*time.Minute + rand.N(time.Hour))
			a.enterLate()
			runtime.Gosched()
		}
	}}
	atEachProcs(t, func(t *testing.T) {
		crowded := shardedSetting(5000)
		crowded.shards = coinFlip()
		play(t, crowded, turns, append([]move{churn}, moves...)...)
		ending := endings[rand.N(len(endings))].after(rand.N(turns))
		play(t, crowded, turns, append([]move{churn, ending}, moves...)...)
	})
}

// Nothing takes these tasks out of their shards but a worker that comes unasked.
func TestBooksBalanceWhenCallsRaceWithTasksLeavingTheirShards(t *testing.T) {
	slowly := func(m move) move {
		return move{m.name + ", slowly", func(a *arena, actor int) {
			m.make(a, actor)
			time.Sleep(rand.N(shardDelay / 20))
		}}
	}
	timeouts := slowly(move{"timeouts", func(a *arena, _ int) {
		for range 4 {
			e := a.enter(anyKind(), rand.N(shardDelay))
			switch n := rand.N(4); {
			case e == nil:
			case n == 0:
				e.stop((*scheduler.Task).Stop)
			case n == 1:
				e.reset(rand.N(shardDelay))
			}
		}
	}})
	keys := slowly(move{"keys", func(a *arena, actor int) { a.setKey(actor, rand.N(shardDelay)) }})
	atEachProcs(t, func(t *testing.T) {
		for range 3 {
			play(t, shardedSetting(0), 40, timeouts, timeouts, timeouts, keys, slowly(resize), slowly(snapshots))
		}
	})
}
