package main

import "time"

// A peer adapts one scheduler, whose handles have type H. What it cannot do is nil. The number i
// identifies a task to those that need a key.
type peer[H any] struct {
	after func(i int, delay time.Duration, j job) H
	every func(i int, first, period time.Duration, j job)
	reset func(h H, delay time.Duration, j job) bool
	stop  func(h H) bool

	rearms bool // reset also schedules a task again that has run

	handles []H
}

// timers is a peer with its handles in numbered slots. No handle is boxed, and workloads go through
// the slots in order, so the harness adds two indirect calls to an operation and no cache miss.
type timers interface {
	reserve(slots int)
	shuffle() // puts the handles in a random order, the same for every peer

	start(i int, delay time.Duration, j job) // schedules, and drops the handle
	keep(i int, delay time.Duration, j job)  // schedules, and puts the handle in slot i
	repeat(i int, first, period time.Duration, j job)
	move(i int, delay time.Duration, j job) bool
	renew(i int, delay time.Duration, j job) bool // is move, but schedules a task again that has run
	cancel(i int) bool

	canMove() bool
}

// An opener starts a scheduler for a trial.
type opener func(*trial) timers

func (p *peer[H]) reserve(slots int) {
	p.handles = make([]H, slots)
	clear(p.handles) // takes the page faults now
}

// shuffle puts h in a random order that depends only on its length.
func shuffle[H any](h []H) {
	for i := len(h) - 1; i > 0; i-- {
		k := int(random(len(h)+i) * float64(i+1))
		h[i], h[k] = h[k], h[i]
	}
}

func (p *peer[H]) shuffle()                                { shuffle(p.handles) }
func (p *peer[H]) start(i int, delay time.Duration, j job) { p.after(i, delay, j) }
func (p *peer[H]) keep(i int, delay time.Duration, j job)  { p.handles[i] = p.after(i, delay, j) }
func (p *peer[H]) move(i int, delay time.Duration, j job) bool {
	return p.reset(p.handles[i], delay, j)
}
func (p *peer[H]) cancel(i int) bool { return p.stop(p.handles[i]) }
func (p *peer[H]) canMove() bool     { return p.reset != nil }

func (p *peer[H]) renew(i int, delay time.Duration, j job) bool {
	pending := p.reset(p.handles[i], delay, j)
	if !pending && !p.rearms {
		p.keep(i, delay, j)
	}
	return pending
}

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

// fill makes Size far-off tasks pending, in as many slots.
func (t *trial) fill(p timers) {
	p.reserve(t.Size)
	keepAll(p, farOff.table(t.Size))
}

// background makes Size far-off tasks pending, and drops their handles.
func (t *trial) background(p timers) {
	for i, d := range farOff.table(t.Size) {
		p.start(i, d, never)
	}
}
