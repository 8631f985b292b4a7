package statuspage_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"runtime"
	"runtime/debug"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/statuspage"
	"github.com/scheduler/scheduler/tests/testkit"
)

// crowded returns a scheduler with a million pending tasks, and ten thousand
// periodic ones that have each run once.
func crowded(b *testing.B) *scheduler.Scheduler {
	s := testkit.Must(scheduler.New(4))
	b.Cleanup(func() { require.NoError(b, s.Close()) })
	random := rand.New(rand.NewPCG(1, 2))
	later := func() time.Duration { return time.Hour + time.Duration(random.Int64N(int64(time.Hour))) }
	for range 1_000_000 {
		testkit.Must(s.Schedule(later(), testkit.Nop))
	}
	for i := range 10_000 {
		testkit.Must(s.ScheduleAtFixedRate(0, later(), testkit.Nop, scheduler.Name(fmt.Sprint("Probe ", i))))
	}
	<-testkit.Must(s.Submit(testkit.Nop)).Done()
	runtime.GC()
	return s
}

func serve(b *testing.B, handler http.Handler, target, accept string) {
	request, response := httptest.NewRequest(http.MethodGet, target, nil), httptest.NewRecorder()
	request.Header.Set("Accept", accept)
	handler.ServeHTTP(response, request)
	require.Equal(b, http.StatusOK, response.Code)
}

func BenchmarkRequest(b *testing.B) {
	handler := statuspage.Handler(crowded(b))
	for _, c := range []struct{ name, target, accept string }{
		{"page", "/", "text/html"},
		{"filtered", "/?name=probe+99", "text/html"},
		{"json", "/", "application/json"},
	} {
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				serve(b, handler, c.target, c.accept)
			}
		})
	}
}

var garbage []byte

// BenchmarkHoldUp reports how late the runs of a 1 ms heartbeat start while
// requests follow each other without a pause. For comparison, other work keeps a
// core as busy and allocates as much, but does not touch the scheduler. Each is
// also measured with the garbage collector off.
func BenchmarkHoldUp(b *testing.B) {
	s := crowded(b)
	handler := statuspage.Handler(s)
	request := func(b *testing.B) { serve(b, handler, "/", "text/html") }
	otherWork := func(*testing.B) {
		start := time.Now()
		garbage = make([]byte, 2<<20)
		for time.Since(start) < 8*time.Millisecond {
			garbage[0]++
		}
	}
	for _, c := range []struct {
		name      string
		gcPercent int
		load      func(*testing.B)
	}{
		{"requests", 100, request},
		{"other-work", 100, otherWork},
		{"requests-no-gc", -1, request},
		{"other-work-no-gc", -1, otherWork},
	} {
		b.Run(c.name, func(b *testing.B) {
			defer debug.SetGCPercent(debug.SetGCPercent(c.gcPercent))
			var lateness []time.Duration
			heartbeat := testkit.Must(s.ScheduleWithFixedDelay(0, time.Millisecond, func(ctx context.Context) error {
				run, _ := scheduler.RunInfo(ctx)
				lateness = append(lateness, time.Since(run.Due))
				return nil
			}))
			for b.Loop() {
				c.load(b)
			}
			heartbeat.Stop()
			<-heartbeat.Done()

			require.NotEmpty(b, lateness)
			slices.Sort(lateness)
			for unit, percent := range map[string]int{"p50-µs": 50, "p99-µs": 99, "max-µs": 100} {
				b.ReportMetric(float64(lateness[(len(lateness)-1)*percent/100].Microseconds()), unit)
			}
		})
	}
}
