package pgclaim

import (
	"crypto/rand"
	"fmt"
	mathrand "math/rand/v2"
	"time"

	"github.com/scheduler/scheduler"
)

// maxSkew is how far a slot may be ahead of the database's clock. A claim
// rules out all earlier slots, so without a limit a replica whose clock was
// briefly a year ahead would silence the others for a year.
const maxSkew = time.Minute

// A planner decides what one replica does about one name, given the name's row
// and the time. It does no I/O.
type planner struct {
	timetable
	scheduler.Settings
	config

	started int64  // when the job was scheduled on this replica
	origin  int64  // the time since when slots are owed, should the name have no row
	token   string // for the next claim; kept until a claim is known to have succeeded

	jittered int64 // the slot for which shift was drawn
	shift    time.Duration
}

func newPlanner(slots timetable, settings scheduler.Settings, conf config, now int64) planner {
	return planner{timetable: slots, Settings: settings, config: conf, started: now, origin: now, token: rand.Text()}
}

// An action says how a step's row is written.
type action string

const (
	actNone  action = ""      // it is not
	actNote  action = "note"  // the lease stays as it is
	actClaim action = "claim" // this replica takes a lease, and runs the slot
	actClose action = "close" // the open slot ends without another run
)

// A step is a planner's decision.
type step struct {
	action action
	row    row // as it is to be written

	due int64 // for a claim on a new slot, the first slot that it serves

	// When to look again, if nothing is to be written.
	wake  int64 // the job's next slot; also set for a claim
	watch bool  // at each poll, since the job waits for someone else
	over  bool  // not at all: the trigger has no slot left

	// These take effect only if the row is written, or need not be.
	dropped  int64 // slots to count as missed
	problem  error // for the error handler
	forsaken int64 // a slot of the former trigger that will not run

	untouched bool   // no attempt at the claimed slot has ever started
	presumed  string // the token of the claimant that the step takes for dead
}

// plan decides the next step. Only with settled, which says that others have had
// time to reach the database, does it take their silence for absence.
func (p *planner) plan(r row, now int64, settled bool) step {
	p.started = min(p.started, later(r.now, maxSkew))
	if r.token != "" {
		p.origin = max(p.origin, r.cursor())
	}
	if r.token == p.token && r.state == stateRunning {
		r.state = stateHandedBack // this replica's own claim, whose reply never came
	}
	if s, needed := p.agree(r, now); needed {
		return s
	}
	switch {
	case r.leaseUntil == 0:
		return p.planNext(step{row: r}, now, settled)
	case r.held():
		next := p.next(r.cursor())
		return step{wake: next, watch: next <= now || next == never}
	default:
		return p.planOpen(r, now, settled)
	}
}

// planOpen is for a slot that was claimed and not completed, and whose lease has
// ended. It goes before any later slot.
func (p *planner) planOpen(r row, now int64, settled bool) step {
	s := step{row: r, untouched: r.state == stateUnstarted}
	if !r.handedBack() {
		s.presumed = r.token
	}
	if s.presumed != "" && !settled || r.slotPaused() || r.manual == 0 && r.slot > now {
		return step{watch: true}
	}
	if r.state == stateRunning {
		s.row.crashes++
	}
	switch {
	case r.state == stateRunning && s.row.crashes >= int64(p.maxCrashes):
		s.problem = fmt.Errorf("slot %v: %w: %d, the last on %s", p.scheduled(r), ErrCrashed, s.row.crashes, r.replica)
		s.close(s.problem)
		if r.manual == 0 {
			s.row.missed = 0
		}
		return s
	case s.untouched && r.manual == 0 && p.outdated(r, now):
		s.close(scheduler.ErrLate)
		s.row.missed++
		s.dropped++
		return p.planNext(s, now, settled)
	}
	return p.claim(s)
}

// outdated reports whether a slot that was handed back unstarted would by now
// have been dropped, had it never been claimed.
func (p *planner) outdated(r row, now int64) bool {
	switch {
	case now > p.startBy(r.slot):
		return true
	case p.OnMissed == scheduler.Skip:
		return r.slot <= r.local(r.resumed)
	default:
		return p.follows(r) && p.next(r.cursor()) <= p.coalesceUpTo(r, r.slot, now)
	}
}

// planNext is for a row whose last claim is complete.
func (p *planner) planNext(s step, now int64, settled bool) step {
	r := &s.row
	if limit := later(r.now, maxSkew); now > limit && p.next(max(limit, r.cursor())) <= now {
		ahead := time.Duration(now - r.now).Round(time.Second)
		return step{watch: true, problem: fmt.Errorf("this replica's clock is %v ahead of the database's clock, so it claims no slot", ahead)}
	}
	var slot int64
	switch {
	case r.paused:
		s.wake = p.next(r.cursor())
		s.watch = s.wake <= now
	case p.follows(*r):
		slot = p.pick(&s, now)
	default:
		p.contest(&s, now, settled)
	}

	// Requests and slots take turns, so that neither can starve the other.
	switch {
	case r.requested != 0 && (slot == 0 || r.manual == 0):
		// A version 1 replica that takes this claim over must not repeat the last
		// slot, so the claim is for the nanosecond after it.
		if p.follows(*r) {
			p.advance(r, max(r.after, r.slot+1))
		} else if r.after == r.slot {
			r.after++
		}
		r.slot++
		r.manual, r.requested = r.requested, 0
	case slot != 0:
		s.due = p.next(r.cursor())
		p.dropUpTo(&s, slot-1)
		p.advance(r, slot)
		r.slot, r.claimed, r.manual, r.resumed = slot, slot, 0, 0
	default:
		s.over = s.wake == never
		if r.cursor() > later(r.now, 2*maxSkew) {
			// Those slots have run, though early, so only an operator can say that they are to run again.
			s.watch, s.problem = true, fmt.Errorf("the job's row rules out every slot up to %v, so the database's clock "+
				"must have stepped back; delete the row to start afresh", p.at(r.cursor()))
		}
		return s
	}
	r.crashes, s.untouched = 0, true
	return p.claim(s)
}

// pick drops the slots that must not run any more, and returns the one to claim
// now. If there is none, it returns 0 and sets s.wake.
func (p *planner) pick(s *step, now int64) int64 {
	r := &s.row
	if p.StartWithin > 0 {
		p.dropUpTo(s, now-later(int64(p.StartWithin), p.Jitter)-1)
	}
	if p.OnMissed == scheduler.Skip {
		p.dropUpTo(s, min(now, max(r.local(r.resumed), p.returned(*r))))
		if p.next(r.cursor()) <= p.started {
			// A replica that was up at the time may yet claim those slots.
			if s.wake = p.next(p.started); s.wake > now && s.wake != never {
				return 0
			}
			p.dropUpTo(s, min(now, p.started))
		}
	}
	first := p.next(r.cursor())
	if s.wake = later(first, p.jitterFor(first)); s.wake > now {
		return 0
	}
	slot, _ := p.seek(first, p.coalesceUpTo(*r, first, now))
	return slot
}

// coalesceUpTo returns the time up to which one run stands for all the slots
// from first on.
func (p *planner) coalesceUpTo(r row, first, now int64) int64 {
	// A slot that is only as late as jitter may make it misses no other.
	if p.OnMissed == scheduler.Coalesce && (p.Jitter == 0 || now > later(later(first, p.Jitter), pollInterval)) {
		return now
	}
	return min(now, r.local(r.resumed))
}

// returned is when the last slot's run would have returned without its jitter.
func (p *planner) returned(r row) int64 {
	if r.manual != 0 || r.finished == 0 {
		return 0
	}
	return r.local(r.finished) - min(int64(p.Jitter), max(r.local(r.started)-r.claimed, 0))
}

// jitterFor returns the delay of this replica's claim on a slot. A slot from
// before the job's start is late already, and gets none.
func (p *planner) jitterFor(slot int64) time.Duration {
	if p.Jitter == 0 || slot <= p.started {
		return 0
	}
	if p.jittered != slot {
		p.jittered, p.shift = slot, mathrand.N(p.Jitter)
	}
	return p.shift
}

// startBy is the last moment at which StartWithin lets a slot start.
func (p *planner) startBy(slot int64) int64 {
	if p.StartWithin == 0 {
		return never
	}
	return later(later(slot, p.StartWithin), p.Jitter)
}

// dropUpTo counts the unclaimed slots that are not after limit as missed.
func (p *planner) dropUpTo(s *step, limit int64) {
	first := p.next(s.row.cursor())
	if first > limit {
		return
	}
	last, moved := p.seek(first, limit)
	p.advance(&s.row, last)
	s.row.missed += moved + 1
	s.dropped += moved + 1
	s.note()
}

// advance moves the cursor along this replica's trigger.
func (p *planner) advance(r *row, to int64) { r.after, r.next = to, p.next(to) }

func (p *planner) claim(s step) step {
	s.action, s.row.token, s.row.state, s.row.failure = actClaim, p.token, stateRunning, ""
	s.wake, s.watch = p.next(s.row.cursor()), false
	return s
}

// scheduled is the Run.Scheduled of the row's claim.
func (p *planner) scheduled(r row) time.Time {
	if r.manual != 0 {
		return p.at(r.manual)
	}
	return p.at(r.slot)
}

// note has the step's row written, if it is not to be already.
func (s *step) note() {
	if s.action == actNone {
		s.action = actNote
	}
}

func (s *step) close(why error) {
	s.action, s.row.state, s.row.failure = actClose, stateFailed, describe(why)
}

// shownBy reports whether r is what writing the step would have left. Unless the
// step is a claim, another replica may have written the same, but a dropped slot
// is better told of twice than not at all.
func (s *step) shownBy(r row) bool {
	return r.version != s.row.version && r.token == s.row.token && r.state == s.row.state &&
		r.after == s.row.after && r.missed == s.row.missed && r.triggerID == s.row.triggerID
}
