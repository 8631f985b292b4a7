package scheduler

import "context"

// CancelWith cancels the task when ctx ends, and no attempt begins after that.
// The task's error matches [ErrCanceled] and the context's cause. One context
// can cancel a group of tasks. If it has ended already, the scheduling call
// returns a [Canceled] task and no error.
func CancelWith(ctx context.Context) TaskOption {
	return func(x *extras) error {
		if ctx == nil {
			return invalid("CancelWith: ctx is nil")
		}
		x.edit().cancelWith = ctx
		return nil
	}
}

// A group is the tasks that were scheduled in a row with one CancelWith context.
// They share a registration, so that its end costs one goroutine, not one each.
// It is guarded by the lock.
type group struct {
	done       <-chan struct{} // identifies the context
	ring       member          // the head of a circular list
	unregister func() bool
}

type member struct {
	prev, next *member
	group      *group
	task       *Task
}

func (g *group) empty() bool { return g.ring.next == &g.ring }

// bind makes the end of its CancelWith context cancel the fresh task t.
func (s *Scheduler) bind(t *Task, f *features) {
	ctx := f.cancelWith
	done := ctx.Done()
	if t.followContext() != nil || done == nil {
		return
	}
	m := &member{task: t}
	s.queue.mu.Lock()
	g, isNew := s.lastGroup, s.lastGroup == nil || s.lastGroup.done != done
	if isNew {
		g = &group{done: done}
		g.ring.prev, g.ring.next, s.lastGroup = &g.ring, &g.ring, g
	}
	m.group, m.prev, m.next = g, g.ring.prev, &g.ring
	m.prev.next, m.next.prev, f.member = m, m, m
	if t.state.final() { // stopped by a hook
		s.unbind(f)
	}
	s.queue.unlock()
	if !isNew {
		return
	}
	unregister := context.AfterFunc(ctx, func() { s.cancelGroup(g, canceledBy(context.Cause(ctx))) })
	s.queue.mu.Lock()
	g.unregister = unregister
	s.dropIfEmpty(g)
	s.queue.unlock()
}

// unbind needs the lock.
func (s *Scheduler) unbind(f *features) {
	if m := f.member; m != nil {
		m.prev.next, m.next.prev, f.member = m.next, m.prev, nil
		s.dropIfEmpty(m.group)
	}
}

func (s *Scheduler) dropIfEmpty(g *group) {
	if !g.empty() {
		return
	}
	if s.lastGroup == g {
		s.lastGroup = nil
	}
	if g.unregister != nil {
		s.queue.afterUnlock = append(s.queue.afterUnlock, g.unregister)
		g.unregister = nil
	}
}

func (s *Scheduler) cancelGroup(g *group, reason error) {
	s.queue.mu.Lock()
	for n := 1; !g.empty(); n++ {
		t := g.ring.next.task
		s.unbind(t.extras().features)
		s.interrupt(t, reason)
		if s.stop(t, reason); n%sliceLen == 0 {
			s.yield()
		}
	}
	s.queue.unlock()
}

// followContext cancels t if its CancelWith context has ended, and then returns
// the reason. The context tells of its end on another goroutine, some time
// later, so workers ask too.
func (t *Task) followContext() error {
	ctx := t.extras().cancelWith
	if ctx == nil || ctx.Err() == nil {
		return nil
	}
	reason := canceledBy(context.Cause(ctx))
	t.cancel(reason, true)
	return reason
}
