package main

import (
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

func headline() []workload {
	all := []workload{{
		name: "pending", checksItself: true, title: "1M far-off tasks", sizes: []int{million}, sides: everyone(pending),
		metrics: []metric{
			figure("schedule", "schedule, ns", over(2)),
			figure("schedule.cpu", "schedule, CPU ns", over(2)),
			figure("bytes", "bytes a task", over(2)),
			figure("reset", "Reset, ns", over(2)),
			figure("reset.cpu", "Reset, CPU ns", over(2)),
			figure("reset.allocs", "Reset, allocations", zero),
			figure("stop", "Stop, ns", over(2)),
			figure("stop.cpu", "Stop, CPU ns", over(2)),
			figure("kept", "bytes a task left after Stop"),
		},
	}}
	for _, c := range []struct {
		goroutines int
		factor     float64
	}{{1, 2.5}, {2, 2}, {64, 2}} {
		all = append(all, workload{
			name: fmt.Sprint("pairs-", c.goroutines), checksItself: true,
			title: fmt.Sprintf("Schedule + Stop, %d at a time", c.goroutines), sizes: []int{million},
			sides: slices.DeleteFunc(everyone(pairs(c.goroutines)), func(s side) bool { return s.name == workQueue }),
			metrics: []metric{
				figure("pair", "ns a pair", over(c.factor)),
				figure("pair.cpu", "CPU ns a pair", over(c.factor)),
			},
		})
	}
	idlers := append(everyone(idle), body(idle).on(floor, openFloor))
	for i := range idlers {
		idlers[i].shrink = 1
	}
	all = append(all, workload{
		name: "burst", title: "1M due within 10 ms", sizes: []int{million}, sides: everyone(burst),
		metrics: []metric{
			figure("drain", "ns a task to drain", over(8)),
			figure("life.cpu", "CPU ns a task, scheduling included"),
			figure("peak", "peak MB", over(15)),
		},
	}, workload{
		name: "periodic", title: "100k tasks every 100 ms", sizes: []int{100_000}, sides: everyone(periodic),
		metrics: []metric{
			figure("cpu", "CPU ns a run", over(2.5)),
			figure("p99", "p99 lateness, µs", over(5)),
		},
	}, workload{
		name: "idle", checksItself: true, title: "Idle process", sizes: []int{1000}, sides: idlers,
		metrics: []metric{
			figure("p50", "p50 lateness, µs", over(7), target{against: floor, factor: 1 / 1.25}),
			figure("p99", "p99 lateness, µs", over(5)),
			figure("cpu", "CPU µs a run", over(1/2.2)),
			figure("early", "runs that were early, %"),
		},
	})
	return inSection("headline", nil, all)
}

func scale() []workload {
	return inSection("scale", []int{100, 1000, 10_000, 100_000, million, 10 * million}, []workload{{
		name: "scale", checksItself: true, title: "Far-off tasks",
		sides: append(body(cycle).onBoth(), body(cycle).on(wheel, openWheel)),
		metrics: []metric{
			figure("schedule", "schedule, ns"),
			figure("reset", "Reset, ns"),
			figure("stop", "Stop, ns"),
		},
	}})
}

// inSection files workloads under a section, and gives sizes to those that have none.
func inSection(section string, sizes []int, all []workload) []workload {
	for i := range all {
		all[i].section = section
		if all[i].sizes == nil {
			all[i].sizes = sizes
		}
	}
	return all
}

// everyone makes a side of b for each peer. The Java program has its own copy of b.
func everyone(b body) (sides []side) {
	for _, r := range rivals {
		s := b.on(r.name, r.open)
		s.shrink = r.shrink
		sides = append(sides, s)
	}
	return append(sides, side{name: java})
}

// pending schedules far-off tasks, resets each in random order, and stops each in another.
func pending(t *trial, p timers) {
	n := t.Size
	delays := farOff.table(2 * n)
	p.reserve(n)
	runtime.GC() // what the set-up left in a sync.Pool takes two collections to go
	empty := liveBytes()
	t.cost("schedule", func() int { return keepAll(p, delays[:n]) })
	t.figures["bytes"] = (liveBytes() - empty) / float64(n)
	if p.canMove() {
		p.shuffle()
		t.cost("reset", func() int { return moveAll(p, delays[n:]) })
	}
	if p.canCancel() {
		p.shuffle()
		t.cost("stop", func() int { return cancelAll(p, n) })
		p.forget()
		t.figures["kept"] = max(0, liveBytes()-empty) / float64(n)
	}
	t.figures["task.cpu"] = t.figures["schedule.cpu"] + t.figures["reset.cpu"] + t.figures["stop.cpu"]
	runtime.KeepAlive(delays) // they and the slots are part of empty
	runtime.KeepAlive(p)
}

// cycle is pending for any size: where one pass is too short to time, many replace its times.
func cycle(t *trial, p timers) {
	pending(t, p)
	n := t.Size
	if n >= million {
		return
	}
	delays := farOff.table(2 * n)
	l := laps{}
	t.cost("task", func() int {
		ops := t.rounds(func() {
			l.time("schedule", func() { keepAll(p, delays[:n]) })
			if p.canMove() {
				t.aside(p.shuffle)
				l.time("reset", func() { moveAll(p, delays[n:]) })
			}
			t.aside(p.shuffle)
			l.time("stop", func() { cancelAll(p, n) })
		})
		l.record(t, ops)
		return ops
	})
}

// pairs is the life of timeouts: among many pending tasks, each new one replaces the oldest in flight.
func pairs(goroutines int) body {
	const inFlight, timeout = 1024, 30 * time.Second
	return func(t *trial, p timers) {
		t.fill(p, inFlight)
		for i := range inFlight {
			p.keep(t.Size+i, timeout, never)
		}
		share, turns := inFlight/goroutines, max(1, 2*t.Size/inFlight)
		t.cost("pair", func() int {
			var wg sync.WaitGroup
			for g := range goroutines {
				first := t.Size + g*share
				wg.Go(func() {
					for range turns {
						for i := first; i < first+share; i++ {
							held(p.cancel(i))
							p.keep(i, timeout, never)
						}
					}
				})
			}
			wg.Wait()
			return turns * inFlight
		})
	}
}

// pace is a generous time for one schedule call of the trial's side.
func (t *trial) pace() time.Duration {
	return rivals[slices.IndexFunc(rivals, func(r rival) bool { return r.name == t.Side })].pace
}

// burst has all tasks in place before the first is due, and their deadlines 10 ns apart on average.
func burst(t *trial, p timers) {
	offsets := uniform(0, 10*time.Duration(t.Size)).table(t.Size)
	before := usedBytes()
	t.cost("life", func() int {
		t.expect(t.Size)
		first := now() + t.lead(t.pace())
		for i, offset := range offsets {
			due := first + offset
			p.start(i, due-now(), t.jobAt(due, 1))
		}
		readyBy(first)
		t.figures["drain"] = float64(t.wait()-first) / float64(t.Size)
		t.figures["peak"] = (mappedBytes() - before) / 1e6
		return t.Size
	})
	runtime.KeepAlive(offsets) // they are part of before
}

// periodic runs tasks at a fixed rate, with random phases, until they have run a number of times.
// One task in 16, or in an audit every task, counts its runs and checks each against its slot. The
// others are empty, since that bookkeeping takes more cache misses than scheduling does.
func periodic(t *trial, p timers) {
	const runs = 15
	stride := 16
	if t.Audit {
		stride = 1
	}
	period, empty := t.Span, jobOf(func() {})
	phases := uniform(0, period).table(t.Size)
	started := make([]atomic.Int32, (t.Size+stride-1)/stride)
	kept := make([]atomic.Int64, len(started)*runs)
	t.expect(len(started))
	first := now() + t.lead(2*t.pace())
	for i, phase := range phases {
		j, sample := empty, i/stride
		if i%stride == 0 {
			j = jobOf(func() {
				k := int(started[sample].Add(1)) - 1
				late := t.lateness(first + phase + time.Duration(k)*period)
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
	cpu := cpuTime()
	for i, delay := range delays {
		var due time.Duration
		j := jobOf(func() {
			late[i] = t.lateness(due)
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
