package scheduler

import (
	"context"
	"hash/maphash"
	"sync"

	"github.com/scheduler/scheduler/internal/table"
)

// A group is the unfinished tasks that one CancelWith context cancels. They share
// one registration on it, so that its end costs one goroutine. The lock of its
// stripe guards it.
type group struct {
	stripe     *groupStripe
	done       <-chan struct{} // identifies the context
	ring       member          // the head of a circular list
	unregister func() bool
}

// A member is a task's link in its group.
type member struct {
	prev, next *member // nil once it has left
	group      *group
	task       *Task
}

// A groupTable finds the group of a context. It is striped, so that the tasks of
// different contexts seldom meet at a lock.
type groupTable [32]groupStripe

type groupStripe struct {
	mu     sync.Mutex // taken after a shard's lock
	groups table.Table[<-chan struct{}, *group]
	_      [40]byte // to a cache line
}

// hashSeed spreads contexts over stripes, and keys over shards.
var hashSeed = maphash.MakeSeed()

func (s *Scheduler) stripeOf(done <-chan struct{}) *groupStripe {
	if s.groups.Load() == nil {
		s.groups.CompareAndSwap(nil, new(groupTable))
	}
	stripes := s.groups.Load()
	return &stripes[maphash.Comparable(hashSeed, done)%uint64(len(stripes))]
}

// bind makes the end of ctx cancel the fresh task t. No lock may be held.
func (t *Task) bind(ctx context.Context) {
	done := ctx.Done()
	if t.followContext() != nil || done == nil {
		return
	}
	stripe, m := t.scheduler().stripeOf(done), &member{task: t}
	sh := t.lock()
	if t.state.final() { // a hook has stopped it
		sh.unlock()
		return
	}
	t.needMore().member = m
	g, isNew := stripe.join(m, done)
	sh.unlock()
	if !isNew {
		return
	}

	unregister := context.AfterFunc(ctx, func() { g.cancel(canceledBy(context.Cause(ctx))) })
	stripe.mu.Lock()
	empty := g.empty()
	g.unregister = unregister
	stripe.mu.Unlock()
	if empty {
		unregister()
	}
}

func (stripe *groupStripe) join(m *member, done <-chan struct{}) (g *group, isNew bool) {
	stripe.mu.Lock()
	defer stripe.mu.Unlock()
	if g = stripe.groups.Get(done); g == nil {
		g, isNew = &group{stripe: stripe, done: done}, true
		g.ring.prev, g.ring.next = &g.ring, &g.ring
		stripe.groups.Put(done, g)
	}
	m.group, m.prev, m.next = g, g.ring.prev, &g.ring
	m.prev.next, m.next.prev = m, m
	return g, isNew
}

func (g *group) empty() bool { return g.ring.next == &g.ring }

// unlink takes m out of its group, and reports whether that emptied the group.
// It needs the stripe's lock.
func (m *member) unlink() bool {
	if m.next == nil {
		return false
	}
	m.prev.next, m.next.prev, m.prev, m.next = m.next, m.prev, nil, nil
	if !m.group.empty() {
		return false
	}
	m.group.stripe.groups.Delete(m.group.done)
	return true
}

// leave is called under the lock of sh, the shard of m's task, when the task ends.
func (m *member) leave(sh *shard) {
	g := m.group
	g.stripe.mu.Lock()
	defer g.stripe.mu.Unlock()
	if unregister := g.unregister; m.unlink() && unregister != nil {
		sh.later(func() { unregister() }) // it may call the user's context
	}
}

// cancel cancels the newest task first, so that no key's run is stopped before
// the one that waits for it.
func (g *group) cancel(reason error) {
	for {
		g.stripe.mu.Lock()
		m := g.ring.prev
		if m == &g.ring {
			g.stripe.mu.Unlock()
			return
		}
		m.unlink()
		g.stripe.mu.Unlock()

		sh := m.task.lock()
		m.task.cancel(reason)
		sh.unlock()
	}
}

// endedBy returns why c's CancelWith context has ended, or nil.
func (c *config) endedBy() error {
	if ctx := c.rare.cancelWith; ctx != nil && ctx.Err() != nil {
		return canceledBy(context.Cause(ctx))
	}
	return nil
}

// followContext cancels t if its CancelWith context has ended, and then returns
// the reason. The context tells of its end on another goroutine, some time
// later, so workers ask too. No lock may be held.
func (t *Task) followContext() error {
	if t.config.rare.cancelWith == nil {
		return nil
	}
	reason := t.config.endedBy()
	if reason != nil {
		sh := t.lock()
		t.cancel(reason)
		sh.unlock()
	}
	return reason
}
