package main

import (
	"time"

	"github.com/scheduler/scheduler"
)

// small is what a program pays that has few tasks, or makes a scheduler for each short job.
func small() []workload {
	whole := func(name string, life func()) side { return side{name: name, run: func(t *trial) { t.lives(life) }} }
	metrics := []metric{figure("life", "ns"), figure("life.cpu", "CPU ns"), figure("life.allocs", "allocations")}
	return []workload{{
		name: "new-close", checksItself: true, title: "New + Close", metrics: metrics, sides: []side{
			whole(ours, func() { check(must(scheduler.New(workers)).Close()) }),
			whole(channelPool, func() { newPool(workers).close() }),
		},
	}, {
		name: "ten-whole", checksItself: true, title: "New, schedule all, Stop all, Close", metrics: metrics, sides: []side{
			{name: ours, run: shortLifeOurs}, {name: afterFunc, run: shortLifeByHand},
		},
	}, {
		name: "ten-cycle", checksItself: true, title: "Schedule, Reset and Stop", sides: body(cycle).onBoth(),
		metrics: []metric{cpuUsed, figure("bytes", "bytes a task")},
	}, {
		name: "ten-run", title: "Schedule and run", metrics: cpuOnly, sides: soon.onBoth(),
	}}
}

func (t *trial) lives(life func()) { t.cost("life", func() int { return t.times(life) }) }

func shortLifeOurs(t *trial) {
	delays, tasks := farOff.table(t.Size), make([]*scheduler.Task, t.Size)
	t.lives(func() {
		s := must(scheduler.New(workers))
		for i, d := range delays {
			tasks[i] = must(s.Schedule(d, never.fn))
		}
		for _, task := range tasks {
			held(task.Stop())
		}
		check(s.Close())
	})
}

func shortLifeByHand(t *trial) {
	delays, tasks := farOff.table(t.Size), make([]*time.Timer, t.Size)
	t.lives(func() {
		for i, d := range delays {
			tasks[i] = time.AfterFunc(d, never.plain)
		}
		for _, task := range tasks {
			held(task.Stop())
		}
	})
}
