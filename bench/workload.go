package main

import (
	"fmt"
	"slices"
)

// A group is a set of workloads that share a table in the results.
type group struct {
	name, title, about string
	workloads          []workload
}

var groups = []group{
	{"service", "As services use it", "From 1, 2 and 64 goroutines. The time in a name is the delay of each timeout.", service()},
	{"bare", "Bare timers", "Tasks without options.", bare()},
	{"lateness", "Lateness", "How long after its time a run starts.", lateness()},
	{"waiting", "Each kind of task, while it waits", "The tasks are far off, and are reset and stopped in random order. For a key, Schedule and Reset are both Set.", waiting()},
	{"running", "Each kind of task, until it has run", "The delay is 1 ms, unless another is named.", running()},
	{"calls", "Results, groups, shutdowns and small schedulers", "Each round makes so many tasks, and waits for their end.", calls()},
	{"production", "Looking in, changing and ending", "A call visits the tasks in random order.", production()},
}

// A workload is a job that several sides do in turn, at each of its points.
type workload struct {
	name, title string
	points      []point
	metrics     []metric
	sides       []side // ours, then the baseline, then any other peers

	audited bool // a full run first does an untimed trial of our side, which checks each task by itself
}

// A point says how large a trial is.
type point struct {
	Size    int // the number of tasks
	Callers int // the goroutines that make the calls; 0 if the workload is not about that
}

// String is the point's part of a row's name.
func (p point) String() string {
	if p.Callers > 0 {
		return fmt.Sprint("g", p.Callers)
	}
	return count(p.Size)
}

func (p point) heading() string {
	switch p.Callers {
	case 0:
		return count(p.Size) + " tasks"
	case 1:
		return "1 goroutine"
	}
	return fmt.Sprint(p.Callers, " goroutines")
}

const million = 1_000_000

func sizes(all ...int) (points []point) {
	for _, size := range all {
		points = append(points, point{Size: size})
	}
	return points
}

func callers(size int) []point { return []point{{size, 1}, {size, 2}, {size, 64}} }

// row names a workload at one point.
func (w workload) row(p point) string { return w.name + "/" + p.String() }

func (w workload) sideNames() (names []string) {
	for _, s := range w.sides {
		names = append(names, s.name)
	}
	return names
}

func allWorkloads(groups []group) (all []workload) {
	for _, g := range groups {
		all = append(all, g.workloads...)
	}
	return all
}

// named returns the workload of that name, which must exist.
func named(name string) workload {
	all := allWorkloads(groups)
	return all[slices.IndexFunc(all, func(w workload) bool { return w.name == name })]
}

// A side is one way to do a workload's job.
type side struct {
	name string
	run  func(*trial)
}

// A metric is a figure that a workload reports.
type metric struct {
	key   string // in sample.Figures
	label string
	main  bool // it is printed without -v, as is a workload's first figure
	rate  bool // more is better, unlike all other figures
}

func figure(key, label string) metric { return metric{key: key, label: label} }

// costs are the elapsed time and the CPU time that trial.cost records under the name "op".
func costs(unit string) []metric {
	return []metric{figure("op", "ns a "+unit), figure("op.cpu", "CPU ns a "+unit)}
}

// A body is a workload written once for all peers.
type body func(*trial, timers)

// on makes a side of b and a peer.
func (b body) on(name string, open opener) side {
	return side{name, func(t *trial) { b(t, open(t)) }}
}

// versus makes our side and that of time.AfterFunc.
func (b body) versus(us, them opener) []side { return []side{b.on(ours, us), b.on(afterFunc, them)} }

// onBoth is versus for tasks without options.
func (b body) onBoth() []side { return b.versus(openOurs, openAfterFunc) }
