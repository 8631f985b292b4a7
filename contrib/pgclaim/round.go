package pgclaim

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/scheduler/scheduler"
)

const (
	// maxBatch bounds the due jobs that one pass reads for each scheduler, so that
	// no statement keeps renewals waiting.
	maxBatch = 2000

	// minBatch is read even for one seat, since other replicas may have taken most.
	minBatch = 64

	// seatInterval is the time between looks for a free worker, which cost no statement.
	seatInterval = 25 * time.Millisecond

	// maxConflicts is how many writes in a row may find a row taken before that is reported.
	maxConflicts = 12
)

var (
	errLocked = errors.New("another transaction keeps the job's row locked")
	errHidden = errors.New("the job's row cannot be read after it was added")
)

// A move is a step that is about to be written.
type move struct {
	step
	job  *Job
	seat seat
}

// exchange is the part of a pass that talks to the database.
func (l *loop) exchange() error {
	if err := l.hold(); err != nil {
		return err
	}
	start := time.Now()
	poll := !start.Before(l.pollAt)
	l.wakeIn(l.pollAt.Sub(start))
	jobs := l.choose(start.UnixNano(), poll)
	if len(jobs) == 0 && !poll {
		return nil
	}
	rows := make(map[string]row, len(jobs))
	if err := l.send("read claims", readRows(l.config, column(jobs, func(j *Job) string { return j.name }), poll, rows)); err != nil {
		return err
	}
	if poll {
		l.pollAt = start.Add(pollInterval)
		jobs = l.addPolled(jobs, rows)
	}

	moves, unlisted := l.consider(jobs, rows)
	if time.Since(start) > l.beat()/2 {
		if err := l.hold(); err != nil {
			return err
		}
	}
	if err := l.save(moves); err != nil || len(unlisted) == 0 {
		return err
	}
	if err := l.send("add names", insertRows(unlisted, func(j *Job) int64 { return j.planner.origin })); err != nil {
		return err
	}
	for _, j := range unlisted {
		j.backOff(errHidden)
	}
	return nil
}

// choose returns the jobs whose rows are to be read: those that wait for news,
// and of those that are due as many as there may be workers for, oldest first.
func (l *loop) choose(now int64, poll bool) (jobs []*Job) {
	for _, h := range l.hosts {
		h.queued, h.running, h.due = 0, 0, nil
	}
	for _, j := range l.jobs {
		h, c := j.host, j.claim
		switch {
		case c != nil:
			if c.unsure || c.paused.Load() && poll {
				jobs = append(jobs, j)
			}
			if c.state != stateRunning {
				break
			}
			if info := c.task.Info(); isQueued(info) {
				h.queued++
			} else if info.State == scheduler.Running {
				h.running++
			}
		case j.watch:
			if poll {
				jobs = append(jobs, j)
			}
		case j.wake > now && (j.listed || j.conflicts > 0):
			l.wakeIn(time.Duration(j.wake - now))
		case j.listed:
			h.due = append(h.due, j)
		case len(jobs) < maxBatch:
			jobs = append(jobs, j)
		}
	}
	for _, h := range l.hosts {
		if len(h.due) == 0 {
			h.ahead = 0 // the next burst may be of slow jobs
		} else {
			l.wakeIn(seatInterval)
		}
		h.countSeats()
		due := slices.DeleteFunc(h.due, func(j *Job) bool {
			waited := time.Duration(now - j.wake)
			return h.seatFor(waited) == seatNone && !h.mayBeStalled(waited)
		})
		slices.SortFunc(due, func(a, b *Job) int { return cmp.Or(cmp.Compare(a.wake, b.wake), cmp.Compare(a.rank, b.rank)) })
		jobs = append(jobs, due[:min(len(due), max(2*h.room, minBatch), maxBatch)]...)
		h.due = nil
	}
	return jobs
}

// addPolled adds the jobs whose rows the poll brought unasked.
func (l *loop) addPolled(jobs []*Job, rows map[string]row) []*Job {
	asked := make(map[*Job]bool, len(jobs))
	for _, j := range jobs {
		asked[j] = true
	}
	for _, j := range l.jobs {
		if _, read := rows[j.name]; read && !asked[j] {
			jobs = append(jobs, j)
		}
	}
	return jobs
}

// consider plans a step for each job. It returns those to be written, and the
// jobs that have no row.
func (l *loop) consider(jobs []*Job, rows map[string]row) (moves []*move, unlisted []*Job) {
	var lastChanceTaken bool
	if c := l.lastChance; c != nil {
		lastChanceTaken = c.state == stateRunning && time.Since(c.won) < l.timeout()
	}
	for _, j := range jobs {
		r, found := rows[j.name]
		if j.claim != nil {
			j.claim.check(r)
		}
		if r.version != j.doubted && r.token != j.planner.token {
			j.doubted = 0
		}
		if s := j.unanswered; s != nil && s.shownBy(r) {
			j.announce(s)
		}
		j.unanswered = nil
		if j.isStopped() {
			continue
		}
		if !found {
			if j.claim == nil {
				j.listed, j.watch, j.wake = false, false, min(j.wake, time.Now().UnixNano())
				unlisted = append(unlisted, j)
			}
			continue
		}
		m := l.decide(j, r)
		if m == nil {
			continue
		}
		if m.action == actClaim {
			// Slots that have crashed together get their last tries apart, so that
			// the guilty one does not take the others with it.
			now, last := time.Now().UnixNano(), l.isLastChance(m)
			j.watch, j.wake = false, min(max(j.wake, m.due), now)
			if last && lastChanceTaken {
				j.wake = later(now, 4*seatInterval)
				continue
			}
			waited := time.Duration(now - j.wake)
			if m.seat = j.host.seatFor(waited); m.seat == seatNone {
				if j.host.mayBeStalled(waited) {
					j.host.warnOfStall(j)
				}
				continue
			}
			j.host.takeSeat()
			lastChanceTaken = lastChanceTaken || last
		}
		moves = append(moves, m)
	}
	return moves, unlisted
}

func (l *loop) isLastChance(m *move) bool {
	return m.row.crashes > 0 && m.row.crashes == int64(l.maxCrashes)-1
}

// decide plans a job's step, and carries it out unless it has a row to write.
func (l *loop) decide(j *Job, r row) *move {
	p, now := &j.planner, time.Now()
	p.err = nil
	s := p.plan(r, now.UnixNano(), now.After(l.settledAt) && now.After(j.graceUntil))
	expiring := s.action == actNone && r.held() && r.leaseUntil <= later(r.now, l.notice()) && r.leaseUntil != j.probed
	if expiring || s.presumed != "" && s.presumed == j.suspect {
		// The claimant may be silent only because the row cannot be written, which no
		// read shows. So before its lease ends, and again after a takeover that failed,
		// see the row written, and then give the claimant time.
		s = step{action: actNote, row: r, presumed: r.token}
	}
	if j.claim != nil && (s.action != actNote || s.presumed != "" || p.err != nil) {
		return nil
	}
	if p.err != nil && s.action != actClaim {
		j.end(p.err, false)
		j.report(p.err)
		return nil
	}
	if !j.listed && (s.action == actNone || s.action == actClaim) {
		j.listed = true
		l.claimer.markListed(j)
	}
	if s.action != actNone {
		return &move{step: s, job: j}
	}

	j.wake, j.watch, j.conflicts = s.wake, s.watch, 0
	if s.watch {
		j.wake = never
	}
	if s.problem != nil {
		j.complain(s.problem)
	}
	if s.over {
		j.end(nil, false)
	}
	return nil
}

// save writes the moves, and starts the slots that they win.
func (l *loop) save(moves []*move) error {
	if len(moves) == 0 {
		return nil
	}
	applied, sent := make([]bool, len(moves)), time.Now()
	err := l.send("claim slots", saveRows(l.config, column(moves, func(m *move) *step { return &m.step }), applied))
	for i, m := range moves {
		j, now := m.job, time.Now()
		j.watch, j.wake = false, min(j.wake, now.UnixNano())
		if err == nil && applied[i] {
			l.apply(m, sent)
			continue
		}
		j.suspect = cmp.Or(m.presumed, j.suspect)
		if err != nil {
			j.unanswered = &m.step
			if m.action == actClaim {
				j.doubted = m.row.version
			}
			continue
		}
		// Another replica was quicker, which the next read shows, or the row is locked.
		j.backOff(errLocked)
	}
	return err
}

// backOff counts a write that may come to nothing. If that goes on, the job
// tries less often, and reports the likely reason.
func (j *Job) backOff(reason error) {
	if j.conflicts++; j.conflicts > 1 {
		j.wake = later(time.Now().UnixNano(), min(time.Millisecond<<min(j.conflicts, maxConflicts), pollInterval))
	}
	if j.conflicts >= maxConflicts {
		j.complain(reason)
	}
}

// apply does what follows from a move that was written.
func (l *loop) apply(m *move, sent time.Time) {
	j := m.job
	j.conflicts = 0
	j.announce(&m.step)
	switch {
	case m.action == actClaim:
		j.start(&m.step, sent, m.seat)
		if l.isLastChance(m) {
			l.lastChance = j.claim
		}
	case m.action == actNote && m.presumed != "":
		j.suspect, j.probed, j.graceUntil = "", m.row.leaseUntil, time.Now().Add(l.grace())
	}
}

// announce tells of the slots that a written step has dropped or given up.
func (j *Job) announce(s *step) {
	if s.dropped > 0 {
		j.feed.Miss(clampCount(s.dropped))
	}
	if s.problem != nil {
		j.report(s.problem)
	}
	if s.forsaken != 0 {
		j.warn("scheduler: the trigger has changed, and slots that the former one still owed will not run", "first", timeOf(s.forsaken))
	}
}
