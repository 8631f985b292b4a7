package main

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/scheduler/scheduler"
)

// A handle is a task or a key.
type handle interface {
	Reset(time.Duration) bool
	Stop() bool
}

type keyHandle struct {
	keyed *scheduler.Keyed[int]
	key   int
}

func (h keyHandle) Reset(d time.Duration) bool { return h.keyed.Reset(h.key, d) }
func (h keyHandle) Stop() bool                 { return h.keyed.Stop(h.key) }

// A population is tasks of every kind that are due only after the soak. A slot always holds the same
// kind, so that their memory stays the same.
type population struct {
	*soak
	*rand.Rand
	after   time.Duration
	group   context.Context // outlives the tasks
	keys    *scheduler.Keyed[int]
	nextKey int
	slots   []handle
}

func (k *soak) populate(group context.Context, c config) *population {
	p := &population{soak: k, Rand: rand.New(rand.NewPCG(c.seed, 0)), after: c.duration + 10*time.Minute, group: group}
	p.keys = accepted(scheduler.NewKeyed(k.s, func(ctx context.Context, _ int) error { return p.never(ctx) }))
	for i := range c.pending {
		p.slots = append(p.slots, p.schedule(i))
	}
	return p
}

func (k *soak) never(context.Context) error {
	k.must(false, "a far-off task ran")
	return nil
}

func (p *population) delay() time.Duration {
	return p.after + time.Duration(p.Int64N(int64(time.Hour)))
}

func (p *population) schedule(slot int) handle {
	switch d := p.delay(); slot % 8 {
	case 0:
		return accepted(p.s.Schedule(d, p.never, scheduler.Name("far"), scheduler.Values(p.group), scheduler.Timeout(time.Second)))
	case 1:
		return accepted(p.s.Schedule(d, p.never, scheduler.Retry(scheduler.ExponentialBackoff(3, step, step))))
	case 2:
		return accepted(p.s.Schedule(d, p.never, scheduler.CancelWith(p.group)))
	case 3:
		return accepted(p.s.ScheduleAt(time.Now().Add(d), p.never))
	case 4:
		return accepted(p.s.ScheduleAtFixedRate(d, time.Hour, p.never, scheduler.Jitter(time.Second)))
	case 5:
		p.nextKey++
		err := p.keys.Set(p.nextKey, d)
		p.must(err == nil, "Set: %v", err)
		return keyHandle{p.keys, p.nextKey}
	default:
		return accepted(p.s.Schedule(d, p.never))
	}
}

// stir resets one task and replaces another.
func (p *population) stir() {
	p.must(p.slots[p.IntN(len(p.slots))].Reset(p.delay()), "Reset of a far-off task was false")
	slot := p.IntN(len(p.slots))
	p.stop(slot)
	p.slots[slot] = p.schedule(slot)
}

func (p *population) stop(slot int) {
	p.must(p.slots[slot].Stop(), "Stop of a far-off task was false")
	p.canceled.Add(1)
}

func (p *population) stopAll() {
	for slot := range p.slots {
		p.stop(slot)
	}
	p.slots = nil
}
