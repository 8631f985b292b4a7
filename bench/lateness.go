package main

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

func lateness() []workload {
	p50, p99 := figure("p50", "p50 lateness, µs"), metric{key: "p99", label: "p99 lateness, µs", main: true}
	return []workload{{
		name: "idle", title: "one task at a time, in an idle process", points: sizes(500), sides: body(idle).onBoth(),
		metrics: []metric{p50, p99, figure("cpu", "CPU µs a run")},
	}, {
		name: "loaded", title: "the same, while a goroutine sets and stops timeouts among 100k tasks", points: sizes(500),
		sides: body(loaded).onBoth(), metrics: []metric{p50, p99},
	}, {
		name: "periodic", title: "each task runs every 100 ms", points: sizes(10_000, 100_000), audited: true, sides: body(periodic).onBoth(),
		metrics: []metric{figure("cpu", "CPU ns a run"), p50, p99},
	}}
}

// loaded is idle beside one goroutine that serves requests without a pause.
func loaded(t *trial, p timers) {
	p.reserve(1)
	for _, d := range farOff.table(200 * t.Size) {
		p.start(0, d, never)
	}
	var done atomic.Bool
	var wg sync.WaitGroup
	wg.Go(func() {
		for !done.Load() {
			for range batch {
				p.keep(0, longTimeout, never)
				held(p.cancel(0))
			}
			runtime.Gosched()
		}
	})
	idle(t, p)
	done.Store(true)
	wg.Wait()
}

// periodic runs tasks at a fixed rate, with random phases, until they have run a number of times.
// One task in 16, or in an audit every task, counts its runs and checks each against its slot. The
// others are empty, since that bookkeeping takes more cache misses than scheduling does.
func periodic(t *trial, p timers) {
	const runs = 10
	stride := 16
	if t.Audit {
		stride = 1
	}
	period, empty := t.Span, jobOf(func() {})
	offsets := uniform(0, period).table(t.Size)
	started := make([]atomic.Int32, (t.Size+stride-1)/stride)
	kept := make([]atomic.Int64, len(started)*runs)
	t.expect(len(started))
	first := now() + t.lead(2*pace)
	for i, phase := range offsets {
		j, sample := empty, i/stride
		if i%stride == 0 {
			j = jobOf(func() {
				k := int(started[sample].Add(1)) - 1
				late := since(first + phase + time.Duration(k)*period)
				if k < runs {
					kept[sample*runs+k].Store(int64(late))
				}
				if k == runs-1 {
					t.count(1)
				}
			})
		}
		p.repeat(i, first+phase-now(), period, j)
	}
	readyBy(first)
	t.profile()
	cpu := cpuTime()
	t.wait()
	cpu = cpuTime() - cpu
	total := 0
	for i := range started {
		total += int(started[i].Load())
	}
	t.figures["cpu"] = float64(cpu) / float64(total) * float64(len(started)) / float64(t.Size)
	late := make([]time.Duration, len(kept))
	for i := range kept {
		late[i] = time.Duration(kept[i].Load())
	}
	t.recordLateness(late)
}

// idle runs one task at a time, after a random fractional delay, in a process with nothing else to do.
func idle(t *trial, p timers) {
	delays := uniform(tick/2, 5*tick/2).table(t.Size)
	late := make([]time.Duration, t.Size)
	t.profile()
	cpu := cpuTime()
	for i, delay := range delays {
		var due time.Duration
		j := jobOf(func() {
			late[i] = since(due)
			t.count(1)
		})
		t.expect(1)
		due = now() + delay
		p.start(i, delay, j)
		t.wait()
	}
	t.figures["cpu"] = micros(cpuTime()-cpu) / float64(t.Size)
	t.recordLateness(late)
}
