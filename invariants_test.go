package scheduler

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"slices"
)

// The checkers in this file return the first broken invariant that they find.
// They change nothing, so they cannot hide a lost wake-up.

func (h taskHeap) checkInvariants() error {
	for i, slot := range h {
		switch t := slot.task; {
		case t.place != inHeap || int(t.index) != i:
			return fmt.Errorf("heap: the task in slot %d records place %d, index %d", i, t.place, t.index)
		case t.due != slot.due:
			return fmt.Errorf("heap: slot %d is due at %d, its task at %d", i, slot.due, t.due)
		case i > 0 && dueOrder(t, h[(i-1)/heapArity].task) < 0:
			return fmt.Errorf("heap: slot %d comes before its parent", i)
		}
	}
	if slices.ContainsFunc(h[len(h):cap(h)], func(slot heapSlot) bool { return slot.task != nil }) {
		return errors.New("heap: a slot beyond the end keeps a task alive")
	}
	return nil
}

func dueOrder(a, b *Task) int {
	return cmp.Or(cmp.Compare(a.due, b.due), cmp.Compare(a.seq, b.seq))
}

// members yields b's tasks and their indexes, except for the holes.
func (b *bag) members(holes []int) iter.Seq2[int, *Task] {
	return func(yield func(int, *Task) bool) {
		for i := range b.len {
			if !slices.Contains(holes, i) && !yield(i, *b.slot(i)) {
				return
			}
		}
	}
}

// checkInvariants wants every task to record the place at.
func (b *bag) checkInvariants(at place, holes ...int) error {
	if len(b.pages) != (b.len+pageLen-1)/pageLen {
		return fmt.Errorf("bag: %d pages for %d tasks", len(b.pages), b.len)
	}
	for i, t := range b.members(holes) {
		if t.place != at || int(t.index) != i {
			return fmt.Errorf("bag %d: the task in slot %d records place %d, index %d", at, i, t.place, t.index)
		}
	}
	if used := b.len % pageLen; used > 0 && !allNil(b.pages[len(b.pages)-1][used:]) {
		return errors.New("bag: a slot beyond the end keeps a task alive")
	}
	if !allNil(b.pages[len(b.pages):cap(b.pages)]) {
		return errors.New("bag: a dropped page is kept alive")
	}
	return nil
}

func allNil[T any](pointers []*T) bool {
	for _, p := range pointers {
		if p != nil {
			return false
		}
	}
	return true
}

func (spare sparePages) checkInvariants() error {
	if len(spare) > maxSparePages {
		return fmt.Errorf("%d spare pages", len(spare))
	}
	if slices.ContainsFunc(spare, func(p *page) bool { return *p != page{} }) {
		return errors.New("a spare page keeps a task alive")
	}
	return nil
}

func bucketPlace(level, slot int) place { return inWheel + place(level*wheelSlots+slot) }

func (w *wheel) holesAt(p place) (indexes []int) {
	for _, h := range w.holes[:w.holeCount] {
		if h.place == p {
			indexes = append(indexes, int(h.index))
		}
	}
	return indexes
}

func (w *wheel) checkInvariants() error {
	if w.holeCount >= maxHoles || w.holeCount > 0 && w.len < smallWheel {
		return fmt.Errorf("wheel: %d holes among %d tasks", w.holeCount, w.len)
	}
	slots, tasks := 0, 0
	for level, l := range w.levels {
		for slot := 0; l != nil && slot < wheelSlots; slot++ {
			b := &l.buckets[slot]
			if occupied := l.occupied>>slot&1 == 1; occupied != (b.len > 0) {
				return fmt.Errorf("wheel: bucket %d of level %d has %d tasks, and occupied is %t", slot, level, b.len, occupied)
			}
			if b.len == 0 {
				continue
			}
			n, err := w.checkBucket(b, level, slot)
			if err != nil {
				return fmt.Errorf("wheel: bucket %d of level %d, which starts at %d: %w", slot, level, b.start, err)
			}
			slots, tasks = slots+b.len, tasks+n
		}
	}
	if tasks != w.len || slots != w.len+int(w.holeCount) {
		return fmt.Errorf("wheel: %d tasks in %d slots, counted as %d and %d holes", tasks, slots, w.len, w.holeCount)
	}
	return w.spare.checkInvariants()
}

func (w *wheel) checkBucket(b *bucket, level, slot int) (tasks int, err error) {
	width, at := instant(1)<<shiftOf(level), bucketPlace(level, slot)
	switch {
	case b.start%width != 0 || int(b.start/width%wheelSlots) != slot:
		return 0, errors.New("the start does not fit the slot")
	case b.start <= w.cursor || b.start/width-w.cursor/width >= wheelSlots:
		return 0, fmt.Errorf("it is out of reach of the cursor, %d", w.cursor)
	case b.start < w.floor || b.start-width < w.opens:
		return 0, fmt.Errorf("floor is %d and opens is %d", w.floor, w.opens)
	}
	holes := w.holesAt(at)
	for _, t := range b.members(holes) {
		if tasks++; t.due < b.start {
			return 0, fmt.Errorf("a task is due at %d", t.due)
		}
	}
	return tasks, b.checkInvariants(at, holes...)
}

func (set *laneSet) checkInvariants() error {
	if set == nil {
		return nil
	}
	if set.drained >= len(set.lanes) || set.opens > set.floor {
		return fmt.Errorf("lanes: %d of %d drained, opens %d, floor %d", set.drained, len(set.lanes), set.opens, set.floor)
	}
	for i := range set.lanes {
		if err := set.checkLane(i); err != nil {
			return fmt.Errorf("lane %d: %w", i, err)
		}
	}
	return nil
}

func (set *laneSet) checkLane(i int) error {
	l := &set.lanes[i]
	l.mu.Lock()
	defer l.mu.Unlock()
	if i < set.drained && (l.set != nil || l.tasks.len > 0 || l.stopped > 0) {
		return errors.New("it counts as drained, but is open or not empty")
	}
	for _, t := range l.tasks.members(nil) {
		if !t.inLane || t.lane != l || t.state != waiting || t.due < set.floor || t.extras().plan != nil {
			return fmt.Errorf("the task due at %d does not belong here", t.due)
		}
	}
	return cmp.Or(l.tasks.checkInvariants(nowhere), l.spare.checkInvariants())
}

// checkInvariants needs the lock, and every worker blocked: busy of them in a
// run, the others in wait.
func (q *delayQueue) checkInvariants(busy int) error {
	return cmp.Or(q.heap.checkInvariants(), q.wheel.checkInvariants(), q.lanes.Load().checkInvariants(), q.checkCrew(busy))
}

func (q *delayQueue) checkCrew(busy int) error {
	now, next, idle := q.clock.now(), q.next(), len(q.followers)
	if q.leader != nil {
		idle++
	}
	if set := q.lanes.Load(); set != nil {
		// A task that left its lane for the wheel counts on the lanes' wake-up.
		next = min(set.opens, q.heap.due())
	}
	switch {
	case q.coming != 0 || q.roused != nil || q.afterUnlock != nil:
		return fmt.Errorf("crew: %d workers never arrive, or an unlock left its work undone", q.coming)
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
	case q.leader != nil && q.leader.retireAt <= now && q.len() == 0 && q.lanes.Load() == nil:
		return fmt.Errorf("crew: at %d the leader of an empty queue should have retired at %d", now, q.leader.retireAt)
	}
	for i, w := range q.followers {
		switch {
		case w == q.leader || w.called || slices.Index(q.followers, w) != i:
			return errors.New("crew: a follower is on the books twice")
		case w == q.timed, q.idleTimeout == 0 && w.timer.Stop():
			return errors.New("crew: a follower's timer is for its idle timeout and nothing else")
		case w.retireAt <= now:
			return fmt.Errorf("crew: at %d a follower should have retired at %d", now, w.retireAt)
		}
	}
	return nil
}

// heldTasks yields the tasks outside the lanes, kept entries too. It needs the lock.
func (s *Scheduler) heldTasks(yield func(*Task) bool) {
	each := func(b *bag, holes ...int) bool {
		for _, t := range b.members(holes) {
			if !yield(t) {
				return false
			}
		}
		return true
	}
	for _, w := range s.workers {
		if w.run != nil && !yield(w.run.task) {
			return
		}
	}
	for _, slot := range s.queue.heap {
		if !yield(slot.task) {
			return
		}
	}
	for level, l := range s.queue.wheel.levels {
		for slot := 0; l != nil && l.occupied>>slot != 0; slot++ {
			if b := &l.buckets[slot].bag; b.len > 0 && !each(b, s.queue.wheel.holesAt(bucketPlace(level, slot))...) {
				return
			}
		}
	}
	_ = each(&s.paused) && each(&s.blocked)
}

// checkInvariants is for a scheduler in a bubble, after synctest.Wait.
func (s *Scheduler) checkInvariants() error {
	s.queue.mu.Lock()
	defer s.queue.mu.Unlock()
	return cmp.Or(
		s.queue.checkInvariants(s.running),
		s.paused.checkInvariants(inPaused),
		s.blocked.checkInvariants(inBlocked),
		s.checkWorkerList(),
		s.checkBooks(),
	)
}

func (s *Scheduler) checkWorkerList() error {
	if len(s.workers) != s.queue.workers {
		return fmt.Errorf("%d workers are listed, and the crew counts %d", len(s.workers), s.queue.workers)
	}
	for i, w := range s.workers {
		switch {
		case w.index != i:
			return fmt.Errorf("worker %d records index %d", i, w.index)
		case w.run == nil && w.fn != nil:
			return fmt.Errorf("idle worker %d keeps a function alive", i)
		case w.run != nil && (w.run.task.state != running || int(w.run.task.index) != i):
			return fmt.Errorf("the task of worker %d has state %d and index %d", i, w.run.task.state, w.run.task.index)
		}
	}
	return nil
}

func (s *Scheduler) checkBooks() error {
	var active, kept, wall int
	for t := range s.heldTasks {
		p := t.extras().plan
		switch {
		case t.inLane || t.state == fresh || (t.state == running) != (t.place == nowhere):
			return fmt.Errorf("a task in state %d is in place %d", t.state, t.place)
		case t.state.final() && (!t.place.queued() || t.fn != nil || p != nil):
			return errors.New("a finished task is set aside, or keeps its function or plan")
		case t.state == waiting && (t.place == inPaused) != (p != nil && p.paused):
			return fmt.Errorf("a task in place %d disagrees about being paused", t.place)
		case t.state.final():
			kept++
		case t.state == running:
			active++
		}
		if p != nil && p.wall != nil {
			wall++
		}
	}
	switch {
	case active != s.running || kept != s.kept || wall != s.wall.tasks:
		return fmt.Errorf("running, kept and wall-clock tasks are %d, %d and %d, but counted as %d, %d and %d",
			active, kept, wall, s.running, s.kept, s.wall.tasks)
	case s.successors < 0 || s.successors > min(s.running, s.blocked.len+s.paused.len):
		return fmt.Errorf("%d successors", s.successors)
	case s.queue.sweeping || s.queue.trail != nil:
		return errors.New("a sweep never ended")
	case s.queue.lanes.Load() != nil && (s.IsShutdown() || s.policy.KeepCanceled):
		return errors.New("lanes are open after a shutdown, or under KeepCanceled")
	}
	return nil
}
