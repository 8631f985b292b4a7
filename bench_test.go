package scheduler_test

import (
	"context"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
)

// These benchmarks set the main figures beside time.AfterFunc, for benchstat.
// The command in bench/ measures more, and each side in a process of its own.

const million = 1_000_000

type timer interface {
	Stop() bool
	Reset(time.Duration) bool
}

// A starter binds fn, and returns the call that schedules it.
type starter func(fn func()) func(time.Duration) timer

func sideBySide(b *testing.B, run func(*testing.B, starter)) {
	b.Run("impl=AfterFunc", func(b *testing.B) {
		run(b, func(fn func()) func(time.Duration) timer {
			return func(d time.Duration) timer { return time.AfterFunc(d, fn) }
		})
	})
	b.Run("impl=scheduler", func(b *testing.B) {
		run(b, func(fn func()) func(time.Duration) timer {
			s, err := scheduler.New(runtime.GOMAXPROCS(0))
			require.NoError(b, err)
			b.Cleanup(func() { require.NoError(b, s.Close()) })
			task := scheduler.Func(func(context.Context) error { fn(); return nil })
			return func(d time.Duration) timer {
				t, err := s.Schedule(d, task)
				if err != nil {
					b.Error(err)
				}
				return t
			}
		})
	})
}

func farOff() time.Duration { return time.Hour + rand.N(time.Hour) }

func fill(timers []timer, start func(time.Duration) timer) {
	for i := range timers {
		timers[i] = start(farOff())
	}
}

func stopEach(timers []timer) {
	for _, t := range timers {
		t.Stop()
	}
}

// pendingMillion returns a million far-off timers in random order.
func pendingMillion(b *testing.B, start func(time.Duration) timer) []timer {
	timers := make([]timer, million)
	fill(timers, start)
	rand.Shuffle(million, func(i, j int) { timers[i], timers[j] = timers[j], timers[i] })
	b.Cleanup(func() { stopEach(timers) })
	runtime.GC()
	return timers
}

func liveBytes() float64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc)
}

func reportPerTask(b *testing.B, total time.Duration) {
	b.ReportMetric(float64(total)/float64(b.N)/million, "ns/op")
}

func BenchmarkSchedule(b *testing.B) {
	sideBySide(b, func(b *testing.B, with starter) {
		start, timers := with(func() {}), make([]timer, million)
		var total time.Duration
		var bytes float64
		for b.Loop() {
			before, began := liveBytes(), time.Now()
			fill(timers, start)
			total += time.Since(began)
			bytes = max(bytes, (liveBytes()-before)/million)
			stopEach(timers)
			clear(timers)
		}
		reportPerTask(b, total)
		b.ReportMetric(bytes, "B/task")
	})
}

func BenchmarkReset(b *testing.B) {
	sideBySide(b, func(b *testing.B, with starter) {
		timers := pendingMillion(b, with(func() {}))
		b.ReportAllocs()
		for i := 0; b.Loop(); i++ {
			timers[i%million].Reset(farOff())
		}
	})
}

func BenchmarkStop(b *testing.B) {
	sideBySide(b, func(b *testing.B, with starter) {
		start := with(func() {})
		var total time.Duration
		for b.Loop() {
			timers, began := pendingMillion(b, start), time.Now()
			stopEach(timers)
			total += time.Since(began)
		}
		reportPerTask(b, total)
	})
}

// BenchmarkTimeouts uses as many goroutines as -cpu says.
func BenchmarkTimeouts(b *testing.B) {
	sideBySide(b, func(b *testing.B, with starter) {
		start := with(func() {})
		pendingMillion(b, start)
		b.ResetTimer()
		b.RunParallel(func(pb *testing.PB) {
			inFlight := make([]timer, 1024)
			fill(inFlight, start)
			for i := 0; pb.Next(); i = (i + 1) % len(inFlight) {
				inFlight[i].Stop()
				inFlight[i] = start(30 * time.Second)
			}
			stopEach(inFlight)
		})
	})
}

func BenchmarkBurst(b *testing.B) {
	sideBySide(b, func(b *testing.B, with starter) {
		var ran atomic.Int64
		drained := make(chan struct{})
		start := with(func() {
			if ran.Add(1)%million == 0 {
				drained <- struct{}{}
			}
		})
		var total time.Duration
		for b.Loop() {
			due := time.Now().Add(1500 * time.Millisecond)
			for range million {
				start(time.Until(due) + rand.N(10*time.Millisecond))
			}
			<-drained
			total += time.Since(due)
		}
		reportPerTask(b, total)
	})
}

func BenchmarkIdleLateness(b *testing.B) {
	sideBySide(b, func(b *testing.B, with starter) {
		fired := make(chan time.Time, 1)
		start := with(func() { fired <- time.Now() })
		var late []time.Duration
		for b.Loop() {
			delay := time.Millisecond + rand.N(3*time.Millisecond)
			due := time.Now().Add(delay)
			start(delay)
			late = append(late, (<-fired).Sub(due))
		}
		slices.Sort(late)
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(float64(late[len(late)/2])/1e3, "p50-µs")
		b.ReportMetric(float64(late[len(late)*99/100])/1e3, "p99-µs")
	})
}
