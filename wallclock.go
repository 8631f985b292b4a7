package scheduler

import "time"

// The queue knows only the monotonic clock. A wall-clock task is queued for the
// instant at which its time is expected. Two checks catch a clock that steps: a
// worker looks at the wall clock before each run, so none is early, and a watch
// looks once a minute, so none is much late.

const (
	watchInterval = time.Minute
	maxSetback    = 3 * time.Hour // a longer step back is a correction, as in cron
)

// A wallPlan is the wall-clock part of a plan, and is guarded like plan.slot.
type wallPlan struct {
	clock   *clock
	trigger Trigger // nil for a one-shot
	anchor  *anchor // the wall clock at its furthest ahead since slot was found
	slot    time.Time
	claimed *time.Time // the last slot that had a run
	jitter  time.Duration
	bound   bool // the next attempt waits for slot + jitter, not for a backoff, say
	moved   bool // Reset has put the next run off the trigger's slots
}

func (w *wallPlan) instant() instant { return w.anchor.instant(w.slot) }

func (w *wallPlan) target() time.Time { return w.slot.Round(0).Add(w.jitter) }

// claim marks the current slot as run, and returns a copy of it.
func (w *wallPlan) claim() *time.Time {
	w.claimed = new(w.slot)
	return w.claimed
}

func (w *wallPlan) observe(a *anchor) {
	if a.stepSince(w.anchor) > 0 {
		w.anchor = a
	}
}

func (w *wallPlan) corrected(a *anchor) bool {
	return w.trigger != nil && a.stepSince(w.anchor) < -maxSetback
}

// screenWall is screen for a wall-clock task.
func (s *Scheduler) screenWall(t *Task, w *wallPlan, now instant) stage {
	wall, a := w.clock.sync()
	early := w.target().Sub(wall)
	switch {
	case !w.bound || early <= 0:
		return preparing
	case w.corrected(a):
		return planning // no run: only a worker may ask the trigger for a new slot
	}
	t.due = max(a.instant(w.target()), now.add(early))
	s.putBack(t, now)
	return taking
}

// A wallWatch notices steps of the wall clock. It is guarded by the lock.
type wallWatch struct {
	tasks  int // unfinished wall-clock tasks
	timer  *time.Timer
	anchor *anchor // the one that every task is queued by, or nil
}

// watchWall counts a new wall-clock task, which was queued by anchor a.
func (s *Scheduler) watchWall(a *anchor) {
	s.wall.tasks++
	if s.wall.timer == nil {
		s.wall.timer, s.wall.anchor = time.AfterFunc(watchInterval, s.checkWall), a
	}
	s.wall.queuedBy(a)
}

// queuedBy makes the next check sweep, if a task was queued by an anchor that
// the last check did not see.
func (w *wallWatch) queuedBy(a *anchor) {
	if a != w.anchor {
		w.anchor = nil
	}
}

func (s *Scheduler) checkWall() {
	var a *anchor
	var now instant
	s.sweep(func() bool {
		if s.wall.tasks == 0 {
			s.wall.timer = nil
			return false
		}
		s.wall.timer.Reset(watchInterval)
		_, a = s.queue.clock.sync()
		now = s.queue.clock.now()
		stepped := a != s.wall.anchor
		s.wall.anchor = a
		return stepped
	}, func(t *Task) {
		if t.state == waiting {
			s.retime(t, a, now)
		}
		if s.IsShutdown() { // t may not be due any more
			s.applyPolicy(t, now)
		}
	})
}

// retime corrects the due time of t, which is not running, for steps of the wall clock.
func (s *Scheduler) retime(t *Task, a *anchor, now instant) {
	p := t.extras().plan
	if p == nil || p.wall == nil || !p.wall.bound {
		return
	}
	due := a.instant(p.wall.target())
	switch {
	case p.wall.corrected(a):
		due = min(t.due, now)
	case due <= now && t.due <= now:
		return
	case due < now:
		due, p.shift = now, 0
	}
	s.setDue(t, due, now)
}
