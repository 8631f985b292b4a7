package scheduler

import (
	"math"
	"strconv"
)

// A MissedPolicy says what becomes of the slots that pass while a task cannot
// run, because its last run is not over or no worker is free. Dropped slots are
// counted in [Run].Missed and [Stats].Missed.
type MissedPolicy uint8

const (
	// CatchUp runs every slot, back to back. It is the default for a fixed rate.
	CatchUp MissedPolicy = iota

	// Coalesce lets a late run stand for the latest slot that has passed when it
	// starts, so one run follows a stall of any length. It is the default for a
	// trigger.
	Coalesce

	// Skip drops the slots that pass before a run returns. The next run waits
	// for a slot still to come.
	Skip
)

// String returns the name of the constant.
func (p MissedPolicy) String() string {
	if p > Skip {
		return "MissedPolicy(" + strconv.Itoa(int(p)) + ")"
	}
	return [...]string{"CatchUp", "Coalesce", "Skip"}[p]
}

// OnMissed sets the [MissedPolicy] of a task with a fixed rate or a trigger.
func OnMissed(p MissedPolicy) TaskOption {
	return func(x *extras) error {
		if p > Skip {
			return invalid("OnMissed: %v is not CatchUp, Coalesce or Skip", p)
		}
		if x.kind < fixedRate {
			return invalid("OnMissed fits only tasks with a fixed rate or a trigger")
		}
		f := x.edit()
		f.onMissed, f.hasOnMissed = p, true
		return nil
	}
}

func (x *extras) missedPolicy() MissedPolicy {
	if x.kind == triggered && !x.hasOnMissed {
		return Coalesce
	}
	return x.onMissed
}

// coalesce picks the slot that r stands for.
func (p *plan) coalesce(x *extras, r *run) (dropped int, err error) {
	switch {
	case x.missedPolicy() != Coalesce && p.resumed == 0:
		return 0, nil
	case x.missedPolicy() != Coalesce:
		return p.seek(x, p.resumed)
	case p.shift == 0:
		return p.seek(x, r.started)
	}
	// Jitter misses no slot, so judge by when r would have been due, and would
	// have started, without it. If a slot lies between the two, a stall held r
	// up, and the end of a stall does not move with the jitter.
	if dropped, err = p.seek(x, r.due-p.shift); err != nil {
		return dropped, err
	}
	stalled, err := p.seek(x, r.started-p.shift)
	if stalled == 0 || err != nil {
		return dropped + stalled, err
	}
	p.shift = 0
	rest, err := p.seek(x, r.started)
	return dropped + stalled + rest, err
}

// skip passes over the slots that no run is to follow, after a run that
// returned now.
func (p *plan) skip(x *extras, now instant) (dropped int, err error) {
	before := p.resumed
	p.resumed = 0
	if x.missedPolicy() == Skip {
		before = now - p.shift
	}
	if before == 0 {
		return 0, nil
	}
	return p.seek(x, before-1)
}

// seek moves to the latest slot that is not after limit, and returns how many
// slots it moved.
func (p *plan) seek(x *extras, limit instant) (int, error) {
	switch {
	case x.kind == triggered:
		return p.wall.seek(limit)
	case x.kind != fixedRate || limit <= p.slot:
		return 0, nil
	}
	n := (limit - p.slot) / instant(p.period)
	p.slot += n * instant(p.period)
	return clampCount(int64(n)), nil
}

// clampCount leaves room to add a few counts, even in 32 bits.
func clampCount(n int64) int { return int(min(n, math.MaxInt/4)) }

func (s *Scheduler) countMissed(p *plan, n int) {
	if n > 0 {
		p.missed += n
		s.missed.Add(uint64(n))
	}
}
