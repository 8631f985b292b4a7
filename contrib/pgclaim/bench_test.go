package pgclaim

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/contrib/pgclaim/internal/pgtest"
)

// A workload is a number of jobs that share one slot, on three processes of four workers.
type workload struct {
	URL   string
	Names int
	Slow  bool // the runs do not return
	Slot  time.Time
}

// A workloadResult is what one process saw.
type workloadResult struct {
	Runs        int
	Latest      time.Duration // the last start, counted from the slot
	Goroutines  int           // the most, in samples 10 ms apart
	IdleQueries float64       // round trips a second, before the slot
	Connections int           // opened from the slot on
}

// BenchmarkOneSlot reports the worst of three processes, on a server that
// flushes each commit to disk.
func BenchmarkOneSlot(b *testing.B) {
	for name, w := range map[string]workload{"10000 empty jobs": {Names: 10_000}, "12 slow jobs": {Names: 12, Slow: true}} {
		b.Run(name, func(b *testing.B) {
			var worst workloadResult
			for b.Loop() {
				server := pgtest.NewServer(b)
				server.Flush(b)
				w.URL, w.Slot = server.URL(), time.Now().Add(7*time.Second)
				var runs int
				for _, r := range runWorkload(b, w) {
					runs += r.Runs
					worst = workloadResult{
						Latest: max(worst.Latest, r.Latest), Goroutines: max(worst.Goroutines, r.Goroutines),
						IdleQueries: max(worst.IdleQueries, r.IdleQueries), Connections: max(worst.Connections, r.Connections),
					}
				}
				require.Equal(b, w.Names, runs)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(worst.Latest.Seconds(), "s-to-last-start")
			b.ReportMetric(float64(worst.Goroutines), "goroutines")
			b.ReportMetric(worst.IdleQueries, "idle-queries/s")
			b.ReportMetric(float64(worst.Connections), "new-connections")
		})
	}
}

func runWorkload(b *testing.B, w workload) []workloadResult {
	text, err := json.Marshal(w)
	require.NoError(b, err)
	results, errs := make([]workloadResult, 3), make([]error, 3)
	var processes sync.WaitGroup
	for i := range results {
		processes.Go(func() {
			cmd := exec.Command(os.Args[0])
			cmd.Env, cmd.Stderr = append(os.Environ(), "WORKLOAD="+string(text)), os.Stderr
			var out []byte
			if out, errs[i] = cmd.Output(); errs[i] == nil {
				errs[i] = json.Unmarshal(out, &results[i])
			}
		})
	}
	processes.Wait()
	require.Equal(b, make([]error, 3), errs)
	return results
}

// serveWorkload is one of the benchmark's processes.
func serveWorkload(text string) error {
	var w workload
	if err := json.Unmarshal([]byte(text), &w); err != nil {
		return err
	}
	config, err := pgxpool.ParseConfig(w.URL)
	if err != nil {
		return err
	}
	var r replica
	r.wire(config)
	pool, err := pgxpool.NewWithConfig(context.Background(), config)
	if err != nil {
		return err
	}
	defer pool.Close()
	s, err := scheduler.New(4)
	if err != nil {
		return err
	}
	defer s.Close()

	var runs, latest atomic.Int64
	claims, trigger := &Claimer{Pool: pool}, shifted(day, time.Duration(w.Slot.UnixNano())%day)
	for n := range w.Names {
		if _, err := claims.ScheduleOn(s, fmt.Sprint("job-", n), trigger, func(ctx context.Context) error {
			runs.Add(1)
			latest.Store(int64(time.Since(w.Slot)))
			if w.Slow {
				<-ctx.Done()
			}
			return nil
		}); err != nil {
			return err
		}
	}

	var result workloadResult
	watchUntil := func(offset time.Duration) {
		for time.Since(w.Slot) < offset {
			result.Goroutines = max(result.Goroutines, runtime.NumGoroutine())
			time.Sleep(10 * time.Millisecond)
		}
	}
	const idle = 3 * time.Second
	watchUntil(-idle - 100*time.Millisecond)
	trips := r.trips.Load()
	watchUntil(-100 * time.Millisecond)
	result.IdleQueries = float64(r.trips.Load()-trips) / idle.Seconds()
	dials := r.dials.Load()
	watchUntil(3 * time.Second)
	result.Runs, result.Latest, result.Connections = int(runs.Load()), time.Duration(latest.Load()), int(r.dials.Load()-dials)
	return json.NewEncoder(os.Stdout).Encode(result)
}
