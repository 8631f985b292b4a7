package pgclaim

// This file settles which trigger is in force when replicas disagree, as they do
// during a deploy that changes it.
//
// The row names one trigger. A replica that started later than that trigger's
// first replica, and has another, puts its own in force, from its start on. A
// replica with an older trigger claims no slots. But the newer replicas may be
// gone, as after a canary. So when one of its own slots comes it marks the row as
// contested. A replica with the trigger in force answers by clearing the mark,
// and if none does, the older trigger is put in force again.

// follows reports whether this replica's trigger is the one in force.
func (p *planner) follows(r row) bool {
	// A version 1 replica's claim moves the slot and leaves next behind.
	return r.triggerID == p.id && (r.after < r.slot || r.next == p.next(r.after))
}

// agree returns the write that must come before any claim, if one is needed.
func (p *planner) agree(r row, now int64) (s step, needed bool) {
	s = step{row: r, action: actNote}
	switch follows := p.follows(r); {
	case r.triggerID == 0 && (r.token == "" || p.next(r.slot-1) == r.slot):
		// The row is new or of version 1, and nothing suggests another trigger.
		s.row.triggerID, s.row.triggerSince = p.id, p.started
		p.advance(&s.row, r.slot)
	case !follows && p.started > r.triggerSince:
		p.impose(&s, p.started, now)
	case follows && r.token == "" && r.after == r.slot && p.origin < r.slot:
		// A replica that started later reached the database first.
		s.row.slot = p.origin
		p.advance(&s.row, p.origin)
	case follows && r.contested != 0:
		// The answer also rules out the other trigger's slots so far.
		s.row.contested = 0
		p.advance(&s.row, max(r.cursor(), min(now, r.now, p.next(r.cursor())-1)))
	default:
		return step{}, false
	}
	return s, true
}

// contest is the part of a replica whose trigger is not in force.
func (p *planner) contest(s *step, now int64, settled bool) {
	r := &s.row
	switch s.wake = p.next(max(r.cursor(), p.started)); {
	case s.wake > now:
	case r.contested == 0:
		r.contested = r.now
		s.note()
	case settled && r.now > later(r.contested, p.grace()+pollInterval):
		p.impose(s, max(now, r.triggerSince), now)
	default:
		s.watch = true
	}
}

// impose puts this replica's trigger in force, for the slots after its start.
func (p *planner) impose(s *step, since, now int64) {
	r := &s.row
	owed := r.next
	current := r.triggerID != 0 && r.after >= r.slot
	r.triggerID, r.triggerSince, r.contested = p.id, since, 0
	p.advance(r, max(r.cursor(), min(p.started, r.now)))
	if current && owed <= now && owed != r.next {
		s.forsaken = owed
	}
	s.note()
}
