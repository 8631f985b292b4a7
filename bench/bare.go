package main

import (
	"context"
	"runtime"
	"sync/atomic"
	"time"
)

var (
	bytesEach = metric{key: "bytes", label: "bytes a task", main: true}

	// phases are the figures of cycle.
	phases = []metric{
		{key: "schedule", label: "Schedule, ns", main: true},
		{key: "reset", label: "Reset, ns", main: true},
		{key: "stop", label: "Stop, ns", main: true},
		figure("op.cpu", "CPU ns for all of these"),
		bytesEach,
	}
)

func bare() []workload {
	return []workload{{
		name: "pending", title: "far-off tasks, reset and stopped in random order", points: sizes(100, 1000, 10_000, 100_000, million),
		metrics: phases, sides: append(body(cycle).onBoth(), body(cycle).on(wheel, openWheel)),
	}, {
		name: "burst", title: "all due 10 ns apart", points: sizes(million), audited: true, sides: body(burst).onBoth(),
		metrics: []metric{figure("drain", "ns a task to drain"), figure("op.cpu", "CPU ns a task, scheduling included"), figure("peak", "peak MB")},
	}, {
		name: "ceiling", title: "1,000 empty tasks that are always due, with as many workers as goroutines", points: callers(1000),
		metrics: []metric{{key: "rate", label: "million runs a second", rate: true}},
		sides:   []side{{ours, ceilingOurs}, {channelPool, ceilingByHand}},
	}}
}

// weigh records the bytes of a pending task.
func weigh(t *trial, p timers) {
	delays := farOff.table(t.Size)
	p.reserve(t.Size)
	t.weigh(func() { keepAll(p, delays) })
	runtime.KeepAlive(delays)
	cancelAll(p, t.Size)
}

// weigh records how much the live heap grows during f, for each task.
func (t *trial) weigh(f func()) {
	runtime.GC() // what the set-up left in a sync.Pool takes two collections to go
	empty := liveBytes()
	f()
	t.figures["bytes"] = (liveBytes() - empty) / float64(t.Size)
}

// large is the size from which one pass over the tasks takes long enough to time.
const large = 200_000

// cycle schedules far-off tasks, resets each in random order, and stops each in another.
func cycle(t *trial, p timers) {
	n := t.Size
	delays := farOff.table(2 * n)
	defer runtime.KeepAlive(delays) // they are part of the heap that weigh starts from
	p.reserve(n)
	if n >= large {
		t.weigh(func() { t.cost("schedule", func() int { return keepAll(p, delays[:n]) }) })
		if p.canMove() {
			p.shuffle()
			t.cost("reset", func() int { return moveAll(p, delays[n:]) })
		}
		p.shuffle()
		t.cost("stop", func() int { return cancelAll(p, n) })
		t.figures["op.cpu"] = t.figures["schedule.cpu"] + t.figures["reset.cpu"] + t.figures["stop.cpu"]
		return
	}
	t.weigh(func() { keepAll(p, delays[:n]) })
	cancelAll(p, n)
	l := laps{}
	t.cost("op", func() int {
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

// burst has all tasks in place before the first is due, and their deadlines 10 ns apart on average.
func burst(t *trial, p timers) {
	offsets := uniform(0, 10*time.Duration(t.Size)).table(t.Size)
	before := usedBytes()
	t.cost("op", func() int {
		t.expect(t.Size)
		first := now() + t.lead(pace)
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

// A tally is the count of one task's runs, on a cache line of its own.
type tally struct {
	runs atomic.Int64
	_    [56]byte
}

func ceilingOurs(t *trial) {
	s := t.scheduler(t.Callers)
	t.ceiling(func(c *tally) {
		must(s.ScheduleWithFixedDelay(0, time.Nanosecond, func(context.Context) error { c.runs.Add(1); return nil }))
	})
}

// ceilingByHand has each function put itself back in the channel.
func ceilingByHand(t *trial) {
	work := newPoolFor(t.Callers, t.Size).work
	t.ceiling(func(c *tally) {
		var f func()
		f = func() { c.runs.Add(1); work <- f }
		work <- f
	})
}

func (t *trial) ceiling(start func(*tally)) {
	tallies := make([]tally, t.Size)
	total := func() (sum int64) {
		for i := range tallies {
			sum += tallies[i].runs.Load()
		}
		return sum
	}
	for i := range tallies {
		start(&tallies[i])
	}
	for i := range tallies {
		for tallies[i].runs.Load() == 0 {
			time.Sleep(tick)
		}
	}
	t.profile()
	before, from := total(), now()
	time.Sleep(t.length())
	t.figures["rate"] = float64(total()-before) / micros(now()-from)
}
