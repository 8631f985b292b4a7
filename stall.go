package scheduler

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/scheduler/scheduler/internal/cadence"
	"github.com/scheduler/scheduler/internal/clock"
)

const (
	watchInterval = time.Minute
	minInterval   = time.Second // between looks, however many runs are about to be stalls
	stallAfter    = time.Minute
	maxNamedRuns  = 10 // in the warning that the whole pool is stalled
)

// A watch looks, at least once a minute, for what no worker would notice: a run that is
// stuck, and a step of the wall clock. It sleeps unless a run is in progress or a
// task follows the wall clock, so an idle scheduler does not poll.
type watch struct {
	awake atomic.Bool // a look is due, or in progress

	mu    sync.Mutex // taken after a shard's lock
	s     *Scheduler // nil after termination, since the runtime may keep a stopped timer's function
	timer *time.Timer

	// Used by one look at a time.
	steps       int           // of the wall clock, that tasks have been retimed for
	warnedRuns  map[*run]bool // those still in progress
	warnedSince instant       // the last return before the pool's latest stall; never if there has been no stall
}

func newWatch(s *Scheduler) *watch { return &watch{s: s, warnedSince: never} }

// start makes sure that a look is due. It is called after the task that needs
// one has been entered in its shard, under that shard's lock.
func (w *watch) start() {
	if !w.awake.Load() && !w.awake.Swap(true) {
		w.lookIn(watchInterval)
	}
}

func (w *watch) lookIn(after time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.s == nil:
	case w.timer == nil:
		w.timer = time.AfterFunc(after, w.look)
	default:
		w.timer.Reset(after)
	}
}

func (w *watch) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.s = nil; w.timer != nil {
		w.timer.Stop()
	}
}

func (w *watch) look() {
	w.mu.Lock()
	s := w.s
	w.mu.Unlock()
	if s == nil {
		return
	}
	now, next := s.queue.clock.Read(), never
	defer func() { w.rest(s, min(max(time.Duration(next-now.Now), minInterval), watchInterval)) }()
	if _, wallTasks, _ := s.census(); wallTasks > 0 && now.Anchor.Steps() != w.steps {
		w.steps = now.Anchor.Steps()
		walk := walk{s: s}
		walk.visit(walk.gather(), func(t *Task) { t.retime(now) })
	}
	next = w.reportStalls(s, now)
}

// rest ends a look, and has the next follow after d. A task that starts meanwhile either finds the watch asleep,
// or is counted here.
func (w *watch) rest(s *Scheduler, d time.Duration) {
	w.awake.Store(false)
	if runs, wallTasks, _ := s.census(); runs+wallTasks > 0 {
		w.awake.Store(true)
		w.lookIn(d)
	}
}

// census counts the runs in progress and the wall-clock tasks, and says when a
// run last returned.
func (s *Scheduler) census() (runs, wallTasks int, lastReturn instant) {
	for sh := range s.queue.allShards {
		sh.mu.Lock()
		runs, wallTasks, lastReturn = runs+len(sh.active), wallTasks+sh.wallTasks, max(lastReturn, sh.lastReturn)
		sh.unlock()
	}
	return runs, wallTasks, lastReturn
}

// A suspect is a run that has been in progress for long enough to be a stall.
type suspect struct {
	task    *Task
	run     *run
	started instant
	ahead   *cadence.Cadence // of a periodic task
	blocks  instant          // when its key's next run is due, or never
}

// reportStalls logs the stalls that are new. It returns the earliest time at
// which what it saw could become another.
func (w *watch) reportStalls(s *Scheduler, now clock.Reading) (next instant) {
	next = never
	// hasLasted reports whether a wait that began at since is a stall by now.
	hasLasted := func(since instant) bool {
		at := since.Add(stallAfter)
		if at > now.Now {
			next = min(next, at)
		}
		return at <= now.Now
	}

	var suspects []suspect
	s.eachRunning(func(t *Task) {
		if w := t.worker(); hasLasted(w.started) {
			sus := suspect{t, w.realRun(), w.started, t.lookAhead(), never}
			if k, ok := t.config.rare.owner.(keyOwner); ok {
				sus.blocks = k.blockedUntil(t)
			}
			suspects = append(suspects, sus)
		}
	})
	slices.SortFunc(suspects, func(a, b suspect) int { return cmp.Compare(a.started, b.started) })

	before := w.warnedRuns
	if w.warnedRuns = nil; len(suspects) == 0 {
		return next
	}
	w.warnedRuns = map[*run]bool{}
	for _, sus := range suspects {
		w.warnedRuns[sus.run] = before[sus.run] || sus.warn(s.log(), now, hasLasted)
	}

	_, _, lastReturn := s.census()
	if lastReturn == w.warnedSince || !hasLasted(lastReturn) {
		return next
	}
	if stats := s.Stats(); stats.Lag > 0 && hasLasted(now.Now-instant(stats.Lag)) {
		w.warnedSince = lastReturn
		var runs []string
		for _, sus := range suspects[:min(len(suspects), maxNamedRuns)] {
			runs = append(runs, fmt.Sprintf("%s for %v", sus.task.describe(sus.task.label()), sus.age(now)))
		}
		s.log().Warn("scheduler: due tasks are waiting, and no run has returned for a minute",
			"lag", stats.Lag.Round(time.Second), "workers", stats.Workers, "running", strings.Join(runs, "; "))
	}
	return next
}

func (sus *suspect) age(now clock.Reading) time.Duration {
	return time.Duration(now.Now - sus.started).Round(time.Second)
}

// nextSlot returns the slot that follows the run, or never.
func (sus *suspect) nextSlot(now clock.Reading) instant {
	if sus.ahead != nil {
		if slot := sus.ahead.Following(now, ask); !slot.IsZero() {
			return now.Anchor.Instant(slot)
		}
	}
	return never
}

// warn logs the run if it is a stall, and reports whether it was.
func (sus *suspect) warn(logger *slog.Logger, now clock.Reading, hasLasted func(since instant) bool) bool {
	var message string
	switch {
	case hasLasted(sus.run.deadline(sus.task)):
		message = "scheduler: a run has outlasted its timeout"
	case hasLasted(sus.blocks):
		message = "scheduler: a run is holding back its key's next run"
	case hasLasted(sus.nextSlot(now)):
		message = "scheduler: a run is holding back its task's next slot"
	default:
		return false
	}
	attrs := append(sus.task.logAttrs(), slog.Duration("age", sus.age(now)))
	logger.LogAttrs(context.Background(), slog.LevelWarn, message, attrs...)
	return true
}
