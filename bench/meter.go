package main

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"time"
)

// cost runs f, which returns how many operations it did, and records three figures per operation:
// name (elapsed ns), name.allocs, and name.cpu (CPU ns of the whole process). The last includes what
// f left for later: work on other goroutines, and its share of the next garbage collection.
func (t *trial) cost(name string, f func() int) {
	payCollector()
	t.profile()
	t.excluded = 0
	allocs, cpu, start := allocations(), cpuTime(), now()
	ops := float64(f())
	t.figures[name] = float64(now()-start-t.excluded) / ops
	t.figures[name+".allocs"] = (allocations() - allocs) / ops
	settle()
	cpu = cpuTime() - cpu - t.excluded
	t.figures[name+".cpu"] = float64(cpu+payCollector()) / ops
}

// aside keeps f, which must neither block nor allocate, out of the enclosing cost.
func (t *trial) aside(f func()) { t.excluded += timed(f) }

// times repeats f until that can be measured, and returns how often.
func (t *trial) times(f func()) (n int) {
	for start := now(); n == 0 || now()-start < t.Span; n++ {
		f()
	}
	return n
}

// rounds repeats f, a round of Size operations, and returns their number.
func (t *trial) rounds(f func()) int { return t.Size * t.times(f) }

// each is the cost of one task in repeated rounds of f, under the name "op".
func (t *trial) each(f func()) { t.cost("op", func() int { return t.rounds(f) }) }

// laps sums the elapsed time of phases that are too short for cost.
type laps map[string]time.Duration

func (l laps) time(name string, f func()) { l[name] += timed(f) }

func (l laps) record(t *trial, ops int) {
	for name, total := range l {
		t.figures[name] = float64(total) / float64(ops)
	}
}

func timed(f func()) time.Duration {
	start := now()
	f()
	return now() - start
}

// settle returns once a collection in progress has ended and the process has gone quiet.
func settle() {
	const step = 10 * time.Millisecond         // the CPU time of other threads may be a kernel tick old
	debug.SetGCPercent(debug.SetGCPercent(-1)) // switching the collector off waits for it
	for used := step; used > step/10; {
		before := cpuTime()
		time.Sleep(step)
		used = cpuTime() - before
	}
}

// payCollector collects, and returns the part of that CPU time which is owed: the part of the way to
// the next collection that the heap had gone. Code that allocates nothing thus owes nothing.
func payCollector() time.Duration {
	live := gauge("/gc/heap/live:bytes")
	owed := min(1, (gauge(heapObjects)-live)/(gauge("/gc/heap/goal:bytes")-live))
	if owed < 0.005 {
		return 0
	}
	before := cpuTime()
	runtime.GC()
	return time.Duration(owed * float64(cpuTime()-before))
}

const heapObjects = "/memory/classes/heap/objects:bytes"

func gauge(name string) float64 {
	s := []metrics.Sample{{Name: name}}
	metrics.Read(s)
	return float64(s[0].Value.Uint64())
}

func allocations() float64 {
	var m runtime.MemStats
	runtime.ReadMemStats(&m) // unlike package metrics, it includes the per-thread caches
	return float64(m.Mallocs)
}

// liveBytes is the size of all reachable objects.
func liveBytes() float64 {
	runtime.GC()
	return gauge(heapObjects)
}

// mappedBytes is what the runtime has taken from the system. It never falls, so it marks the peak.
func mappedBytes() float64 { return gauge("/memory/classes/total:bytes") }

// usedBytes is the part of mappedBytes that is not free.
func usedBytes() float64 {
	runtime.GC()
	return mappedBytes() - gauge("/memory/classes/heap/free:bytes") - gauge("/memory/classes/heap/released:bytes")
}

const curvePoints = 200

// recordLateness records the distribution of how late the runs were.
func (t *trial) recordLateness(late []time.Duration) {
	slices.Sort(late)
	t.curve = make([]float64, curvePoints)
	for i := range t.curve {
		t.curve[i] = micros(late[i*len(late)/curvePoints])
	}
	t.figures["p50"] = t.curve[curvePoints/2]
	t.figures["p99"] = t.curve[curvePoints*99/100]
}

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }
