package pgclaim

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/contrib/pgclaim/internal/pgtest"
)

func TestThreeProcessesRunAThousandSlotsOnceEach(t *testing.T) {
	if serveAsReplica(t, 5*time.Millisecond, longLease) {
		return
	}
	t.Parallel()
	f := startFleet(t, pgtest.URL(t), false, 0, 0, 0)
	f.await("end", 1000)
	f.stop()
	f.assertEachSlotRanOnceAlone()
	assert.Empty(t, f.events("failure"))
}

func TestSkewedClocksRunNoSlotTwice(t *testing.T) {
	if serveAsReplica(t, 20*time.Millisecond, longLease) {
		return
	}
	t.Parallel()
	f := startFleet(t, pgtest.URL(t), false, 700*time.Millisecond, -30*time.Millisecond, -700*time.Millisecond)
	// Each replica leads in turn, and its successor then meets slots that have run.
	for id := range 3 {
		eventually(t, func() bool {
			runs := 0
			for _, e := range f.events("end") {
				if e.replica == id {
					runs++
				}
			}
			return runs >= 20
		})
		f.stop(id)
	}
	f.assertEachSlotRanOnceAlone()
	assert.Empty(t, f.events("failure"))
}

func TestKilledClaimantsSlotIsRunByAnother(t *testing.T) {
	if serveAsReplica(t, 50*time.Millisecond, shortLease) {
		return
	}
	t.Parallel()
	db := newDatabase(t)
	f := startFleet(t, db.url, true, 0, 0, 0)
	victim := f.await("start", 1)[0]
	require.NoError(t, f.replicas[victim.replica].Process.Kill())
	assert.Error(t, f.replicas[victim.replica].Wait())
	f.release()

	ends := f.await("end", 5)
	f.stop()
	assert.Equal(t, victim.slot, ends[0].slot)
	assert.NotEqual(t, victim.replica, ends[0].replica)
	assertRunsAlternate(t, f.events("start", "end")[1:])
}

func TestRunOutlivesADatabaseRestart(t *testing.T) {
	if serveAsReplica(t, 50*time.Millisecond, time.Minute) {
		return
	}
	t.Parallel()
	server := pgtest.NewServer(t)
	f := startFleet(t, server.URL(), true, 0, 0, 0)
	f.await("start", 1)
	require.NoError(t, server.Crash())
	f.await("failure", 5)
	require.NoError(t, server.Start())
	f.release()
	f.await("end", 10)
	f.stop()
	f.assertEachSlotRanOnceAlone()
}

// A fleet is three copies of the test binary that run the calling test as
// replicas. They append events to one file, which puts these in order.
type fleet struct {
	t        *testing.T
	dir      string
	replicas []*exec.Cmd
	stdins   []io.Closer
}

type event struct {
	kind    string
	replica int
	slot    int64
}

// startFleet starts a replica for each clock skew. With hold, runs do not
// return until release.
func startFleet(t *testing.T, url string, hold bool, skews ...time.Duration) *fleet {
	f := &fleet{t: t, dir: t.TempDir()}
	require.NoError(t, os.WriteFile(filepath.Join(f.dir, "events"), nil, 0o600))
	if !hold {
		f.release()
	}
	t.Cleanup(func() { f.stop() })
	for id, skew := range skews {
		cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), fmt.Sprintf("REPLICA=%d %d %q %q", id, skew, f.dir, url))
		cmd.Stdout = t.Output()
		cmd.Stderr = cmd.Stdout
		stdin, err := cmd.StdinPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		f.replicas, f.stdins = append(f.replicas, cmd), append(f.stdins, stdin)
	}
	return f
}

func (f *fleet) release() {
	require.NoError(f.t, os.WriteFile(filepath.Join(f.dir, "released"), nil, 0o600))
}

// stop shuts down the given replicas, or all.
func (f *fleet) stop(ids ...int) {
	f.release()
	for id, stdin := range f.stdins {
		if len(ids) == 0 || slices.Contains(ids, id) {
			stdin.Close()
			defer func() {
				if cmd := f.replicas[id]; cmd.ProcessState == nil {
					assert.NoError(f.t, cmd.Wait())
				}
			}()
		}
	}
}

func (f *fleet) events(kinds ...string) []event {
	text, err := os.ReadFile(filepath.Join(f.dir, "events"))
	require.NoError(f.t, err)
	var events []event
	for line := range strings.Lines(string(text)) {
		var e event
		if _, err := fmt.Sscanln(line, &e.kind, &e.replica, &e.slot); err == nil && slices.Contains(kinds, e.kind) {
			events = append(events, e)
		}
	}
	return events
}

func (f *fleet) await(kind string, n int) []event {
	f.t.Helper()
	// Progress, however slow, renews the patience.
	for seen := 0; seen < n; seen = len(f.events(kind)) {
		eventually(f.t, func() bool { return len(f.events(kind)) >= min(n, seen+100) })
	}
	return f.events(kind)
}

func (f *fleet) assertEachSlotRanOnceAlone() { assertRunsAlternate(f.t, f.events("start", "end")) }

// assertRunsAlternate checks that each run ends before the next starts, and
// that slots only rise.
func assertRunsAlternate(t *testing.T, events []event) {
	var last int64
	for run := range slices.Chunk(events, 2) {
		replica, slot := run[0].replica, run[0].slot
		require.Equal(t, []event{{"start", replica, slot}, {"end", replica, slot}}, run)
		require.Greater(t, slot, last)
		last = slot
	}
}

// serveAsReplica is false in the parent. In a fleet's process it runs the job
// until standard input closes.
func serveAsReplica(t *testing.T, period, lease time.Duration) bool {
	var id int
	var skew time.Duration
	var dir, url string
	if _, err := fmt.Sscanf(os.Getenv("REPLICA"), "%d %d %q %q", &id, &skew, &dir, &url); err != nil {
		return false
	}
	log, err := os.OpenFile(filepath.Join(dir, "events"), os.O_APPEND|os.O_WRONLY, 0)
	require.NoError(t, err)
	defer log.Close()
	emit := func(ctx context.Context, kind string) {
		run, _ := scheduler.RunInfo(ctx)
		fmt.Fprintln(log, kind, id, run.Scheduled.UnixNano())
	}
	released := func() bool {
		_, err := os.Stat(filepath.Join(dir, "released"))
		return err == nil
	}
	quit := make(chan struct{})
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		close(quit)
	}()

	serve := func(t *testing.T, untilQuit func()) {
		pool, err := pgxpool.New(t.Context(), url)
		require.NoError(t, err)
		defer pool.Close()
		s, err := scheduler.New(2, scheduler.WithErrorHandler(func(ctx context.Context, f scheduler.Failure) {
			emit(ctx, "failure")
			fmt.Println("replica", id, f.Err)
		}))
		require.NoError(t, err)
		claims := &Claimer{Pool: pool, Lease: lease}
		job, err := claims.ScheduleOn(s, "job", scheduler.Every(period), func(ctx context.Context) error {
			emit(ctx, "start")
			defer emit(ctx, "end")
			if !released() {
				eventually(t, released)
			}
			return ctx.Err()
		})
		require.NoError(t, err)
		untilQuit()
		require.NoError(t, s.Shutdown(t.Context()))
		<-job.Done()
	}
	if skew == 0 {
		serve(t, func() { <-quit })
		return true
	}

	// A bubble has a clock of its own. Follow the real one with it, at a distance.
	ticks := time.NewTicker(time.Millisecond)
	defer ticks.Stop()
	follow := func() { time.Sleep(time.Until((<-ticks.C).Round(0).Add(skew))) }
	synctest.Test(t, func(t *testing.T) {
		follow()
		serve(t, func() {
			for {
				select {
				case <-quit:
					return
				default:
					follow()
				}
			}
		})
	})
	return true
}
