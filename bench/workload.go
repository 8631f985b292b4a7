package main

import (
	"fmt"
	"slices"
)

// A workload is a load that several sides carry in turn, at each of its sizes.
type workload struct {
	name    string
	section string // the table that it belongs to; see sections
	title   string
	sizes   []int
	metrics []metric
	sides   []side // ours first

	checksItself bool // its timed trials check each task, or run none, so it needs no audit
}

// A side is one way to carry a workload.
type side struct {
	name   string
	run    func(*trial) // nil for Java
	shrink int          // if above 1, divides the size
}

// A metric is a figure that a workload reports. Less is better.
type metric struct {
	key     string // in sample.Figures
	label   string
	targets []target
}

// A target says how many times better than another side we must be.
type target struct {
	against string // empty: the figure must be zero, to two decimals
	factor  float64
	from    int // the smallest size at which it applies
}

func figure(key, label string, targets ...target) metric { return metric{key, label, targets} }

// over is a target against time.AfterFunc.
func over(factor float64) target { return target{against: afterFunc, factor: factor} }

var zero = target{}

// A body is a workload written once for all peers.
type body func(*trial, timers)

// on makes a side of b and a peer.
func (b body) on(name string, open opener) side {
	return side{name: name, run: func(t *trial) { b(t, open(t)) }}
}

// onBoth makes the sides for us and time.AfterFunc.
func (b body) onBoth() []side { return []side{b.on(ours, openOurs), b.on(afterFunc, openAfterFunc)} }

const million = 1_000_000

var (
	threeSizes = []int{100, 10_000, million}
	workloads  = slices.Concat(headline(), scale(), wide(), features())
)

// rowID names a workload at one size: the unit that is measured, and stored, as a whole.
func rowID(name string, size int) string { return fmt.Sprintf("%s/%s", name, count(size)) }
