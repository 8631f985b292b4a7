package main

import "time"

// A peer adapts one scheduler, whose handles have type H. What it cannot do is nil. The number i
// identifies a task to those that need a key.
type peer[H any] struct {
	after func(i int, delay time.Duration, j job) H
	every func(i int, first, period time.Duration, j job)
	reset func(h H, delay time.Duration, j job) bool
	stop  func(h H) bool

	handles []H
}

// timers is a peer with its handles in numbered slots. No handle is boxed, and workloads go through
// the slots in order, so the harness adds two indirect calls to an operation and no cache miss.
type timers interface {
	reserve(slots int)
	shuffle() // puts the handles in a random order, the same for every peer
	forget()  // drops the handles

	start(i int, delay time.Duration, j job) // schedules, and drops the handle
	keep(i int, delay time.Duration, j job)  // schedules, and puts the handle in slot i
	repeat(i int, first, period time.Duration, j job)
	move(i int, delay time.Duration, j job) bool
	cancel(i int) bool

	canMove() bool
	canCancel() bool
}

// An opener starts a scheduler for a trial.
type opener func(*trial) timers

func (p *peer[H]) reserve(slots int) {
	p.handles = make([]H, slots)
	p.forget() // takes the page faults now
}

func (p *peer[H]) shuffle() {
	h := p.handles
	for i := len(h) - 1; i > 0; i-- {
		k := int(random(len(h)+i) * float64(i+1))
		h[i], h[k] = h[k], h[i]
	}
}

func (p *peer[H]) forget()                                 { clear(p.handles) }
func (p *peer[H]) start(i int, delay time.Duration, j job) { p.after(i, delay, j) }
func (p *peer[H]) keep(i int, delay time.Duration, j job)  { p.handles[i] = p.after(i, delay, j) }
func (p *peer[H]) move(i int, delay time.Duration, j job) bool {
	return p.reset(p.handles[i], delay, j)
}
func (p *peer[H]) cancel(i int) bool { return p.stop(p.handles[i]) }
func (p *peer[H]) canMove() bool     { return p.reset != nil }
func (p *peer[H]) canCancel() bool   { return p.stop != nil }

func (p *peer[H]) repeat(i int, first, period time.Duration, j job) { p.every(i, first, period, j) }

// keepAll, moveAll and cancelAll work on the first len(delays) slots, with tasks that never run.

func keepAll(p timers, delays []time.Duration) int {
	for i, d := range delays {
		p.keep(i, d, never)
	}
	return len(delays)
}

func moveAll(p timers, delays []time.Duration) int {
	for i, d := range delays {
		held(p.move(i, d, never))
	}
	return len(delays)
}

func cancelAll(p timers, n int) int {
	for i := range n {
		held(p.cancel(i))
	}
	return n
}

// fill makes Size far-off tasks pending, in the first slots.
func (t *trial) fill(p timers, spareSlots int) {
	p.reserve(t.Size + spareSlots)
	keepAll(p, farOff.table(t.Size))
}
