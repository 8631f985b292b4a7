package scheduler

import (
	"math/rand/v2"
	"time"
)

// A plan is the state of a task that can be queued more than once, or whose due
// time can differ from its slot. It answers two questions for a worker: what
// does this run stand for, and when is the next attempt?
type plan struct {
	period time.Duration // of a fixed rate or delay
	seq    uint64        // the task's own, which a make-up run gives up for a while

	// Guarded by the lock.
	stopped bool // a stop came during a run, and left its reason in extras.err
	moved   bool // Reset came during a run, and left the new time in Task.due
	paused  bool
	blocked bool // the run before it, of another task, has not ended
	wasDue  bool // when the shutdown came, though it was blocked until later
	flushed bool // a shutdown has granted it one last run

	// The worker's while the task is running, otherwise guarded by the lock.
	wall    *wallPlan // the pointer itself is fixed
	slot    instant
	shift   instant // how much later than without jitter the run is due
	resumed instant // slots before this passed during a pause
	retried *run    // the failed attempt that the next one repeats
	runs    int
	missed  int // slots dropped since the last run began
}

// ownPlan returns t's plan, making it if need be. It needs the lock.
func (t *Task) ownPlan() *plan {
	x := t.ownExtras()
	if x.plan == nil {
		x.plan = &plan{seq: t.seq, slot: t.due}
	}
	return x.plan
}

// first returns when the first run is due.
func (p *plan) first(x *extras, now instant) instant {
	if p.wall != nil {
		p.slot = p.wall.instant()
	}
	due, _ := p.aim(x, now)
	return due
}

// aim returns when the run for the current slot is due, given that it can be no
// earlier than now, and whether now is what decided that.
func (p *plan) aim(x *extras, now instant) (due instant, late bool) {
	var jitter time.Duration
	if x.jitter > 0 {
		jitter = rand.N(x.jitter)
	}
	if p.wall != nil {
		p.wall.jitter, p.wall.bound = jitter, true
	}
	due = p.slot.add(jitter)
	due, late = max(due, now), due < now
	// Missed slots are judged on the timeline that the task would have without jitter.
	p.shift = due - max(p.slot, now-p.shift)
	return due, late
}

// restart moves the next attempt, and with it the grid, to due.
func (p *plan) restart(due instant) {
	p.slot, p.shift, p.resumed = due, 0, 0
	if p.wall != nil {
		p.wall.bound, p.wall.moved = false, true
	}
}

// begin fills in what r stands for.
func (p *plan) begin(s *Scheduler, x *extras, r *run) error {
	if p.retried != nil {
		d := p.retried.detail()
		d.retries++
		d.lead += r.due - p.retried.due
		r.setDetail(d)
		return nil
	}
	dropped, err := p.coalesce(x, r)
	s.countMissed(p, dropped)
	d := runDetail{lead: r.due - p.slot, missed: p.missed}
	if p.wall != nil && !p.wall.moved {
		d.slot = p.wall.claim()
	}
	r.setDetail(d)
	p.missed = 0
	return err
}

// next works out, in res, what follows the attempt r, which returned at now.
func (p *plan) next(x *extras, r *run, res *result, now instant) (err error) {
	if res.retry {
		p.retried, res.due = r, now.add(res.backoff)
		if p.wall != nil {
			p.wall.bound = false
		}
		return nil
	}
	p.retried = nil
	if res.ran {
		if p.runs++; p.runs == x.maxRuns {
			res.end, res.err = succeeded, nil
			return nil
		}
		if res.skipped, err = p.skip(x, now); err != nil {
			return err
		}
	}
	switch x.kind {
	case fixedDelay:
		p.slot = now.add(p.period)
	case fixedRate:
		p.slot = p.slot.add(p.period)
	default:
		if res.exhausted, err = p.wall.advance(); res.exhausted || err != nil {
			return err
		}
		p.slot = p.wall.instant()
	}
	res.due, res.makeUp = p.aim(x, now)
	return nil
}
