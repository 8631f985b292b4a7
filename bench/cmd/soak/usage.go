package main

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"runtime"
	"runtime/metrics"
	"slices"
	"time"

	"github.com/shirou/gopsutil/v4/process"
)

// A usage is what the process holds at one moment. Memory is in MB.
type usage struct{ heap, resident, goroutines, descriptors, cpuSeconds float64 }

const usageHeader = "heap MB  resident MB  goroutines  descriptors"

func (u usage) String() string {
	return fmt.Sprintf("%7.1f  %11.1f  %10.0f  %11.0f", u.heap, u.resident, u.goroutines, u.descriptors)
}

// liveHeap is the size of what is reachable. A collection also keeps whatever was allocated while it
// ran, so this takes the least of several.
func liveHeap() uint64 {
	least, live := uint64(math.MaxUint64), []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	for range 3 {
		runtime.GC()
		metrics.Read(live)
		least = min(least, live[0].Value.Uint64())
	}
	return least
}

func readUsage() (usage, error) {
	heap := liveHeap()
	self := process.Process{Pid: int32(os.Getpid())}
	memory, memoryErr := self.MemoryInfo()
	descriptors, descriptorsErr := self.NumFDs()
	cpu, cpuErr := self.Times()
	if err := errors.Join(memoryErr, descriptorsErr, cpuErr); err != nil {
		return usage{}, err
	}
	return usage{
		float64(heap) / 1e6, float64(memory.RSS) / 1e6,
		float64(runtime.NumGoroutine()), float64(descriptors), cpu.User + cpu.System,
	}, nil
}

// flat compares the lowest reading in the last third of a history with that in the middle third: a
// leak raises it, and a passing peak does not. The first third is for warming up.
func flat(history []usage) (err error) {
	third := len(history) / 3
	for _, g := range []struct {
		name          string
		of            func(usage) float64
		factor, slack float64
	}{
		{"heap MB", func(u usage) float64 { return u.heap }, 1.02, 1},
		{"resident MB", func(u usage) float64 { return u.resident }, 1.25, 32},
		{"goroutines", func(u usage) float64 { return u.goroutines }, 1, 2 * maxWorkers},
		{"descriptors", func(u usage) float64 { return u.descriptors }, 1, 6}, // short-lived schedulers each hold one
	} {
		lowest := func(part []usage) float64 {
			return g.of(slices.MinFunc(part, func(a, b usage) int { return cmp.Compare(g.of(a), g.of(b)) }))
		}
		if before, after := lowest(history[third:2*third]), lowest(history[2*third:]); after > before*g.factor+g.slack {
			err = errors.Join(err, fmt.Errorf("%s grew from %.1f to %.1f", g.name, before, after))
		}
	}
	return err
}

// released checks that the process returns to what it held before there was a scheduler.
func released(before usage) (after usage, err error) {
	// A worker's goroutine ends a moment after it has reported that the scheduler is done.
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		if after, err = readUsage(); err != nil {
			return after, err
		}
		if after.goroutines <= before.goroutines && after.descriptors <= before.descriptors && after.heap <= before.heap+heapSlack {
			return after, nil
		}
	}
	return after, fmt.Errorf("something was left after shutdown:\n%s\n%v before\n%v after", usageHeader, before, after)
}
