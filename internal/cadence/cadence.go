// Package cadence answers two questions about a task: when is its next attempt
// due, and what does that attempt stand for? It covers rates, delays, triggers,
// retries, jitter, missed slots, pauses and steps of the wall clock.
//
// A Cadence is a plain value. It knows no task, lock, queue or clock: the caller
// gives it the time, the way to ask a trigger and, in tests, the dice, and keeps
// the due time that it answers with. An attempt goes through these calls:
//
//	Start → Begin ─┬─ Call ─┬─ Retry ─────────────→ Begin …
//	               │        └─ Advance → Settle ──→ Begin …
//	               ├─ Pass ─── Advance → Settle ──→ Begin …
//	               ├─ Early ── Postpone ──────────→ Begin …
//	               └─ Late
//
// Reset, SetPeriod and SetTrigger may come at any point, even while a trigger is
// being asked. From Begin on they only leave a note, which Retry or Settle heeds.
//
// A timing option is a field of Rules, which Begin, Advance or aim applies.
package cadence

import (
	"math/rand/v2"
	"time"

	"github.com/scheduler/scheduler/internal/clock"
)

type instant = clock.Instant

// A Kind says how a task repeats.
type Kind uint8

// The kinds of task.
const (
	Once Kind = iota
	FixedDelay
	FixedRate
	Triggered
)

// A Policy says what becomes of slots that pass while a task cannot run.
type Policy uint8

// The policies, in the order of scheduler.MissedPolicy, which describes them.
const (
	CatchUp Policy = iota
	Coalesce
	Skip
)

// Rules are the timing options. Many cadences may share one, and it must stay
// comparable, because that is how tasks come to share it.
type Rules struct {
	Jitter      time.Duration
	StartWithin time.Duration
	MaxRuns     int
	OnMissed    Policy
	HasOnMissed bool // otherwise each kind has its default

	Dice *Dice // nil for real ones
}

// Dice return a random time in [0, limit).
type Dice func(limit time.Duration) time.Duration

// draw returns the jitter of one run.
func (r *Rules) draw() time.Duration {
	switch {
	case r.Jitter == 0:
		return 0
	case r.Dice != nil:
		return (*r.Dice)(r.Jitter)
	}
	return rand.N(r.Jitter)
}

// noRules are in force until Obey.
var noRules Rules

// ApplyOnce reports whether any of r matters to a one-shot, which otherwise needs
// no cadence until it is retried.
func (r *Rules) ApplyOnce() bool { return r.Jitter > 0 || r.StartWithin > 0 }

// Policy returns the policy for tasks of kind k.
func (r *Rules) Policy(k Kind) Policy {
	switch {
	case k < FixedRate:
		return CatchUp
	case k == Triggered && !r.HasOnMissed:
		return Coalesce
	}
	return r.OnMissed
}

// A Cadence is the timing of one task. A run is all the attempts at one slot.
type Cadence struct {
	rules  *Rules
	wall   *wall         // nil unless slots are wall-clock times
	period time.Duration // of a fixed rate or delay

	slot    instant // the place on the grid, from which the next slot is found
	shift   instant // how much later the run is due than it would be without jitter
	resumed instant // if set, slots before it passed during a pause

	lastSlot   instant // what the latest run stands for; 0 before the first
	lastReturn instant // when the latest run was over
	resetTo    instant // if set, where a Reset during this attempt put the next

	runs      int // those that are over
	retries   int // attempts of the current run that failed and were given another
	missed    int // slots dropped since the latest run began
	runMissed int // slots dropped just before the latest run began
	skipped   int // slots that Advance dropped, which count once Settle has used them

	kind      Kind
	busy      bool // between Begin and Retry, Settle or Postpone
	advanced  bool // between Advance and Settle
	exhausted bool // Advance found that the trigger has no more slots
	newPeriod bool // SetPeriod came during this run
	forfeited bool // the slots before resumed get no run, not even one
}

// New returns the cadence of a task whose first slot is an instant.
func New(kind Kind, slot clock.Instant, period time.Duration) Cadence {
	return Cadence{rules: &noRules, kind: kind, slot: slot, period: period}
}

// ReadsWall reports whether c needs whole readings of the clock. If not, it may be
// given readings that have only Now, which cost half as much. c may be nil.
func (c *Cadence) ReadsWall() bool { return c.FollowsWall() }

// Clone returns a copy that shares nothing that changes with c.
func (c *Cadence) Clone() Cadence {
	clone := *c
	if c.wall != nil {
		clone.wall = new(*c.wall)
		if c.wall.successor != nil {
			clone.wall.successor = new(*c.wall.successor)
		}
	}
	return clone
}

// Slot returns the slot of the next run, which is its due time without jitter.
func (c *Cadence) Slot() clock.Instant { return c.slot }

// Retries returns how many attempts of the current run came before the one
// that is in progress or waited for.
func (c *Cadence) Retries() int { return c.retries }

// Obey puts rules in force.
func (c *Cadence) Obey(rules *Rules) { c.rules = rules }

// Start returns when the first run is due.
func (c *Cadence) Start(now clock.Instant) clock.Instant {
	if c.wall != nil && c.wall.given {
		return now
	}
	return c.Aim(now)
}

// AimBy is Start, except that jitter does not take the run past latest.
func (c *Cadence) AimBy(now, latest clock.Instant) clock.Instant {
	due := c.Start(now)
	if due > latest {
		return c.Hasten(due, latest)
	}
	return due
}

// Aim returns when the run for the current slot is due. It draws the jitter.
func (c *Cadence) Aim(now clock.Instant) clock.Instant {
	due, _ := c.aim(now)
	return due
}

// aim also reports whether the run is behind, so that it is due now.
func (c *Cadence) aim(now instant) (due instant, behind bool) {
	jitter := c.rules.draw()
	if w := c.wall; w != nil {
		w.jitter, w.awaited, w.timedBy = jitter, true, w.anchor
		c.slot = w.anchor.Instant(w.slot)
	}
	due = c.slot.Add(jitter)
	due, behind = max(due, now), due < now
	// Missed slots are judged on the timeline that the task would have without jitter.
	c.shift = due - max(c.slot, now-c.shift)
	return due, behind
}

// A Verdict is what Begin decides for an attempt that has fallen due.
type Verdict uint8

// The verdicts.
const (
	Call  Verdict = iota // make the attempt
	Early                // the wall clock has yet to reach it; call Postpone
	Pass                 // this slot gets no run; call Advance
	Late                 // the one-shot is past StartWithin
)

// Begin decides about the attempt that was due at due. It also returns how many
// slots it dropped. An attempt that a flush forces is never too late.
func (c *Cadence) Begin(due clock.Instant, now clock.Reading, forced bool, ask Ask) (v Verdict, dropped int, err error) {
	c.busy = true
	w := c.wall
	switch {
	case c.retries > 0:
		return Call, 0, nil
	case w == nil || !w.awaited:
	case w.isEarly(now) && w.corrected(now.Anchor), w.hasRun():
		return Pass, 0, nil
	case w.isEarly(now):
		return Early, 0, nil
	}
	v, dropped, err = c.choose(due, now, forced, ask)
	c.missed += dropped
	c.lastSlot = c.slot
	if v == Call || v == Late {
		c.runMissed, c.missed = c.missed, 0
		if w != nil {
			w.claim()
		}
	}
	return v, dropped, err
}

// An Attempt says what the attempt in progress stands for.
type Attempt struct {
	Lead    clock.Instant // from its slot to its due time
	Retries int
	Missed  int
	Exact   *time.Time // the slot, if it was given as a wall-clock time
	Given   bool       // the attempt counts as due at Exact
}

// Attempt describes the attempt that Begin was told is due at due.
func (c *Cadence) Attempt(due clock.Instant) Attempt {
	a := Attempt{Lead: due - c.lastSlot, Retries: c.retries, Missed: c.runMissed}
	if w := c.wall; w != nil && w.onSlot {
		a.Exact, a.Given = w.claimed, w.given && c.retries == 0
	}
	return a
}

// A Plan is what follows an attempt.
type Plan struct {
	Due     clock.Instant
	Behind  bool // it is due now, and goes behind everything else that is
	Over    bool // the last run is over, so nothing follows
	Dropped int  // slots
}

// Retry plans another attempt at the current run.
func (c *Cadence) Retry(now clock.Instant, backoff time.Duration) Plan {
	c.busy = false
	c.retries++
	if c.wall != nil {
		c.wall.awaited = false
	}
	if c.resetTo != 0 {
		return c.heedReset(now)
	}
	return Plan{Due: now.Add(backoff)}
}

// Advance finds the slot after a run, or after a Pass if ran is false.
func (c *Cadence) Advance(now clock.Reading, ran bool, ask Ask) (err error) {
	if ran {
		c.runs++
	}
	c.lastReturn = now.Now
	if !c.spent() && !c.overruled() {
		if c.skipped, err = c.skip(now, ran, ask); err == nil {
			err = c.step(now, ask)
		}
	}
	c.advanced, c.forfeited, c.resumed = true, false, 0
	return err
}

// spent reports whether MaxRuns runs are over.
func (c *Cadence) spent() bool { return c.runs > 0 && c.runs == c.rules.MaxRuns }

// overruled reports whether a call during this run has decided the next slot.
func (c *Cadence) overruled() bool {
	return c.resetTo != 0 || c.newPeriod || c.wall != nil && c.wall.successor != nil
}

// step moves one slot on.
func (c *Cadence) step(now clock.Reading, ask Ask) (err error) {
	switch c.kind {
	case FixedDelay:
		c.slot = now.Now.Add(c.period)
	case FixedRate:
		c.slot = c.slot.Add(c.period)
	default:
		c.exhausted, err = c.wall.step(now, ask)
	}
	return err
}

// Settle plans the next run, from what Advance found or from a later call.
func (c *Cadence) Settle(now clock.Instant) (p Plan) {
	if c.overruled() {
		c.skipped, c.exhausted = 0, false
	}
	p.Dropped, p.Over = c.skipped, c.spent() || c.exhausted
	c.missed += c.skipped
	c.busy, c.advanced, c.retries, c.skipped = false, false, 0, 0
	switch {
	case p.Over:
		return p
	case c.newPeriod:
		c.applyPeriod(now)
	case c.wall != nil && c.wall.successor != nil:
		c.applyTrigger(c.wall.successor, now)
	}
	if c.resetTo != 0 {
		return c.heedReset(now)
	}
	p.Due, p.Behind = c.aim(now)
	return p
}

// IsLast reports whether no run would follow the one in progress if it returned
// now. It uses c up, so call it on a clone.
func (c *Cadence) IsLast(now clock.Reading, ask Ask) bool {
	return c.Advance(now, true, ask) == nil && c.Settle(now.Now).Over
}

// Following returns the slot after the run in progress, or the zero time if
// there is none or it is not known. It uses c up, so call it on a clone.
func (c *Cadence) Following(now clock.Reading, ask Ask) time.Time {
	if !c.advanced {
		c.runs++
	}
	switch {
	case c.kind == Once || c.spent():
		return time.Time{}
	case c.resetTo != 0:
		return timeOf(c.resetTo, now)
	case c.kind == FixedDelay:
		return time.Time{}
	case c.newPeriod:
		return timeOf(c.lastSlot.Add(c.period), now)
	case c.overruled():
		return c.wall.successor.slot
	case !c.advanced && c.step(now, ask) != nil, c.exhausted:
		return time.Time{}
	case c.wall != nil:
		return c.wall.slot
	}
	return timeOf(c.slot, now)
}

// When converts the due time of a waiting attempt for people to read. c may be nil.
func (c *Cadence) When(due clock.Instant, now clock.Reading) time.Time {
	if c == nil || c.wall == nil || !c.wall.awaited {
		return timeOf(due, now)
	}
	return c.wall.slot.Add(c.wall.jitter)
}

func timeOf(i instant, now clock.Reading) time.Time {
	if i == clock.Never {
		return time.Time{}
	}
	return now.Anchor.Time(i)
}
