package scheduler

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/scheduler/scheduler/internal/cadence"
	"github.com/scheduler/scheduler/internal/probe"
)

// The checkers in this file state the queue's invariants, and return the first
// that is broken. Only tests call them, through package probe. They change
// nothing, so they cannot hide a lost wake-up.

func init() {
	probe.StepWall = func(s any, d time.Duration) { s.(*Scheduler).queue.clock.Step(d) }
	probe.OpenShards = func(s any) { s.(*Scheduler).spread(); changeLocal() }
	probe.SetSmallHeap = func(s any, n int) { s.(*Scheduler).queue.smallHeap = n }
	probe.Check = func(s any) error { return s.(*Scheduler).check() }
	probe.SetDice = func(scheduler any, draw func(time.Duration) time.Duration) {
		s := scheduler.(*Scheduler)
		s.defaults.editRare().Dice = new(cadence.Dice(draw))
		s.setUp(&s.queue.home)
	}
}

// check needs every goroutine of s to be blocked, and so takes one lock at a time.
func (s *Scheduler) check() error {
	q := &s.queue
	near := map[*shard]int{}
	q.lock()
	err := cmp.Or(q.heap.check(), q.fifo.check())
	for _, e := range slices.Concat([]entry(q.heap), q.fifo.entries) {
		if e.task != nil {
			near[e.task.shard()]++
		}
	}
	q.unlock()

	busy := 0
	for sh := range q.allShards {
		sh.mu.Lock()
		q.join(sh)
		err = cmp.Or(err, sh.check(near[sh]))
		if sh != &q.home && (q.shards.Load().visits[sh.index] != sh.wheel.visit || q.away.earliest(sh.wheel.visit) != q.away) {
			err = cmp.Or(err, fmt.Errorf("shard %d: workers do not know of its visit, %v", sh.index, sh.wheel.visit))
		}
		for _, w := range sh.active {
			if w.guest == nil {
				busy++
			}
		}
		q.leave(sh)
		sh.mu.Unlock()
	}
	q.lock()
	defer q.unlock()
	return cmp.Or(err, q.checkCrew(busy))
}

// check needs to know how many of sh's tasks are in the heap or the FIFO.
func (sh *shard) check(near int) error {
	if sh.hasErrands || sh.trail != nil {
		return errors.New("shard: an unlock or a walk left its work undone")
	}
	if found := near + sh.wheel.len + sh.paused.len + sh.blocked.len + len(sh.active); found != sh.unfinished {
		return fmt.Errorf("shard: %d tasks have a place, and %d are unfinished", found, sh.unfinished)
	}
	for i, w := range sh.active {
		if t := w.task; t.state != running || int(t.index) != i || t.place != nowhere || !t.due.isSealed() {
			return fmt.Errorf("shard: active task %d has state %d, index %d and place %d, or is not sealed", i, t.state, t.index, t.place)
		}
	}
	for i := range sh.periodic.len {
		if t := *sh.periodic.slot(i); t.state.final() || int(t.history().index) != i {
			return fmt.Errorf("shard: periodic task %d has ended, or records another index", i)
		}
	}
	if (len(sh.active) > 0 || sh.wallTasks > 0) && !sh.s.watch.awake.Load() {
		return errors.New("shard: the watch is needed, and sleeps")
	}
	return cmp.Or(sh.paused.check(inPaused, 0, nil), sh.blocked.check(inBlocked, 0, nil), sh.wheel.check())
}

// checkAt checks a waiting task that was found at index i of p, where none may be
// due before earliest.
func (t *Task) checkAt(p place, i int, earliest instant) error {
	switch {
	case t.place != p || int(t.index) != i:
		return fmt.Errorf("the task at index %d of place %d records index %d of place %d", i, p, t.index, t.place)
	case t.due.get() < earliest:
		return fmt.Errorf("the task at index %d of place %d is due at %d, before %d", i, p, t.due.get(), earliest)
	case t.state != waiting || t.is(paused) != (p == inPaused):
		return fmt.Errorf("the task at index %d of place %d has state %d and flags %b", i, p, t.state, t.flags)
	case !t.due.isSealed() && !t.isSimple():
		return fmt.Errorf("the task at index %d of place %d is not sealed", i, p)
	}
	return nil
}

func holdsTask(e entry) bool { return e.task != nil }

func (h taskHeap) check() error {
	for i, e := range h {
		if err := e.task.checkAt(inHeap, i, e.due); err != nil {
			return err
		}
		if i > 0 && e.before(h[(i-1)/heapArity]) {
			return fmt.Errorf("heap: entry %d comes before its parent", i)
		}
	}
	if slices.ContainsFunc(h[len(h):cap(h)], holdsTask) {
		return errors.New("heap: an entry beyond the end keeps a task alive")
	}
	return nil
}

func (f *fifo) check() error {
	var last entry
	n := 0
	for i, e := range f.entries[:cap(f.entries)] {
		if e.task == nil {
			continue
		}
		if err := e.task.checkAt(inFIFO, i, e.due); err != nil {
			return err
		}
		if n == 0 && i != f.start || n > 0 && e.before(last) || i >= len(f.entries) {
			return fmt.Errorf("fifo: entry %d is out of order or out of bounds", i)
		}
		last, n = e, n+1
	}
	if n != f.len || n > 0 && last != f.entries[len(f.entries)-1] {
		return fmt.Errorf("fifo: %d tasks are counted as %d, or a gap follows the last", n, f.len)
	}
	return nil
}

// check passes over the indexes in holes.
func (b *bag) check(p place, earliest instant, holes []int) error {
	if len(b.pages) != (b.len+pageLen-1)/pageLen {
		return fmt.Errorf("bag: %d pages for %d tasks", len(b.pages), b.len)
	}
	for i := range len(b.pages) * pageLen {
		switch t := *b.slot(i); {
		case i >= b.len && t != nil:
			return errors.New("bag: a slot beyond the end keeps a task alive")
		case i < b.len && !slices.Contains(holes, i):
			if err := t.checkAt(p, i, earliest); err != nil {
				return err
			}
		}
	}
	if slices.ContainsFunc(b.pages[len(b.pages):cap(b.pages)], func(p *page) bool { return p != nil }) {
		return errors.New("bag: a dropped page is kept alive")
	}
	return nil
}

func (w *wheel) check() error {
	if w.holeCount >= maxHoles || w.recent != nil && w.recent.len == 0 {
		return fmt.Errorf("wheel: there are %d holes, or the recent bucket is empty", w.holeCount)
	}
	if len(w.spare) > maxSparePages || slices.ContainsFunc(w.spare, func(p *page) bool { return *p != page{} }) {
		return errors.New("wheel: there are too many spare pages, or one keeps a task alive")
	}
	slots := 0
	for level, l := range w.levels {
		for slot := 0; l != nil && slot < wheelSlots; slot++ {
			b := cmp.Or(l.buckets[slot], new(bucket))
			if occupied := l.occupied>>slot&1 == 1; occupied != (b.len > 0) {
				return fmt.Errorf("wheel: bucket %d of level %d has %d tasks, and occupied is %t", slot, level, b.len, occupied)
			}
			if slots += b.len; b.len > 0 {
				if err := w.checkBucket(b, level, slot); err != nil {
					return fmt.Errorf("wheel: bucket %d of level %d, which starts at %d: %w", slot, level, b.start, err)
				}
			}
		}
	}
	if slots != w.len+int(w.holeCount) {
		return fmt.Errorf("wheel: %d slots are counted as %d tasks and %d holes", slots, w.len, w.holeCount)
	}
	return nil
}

func (w *wheel) checkBucket(b *bucket, level, slot int) error {
	width, p := instant(1)<<shiftOf(level), inWheel+place(level*wheelSlots+slot)
	switch {
	case b.place != p || instant(1)<<b.shift != width || b.start%width != 0 || int(b.start/width%wheelSlots) != slot:
		return errors.New("the place, width or start does not fit the slot")
	case b.start <= w.cursor || b.start/width-w.cursor/width >= wheelSlots:
		return fmt.Errorf("it is out of reach of the cursor, %d", w.cursor)
	case b.start < w.floor || b.start-width < w.opens:
		return fmt.Errorf("the visit is %v", w.visit)
	}
	var holes []int
	for _, h := range w.holes[:w.holeCount] {
		if h.place == p {
			holes = append(holes, int(h.index))
		}
	}
	return b.check(p, b.start, holes)
}

// checkCrew needs busy workers to be in a run, and the others to be in wait.
func (q *delayQueue) checkCrew(busy int) error {
	now, next, idle := q.clock.Now(), q.next(), 0
	for w := q.followers; w != nil; w = w.next {
		switch idle++; {
		case w == q.leader || w.called || w.next != nil && w.next.prev != w:
			return errors.New("crew: a follower is on the books twice")
		case w == q.timed:
			return errors.New("crew: a follower's timer is set for the queue")
		case w.retireAt <= now:
			return fmt.Errorf("crew: at %d a follower should have retired at %d", now, w.retireAt)
		}
	}
	if q.leader != nil {
		idle++
	}
	switch {
	case q.coming != 0 || q.holds != 0:
		return fmt.Errorf("crew: %d workers never arrive, or %d holds never end", q.coming, q.holds)
	case q.workers != busy+idle:
		return fmt.Errorf("crew: %d workers, but %d busy and %d idle", q.workers, busy, idle)
	case idle > 0 && q.workers > q.limit:
		return fmt.Errorf("crew: %d workers idle, among %d with a limit of %d", idle, q.workers, q.limit)
	case q.wokeAt != 0:
		return errors.New("crew: a virtual timer was taken for a late one")
	case q.leader == nil && next != never && busy < q.limit:
		return fmt.Errorf("crew: nobody awaits %d, with %d of %d workers busy", next, busy, q.limit)
	case q.leader != nil && (q.leader != q.timed || q.leaderAt <= now || q.leaderAt > next):
		return fmt.Errorf("crew: at %d the leader awaits %d, and is needed at %d", now, q.leaderAt, next)
	}
	return nil
}
