package tests

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/internal/probe"
	. "github.com/scheduler/scheduler/tests/testkit" //nolint:revive // the tests' shared vocabulary
)

// A logBook keeps the lines that a logger writes, as text.
type logBook struct{ lines Record[string] }

func (b *logBook) Write(line []byte) (int, error) {
	b.lines.Add(string(line))
	return len(line), nil
}

func (b *logBook) option() scheduler.Option {
	return scheduler.WithLogger(slog.New(slog.NewTextHandler(b, nil)))
}

// logged runs test in virtual time, on a scheduler that logs to the given lines.
func logged(t *testing.T, workers int, test func(*testing.T, *Fixture, *Record[string])) {
	t.Helper()
	book := new(logBook)
	Bubble(t, workers, func(t *testing.T, f *Fixture) { test(t, f, &book.lines) }, book.option())
}

// hangs ignores its context for an hour.
var hangs = Sleeps(time.Hour)

// awaitWarning checks that nothing is logged until a minute after from, and one
// warning by two minutes after from. It returns that warning.
func awaitWarning(t *testing.T, f *Fixture, lines *Record[string], from time.Duration) string {
	t.Helper()
	before := len(lines.All())
	Advance(from + time.Minute - 1 - f.Elapsed())
	require.Len(t, lines.All(), before, "a warning came early")
	Advance(time.Minute + 1)
	require.Len(t, lines.All(), before+1)
	line := lines.All()[before]
	assert.Contains(t, line, `level=WARN msg="scheduler: `)
	return line
}

// assertGivesAge checks that a line has the time from started until it was logged.
func assertGivesAge(t *testing.T, f *Fixture, line string, started time.Duration) {
	t.Helper()
	at := Must(time.Parse(time.RFC3339, strings.TrimPrefix(strings.Fields(line)[0], "time=")))
	assert.Contains(t, line, (at.Sub(f.Start) - started).String())
}

func TestRunThatOutlastsItsTimeoutByAMinuteIsLoggedOnce(t *testing.T) {
	for _, m := range allMakers {
		for _, timeout := range AtSeconds(10, 600) {
			logged(t, 2, func(t *testing.T, f *Fixture, lines *Record[string]) {
				m.launch(f, oneDay, hangs, scheduler.Name("export"), scheduler.Timeout(timeout))
				line := awaitWarning(t, f, lines, oneDay+timeout)
				assert.Contains(t, line, "export")
				assertGivesAge(t, f, line, oneDay)
				Advance(2 * time.Hour)
				assert.Len(t, lines.All(), 1, m.name)
			})
		}
	}
}

func TestRunThatHoldsBackItsNextSlotForAMinuteIsLoggedOnce(t *testing.T) {
	for _, m := range gridMakers {
		for _, policy := range []scheduler.MissedPolicy{scheduler.CatchUp, scheduler.Coalesce, scheduler.Skip} {
			logged(t, 2, func(t *testing.T, f *Fixture, lines *Record[string]) {
				m.launch(f, 10*time.Minute, atFirst(hangs), scheduler.Name("scrape"), scheduler.OnMissed(policy), scheduler.Timeout(30*time.Minute))
				line := awaitWarning(t, f, lines, 20*time.Minute)
				assert.Contains(t, line, "scrape")
				assertGivesAge(t, f, line, 10*time.Minute)
				Advance(2 * time.Hour)
				assert.Len(t, lines.All(), 1, "one for the run, though it outlasts its timeout too")
			})
		}
	}
}

func TestRunThatHoldsBackARunWhichResetAskedForIsLogged(t *testing.T) {
	for _, m := range periodicMakers {
		logged(t, 2, func(t *testing.T, f *Fixture, lines *Record[string]) {
			task, _ := m.launch(f, oneDay, atFirst(hangs), scheduler.Name("report"))
			Advance(oneDay + 10*time.Minute)
			task.Reset(0)
			assert.Contains(t, awaitWarning(t, f, lines, f.Elapsed()), "report")
		})
	}
}

func TestRunThatHoldsBackItsKeyForAMinuteIsLoggedOnceWithoutTheKey(t *testing.T) {
	logged(t, 2, func(t *testing.T, f *Fixture, lines *Record[string]) {
		k, _ := logKeyed(f, atFirst(hangs), scheduler.Name("reconcile"))
		require.NoError(t, k.Set("secret-token", 0))
		Advance(10 * time.Minute)
		require.NoError(t, k.Set("secret-token", 5*time.Minute))
		line := awaitWarning(t, f, lines, 15*time.Minute)
		assert.Contains(t, line, "reconcile")
		assert.NotContains(t, line, "secret-token")
		assertGivesAge(t, f, line, 0)
		Advance(2 * time.Hour)
		assert.Len(t, lines.All(), 1)
	})
}

func TestEachStalledRunGetsAWarningOfItsOwn(t *testing.T) {
	logged(t, 3, func(t *testing.T, f *Fixture, lines *Record[string]) {
		Must(f.Submit(hangs, scheduler.Name("once"), scheduler.Timeout(time.Second)))
		Must(f.ScheduleWithFixedDelay(0, time.Minute, hangs, scheduler.Name("twice"), scheduler.Timeout(time.Second), scheduler.MaxRuns(2)))
		Advance(oneDay)
		all := strings.Join(lines.All(), "")
		assert.Equal(t, 1, strings.Count(all, "once"))
		assert.Equal(t, 2, strings.Count(all, "twice"))
	})
}

func TestPoolInWhichNoRunReturnsWhileTasksAreDueIsLoggedOnceEachTime(t *testing.T) {
	logged(t, 2, func(t *testing.T, f *Fixture, lines *Record[string]) {
		for round := range 2 {
			start := f.Elapsed()
			Must(f.Submit(hangs, scheduler.Name("import")))
			Must(f.Schedule(5*time.Second, hangs, scheduler.Name("export")))
			ScheduleMany(f, 5, 10*time.Minute, Nop)
			line := awaitWarning(t, f, lines, start+10*time.Minute)
			assert.Contains(t, line, "import")
			assert.Contains(t, line, "export")
			assertGivesAge(t, f, line, start)
			assertGivesAge(t, f, line, start+5*time.Second)
			Advance(2 * time.Hour)
			assert.Len(t, lines.All(), round+1)
		}
	})
}

func TestStalledPoolIsLoggedWhereverItsDueTasksWait(t *testing.T) {
	logged(t, 1, func(t *testing.T, f *Fixture, lines *Record[string]) {
		probe.SetSmallHeap(f.Scheduler, 0)
		probe.OpenShards(f.Scheduler)
		Must(f.Submit(hangs, scheduler.Name("import")))
		Advance(20 * time.Minute) // a quiet spell must not end the watch
		Must(f.Schedule(10*time.Minute, Nop))
		assert.Contains(t, awaitWarning(t, f, lines, 30*time.Minute), "import")
	})
}

func TestStallIsLoggedDuringAShutdown(t *testing.T) {
	logged(t, 1, func(t *testing.T, f *Fixture, lines *Record[string]) {
		Must(f.Schedule(time.Second, hangs, scheduler.Name("save"), scheduler.Timeout(time.Second)))
		startDrain(f)
		assert.Contains(t, awaitWarning(t, f, lines, 2*time.Second), "save")
	})
}

func TestRunThatHoldsNothingBackForAMinuteIsNoStall(t *testing.T) {
	for name, start := range map[string]func(*Fixture){
		"a long one-shot":      func(f *Fixture) { Must(f.Submit(hangs)) },
		"a long fixed delay":   func(f *Fixture) { Must(f.ScheduleWithFixedDelay(0, time.Second, atFirst(hangs), scheduler.MaxRuns(2))) },
		"within its period":    func(f *Fixture) { Must(f.ScheduleAtFixedRate(0, time.Hour-59*time.Second, atFirst(hangs))) },
		"within its timeout":   func(f *Fixture) { Must(f.Submit(hangs, scheduler.Timeout(time.Hour-59*time.Second))) },
		"the last of its runs": func(f *Fixture) { Must(f.ScheduleAtFixedRate(0, time.Second, hangs, scheduler.MaxRuns(1))) },
		"paused meanwhile":     func(f *Fixture) { task := Must(f.ScheduleAtFixedRate(0, time.Second, hangs)); Advance(0); task.Pause() },
		"stopped meanwhile":    func(f *Fixture) { task := Must(f.ScheduleAtFixedRate(0, time.Second, hangs)); Advance(0); task.Stop() },
		"others are not due":   func(f *Fixture) { Must(f.Submit(hangs)); Must(f.Schedule(time.Hour-59*time.Second, Nop)) },
		"others were stopped":  func(f *Fixture) { Must(f.Submit(hangs)); Must(f.Submit(Nop)).Stop() },
		"a backlog that moves": func(f *Fixture) { ScheduleMany(f, 50, 0, Sleeps(59*time.Second)) },
		"a backlog of its own": func(f *Fixture) {
			Must(f.ScheduleAtFixedRate(0, time.Second, Sleeps(45*time.Second), scheduler.MaxRuns(50)))
		},
		"its key is due later": func(f *Fixture) {
			k, _ := logKeyed(f, atFirst(hangs))
			for _, delay := range []time.Duration{0, time.Hour} {
				assert.NoError(t, k.Set("a", delay))
				Advance(0)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			logged(t, 1, func(t *testing.T, f *Fixture, lines *Record[string]) {
				start(f)
				Advance(3 * time.Hour)
				assert.Empty(t, lines.All())
			})
		})
	}
}

func TestWatchForStallsEndsWhenThePoolIsIdle(t *testing.T) {
	logged(t, 1, func(t *testing.T, f *Fixture, _ *Record[string]) {
		Must(f.Submit(hangs, scheduler.Timeout(time.Second)))
		Must(f.Schedule(Year, Nop))
		Advance(2 * time.Hour)
		before := goroutinesStarted()
		Advance(30 * oneDay)
		assert.Less(t, goroutinesStarted()-before, uint64(10))
	})
}

func TestWithLoggerTakesThePlaceOfTheDefaultLogger(t *testing.T) {
	failAndStall := func(s *scheduler.Scheduler) {
		Must(s.Submit(Fail, scheduler.Name("fails")))
		Must(s.Submit(hangs, scheduler.Name("stalls"), scheduler.Timeout(time.Second)))
		Advance(time.Hour)
	}
	lines := defaultLog(t, failAndStall)
	assert.Equal(t, []string{"ERROR", "WARN"}, pluck(lines, func(l loggedFailure) string { return l.Level }))

	book := new(logBook)
	assert.Empty(t, defaultLog(t, failAndStall, book.option()))
	require.Len(t, book.lines.All(), 2)
	assert.Contains(t, book.lines.All()[0], `level=ERROR msg="scheduler: task failed" task=fails`)
	assert.Contains(t, book.lines.All()[1], "stalls")
}

// A publicKey is a key that says how it may be logged.
type publicKey struct{ user, token string }

func (k publicKey) LogValue() slog.Value { return slog.StringValue(k.user) }

// A printableKey is a secret that fmt can print.
type printableKey string

func (k printableKey) String() string { return string(k) }

func TestKeyIsLoggedOnlyAsItsLogValue(t *testing.T) {
	for key, shown := range map[any]bool{"secret": false, printableKey("secret"): false, publicKey{"ada", "secret"}: true} {
		for _, fn := range []scheduler.Func{Fail, panicsWith("ouch")} {
			book := new(logBook)
			defaultLog(t, func(s *scheduler.Scheduler) {
				k := Must(scheduler.NewKeyed(s, func(ctx context.Context, _ any) error { return fn(ctx) }))
				require.NoError(t, k.Set(key, time.Second))
				task := s.Tasks()[0]
				assert.NotContains(t, fmt.Sprint(task.Wait(context.Background()), task.Info()), "secret")
				s.ShutdownNow()
				assert.NotContains(t, k.Set(key, 0).Error(), "secret")
			}, book.option())
			require.Len(t, book.lines.All(), 1)
			assert.NotContains(t, book.lines.All()[0], "secret")
			assert.Equal(t, shown, strings.Contains(book.lines.All()[0], "key=ada"))
		}
	}
}

func TestKeyThatIsRefusedIsNotPrinted(t *testing.T) {
	type key struct {
		token  string
		weight float64
	}
	k := Must(scheduler.NewKeyed(NewFixture(t, 1).Scheduler, func(context.Context, key) error { return nil }))
	err := k.Set(key{"secret", math.NaN()}, 0)
	require.ErrorIs(t, err, scheduler.ErrInvalid)
	assert.NotContains(t, err.Error(), "secret")
}

func TestStallThatEndsSoonAfterItsMinuteIsStillLogged(t *testing.T) {
	const takes = 100 * time.Second
	for name, start := range map[string]func(*Fixture){
		"timeout":   func(f *Fixture) { Must(f.Submit(Sleeps(takes), scheduler.Timeout(10*time.Second))) },
		"next slot": func(f *Fixture) { Must(f.ScheduleAtFixedRate(0, 10*time.Second, atFirst(Sleeps(takes)))) },
		"pool":      func(f *Fixture) { Must(f.Submit(Sleeps(takes))); Must(f.Schedule(10*time.Second, Nop)) },
	} {
		t.Run(name, func(t *testing.T) {
			logged(t, 1, func(t *testing.T, f *Fixture, lines *Record[string]) {
				start(f)
				Advance(5 * time.Minute)
				assert.Len(t, lines.All(), 1)
			})
		})
	}
}

func TestLoggedStackOfAPanicShowsNoKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		s := Must(scheduler.New(1, scheduler.WithLogger(slog.New(slog.NewTextHandler(&log, nil)))))
		byToken := Must(scheduler.NewKeyed(s, func(context.Context, [16]byte) error { panic("boom") }))
		require.NoError(t, byToken.Set([16]byte{0xa1, 0xb2, 0xc3, 0xd4, 0xe5, 0xf6}, 0))
		require.NoError(t, s.Shutdown(t.Context()))

		assert.Contains(t, log.String(), t.Name(), "the stack is logged")
		assert.NotContains(t, log.String(), "0xa1, 0xb2, 0xc3, 0xd4")
	})
}
