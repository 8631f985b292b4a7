package pgclaim

import (
	"context"
	"errors"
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
	if serveAsReplica(t, 50*time.Millisecond, lease) {
		return
	}
	t.Parallel()
	db := newDatabase(t)
	f := startFleet(t, db.url, true, 0, 0, 0)
	victim := f.await("start", 1)[0]
	f.kill(victim.replica)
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
	f.await("failure", 3)
	require.NoError(t, server.Start())
	f.release()
	f.await("end", 10)
	f.stop()
	f.assertEachSlotRanOnceAlone()
}

func TestThreeProcessesWorkThroughPgBouncer(t *testing.T) {
	if serveAsReplica(t, 10*time.Millisecond, longLease, scheduler.OnMissed(scheduler.CatchUp)) {
		return
	}
	t.Parallel()
	url := pgtest.NewServer(t).Bouncer(t)
	f := startFleet(t, url, false, 0, 0, 0)
	ends := f.await("end", 200)
	operator := databaseAt(t, url).operator()
	require.NoError(t, operator.Pause(t.Context(), "job"))
	for range 4 { // on each of PgBouncer's connections, twice
		status, err := operator.Status(t.Context(), "job")
		require.NoError(t, err)
		assert.True(t, status.Paused)
	}
	f.stop()
	f.assertEachSlotRanOnceAlone()
	assert.Empty(t, f.events("failure"))
	assert.Equal(t, 199*10*time.Millisecond, time.Duration(ends[199].slot-ends[0].slot), "no slot was left out")
}

func TestSlotThatCrashesItsClaimantsIsGivenUp(t *testing.T) {
	if serveAsReplica(t, 50*time.Millisecond, lease) {
		return
	}
	t.Parallel()
	db := newDatabase(t)
	f := startFleet(t, db.url, true, 0, 0, 0, 0)
	var victim event
	for crash := range defaultMaxCrashes {
		starts := f.await("start", crash+1)
		victim = starts[crash]
		assert.Equal(t, starts[0].slot, victim.slot)
		f.kill(victim.replica)
		if crash == defaultMaxCrashes-1 {
			// The trigger keeps what the survivor records before its next slot replaces it.
			db.exec(`CREATE TABLE failures (slot_ns bigint, error text);
				CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
					INSERT INTO failures VALUES (NEW.slot_ns, NEW.error);
					RETURN NULL;
				END $$;
				CREATE TRIGGER keep AFTER UPDATE ON scheduler_claims FOR EACH ROW WHEN (NEW.state = 'failed') EXECUTE FUNCTION keep()`)
		}
		db.expire()
	}
	f.release()
	assert.Greater(t, f.await("end", 1)[0].slot, victim.slot, "the schedule goes on")
	f.stop()
	assert.Len(t, f.events("crashed"), 1)
	assert.Contains(t, query[string](db, `SELECT error FROM failures WHERE slot_ns = $1`, victim.slot), "too many claimants died: 3")
}

// A fleet is several copies of the test binary that run the calling test as
// replicas. They append events to one file, which puts these in order.
type fleet struct {
	t        *testing.T
	dir, url string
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
	f := &fleet{t: t, dir: t.TempDir(), url: url}
	require.NoError(t, os.WriteFile(filepath.Join(f.dir, "events"), nil, 0o600))
	if !hold {
		f.release()
	}
	t.Cleanup(func() { f.stop() })
	for _, skew := range skews {
		f.add(skew, os.Args[0], "-test.run=^"+t.Name()+"$")
	}
	return f
}

// add starts one more replica.
func (f *fleet) add(skew time.Duration, program string, args ...string) {
	cmd := exec.Command(program, args...)
	cmd.Env = append(os.Environ(), fmt.Sprintf("REPLICA=%d %d %q %q", len(f.replicas), skew, f.dir, f.url))
	cmd.Stdout = f.t.Output()
	cmd.Stderr = cmd.Stdout
	stdin, err := cmd.StdinPipe()
	require.NoError(f.t, err)
	require.NoError(f.t, cmd.Start())
	f.replicas, f.stdins = append(f.replicas, cmd), append(f.stdins, stdin)
}

func (f *fleet) kill(id int) {
	require.NoError(f.t, f.replicas[id].Process.Kill())
	assert.Error(f.t, f.replicas[id].Wait())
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
func serveAsReplica(t *testing.T, period, lease time.Duration, opts ...scheduler.TaskOption) bool {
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
			if errors.Is(f.Err, ErrCrashed) {
				emit(ctx, "crashed")
			}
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
		}, opts...)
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
