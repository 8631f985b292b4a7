package scheduler

import (
	"slices"
	"time"

	"github.com/scheduler/scheduler/internal/alarm"
)

// A crew is the leader-follower half of the delay queue. Of the workers that
// have nothing to do, one, the leader, awaits the queue's next deadline; the
// followers wait to be called. A follower is promoted by arming its timer, which
// spares a wake-up for every run.
//
// Invariant, whenever the lock is free and the queue has a deadline: the leader
// awaits it or an earlier one, or a worker is on its way to take, or all limit
// workers are busy. signal restores it. (A task adopted from a lane may bring the
// next move forward unsignaled; the lanes' own deadline precedes its due time.)
type crew struct {
	workers int // goroutines, busy or not
	limit   int
	spawn   func() // starts a goroutine that calls arrive, then take

	leader    *waiter
	timed     *waiter // whose timer is set for leaderAt: the leader, or the last one while it runs a task
	leaderAt  instant
	followers []*waiter // the most recently idle last
	coming    int       // workers called or spawned that have yet to arrive
	roused    doorbell  // to be poked after unlocking

	idleTimeout time.Duration
	alarm       alarm.Alarm
	wokeAt      instant // when a real timer last woke the leader; 0 in virtual time
	taken       int64   // tasks taken since
}

// A waiter is a worker, as the queue sees it. Any wake-up may be spurious.
type waiter struct {
	wake     doorbell
	timer    *time.Timer
	called   bool // counted in crew.coming
	retireAt instant
}

const (
	// A wait longer than twice coarseLead first ends that much early, without
	// the alarm. The kernel may stretch a long sleep by up to 100 ms.
	coarseLead = 250 * time.Millisecond

	// Dense deadlines share a wake-up: each task taken since the last one
	// puts off the next by gapPerTask, up to maxGap.
	gapPerTask = 4 * time.Microsecond
	maxGap     = 400 * time.Microsecond
)

func (c *crew) hasFreeWorker() bool {
	return c.leader != nil || c.coming > 0 || len(c.followers) > 0
}

// signal makes sure that a worker will meet the queue's next deadline.
func (q *delayQueue) signal(now instant) {
	if q.coming > 0 {
		return
	}
	at := q.next()
	switch {
	case at == never && q.leader == nil:
		return
	case !q.hasFreeWorker():
		if q.workers < q.limit {
			q.workers++
			q.coming++
			q.spawn()
		}
		return
	case at <= now && len(q.followers) > 0: // the leader's timer can stay as it is
		q.call(q.popFollower())
		return
	case q.leader == nil:
		q.leader = q.popFollower()
	case at == never:
		at = q.leader.retireAt
	}
	if at <= now {
		q.call(q.leader)
		q.leader = nil
	} else if q.leader != q.timed || at < q.leaderAt || q.leaderAt <= now {
		q.armLeader(at)
	}
}

func (c *crew) popFollower() *waiter {
	n := len(c.followers) - 1
	w := c.followers[n]
	c.followers[n], c.followers = nil, c.followers[:n]
	return w
}

func (q *delayQueue) armLeader(at instant) {
	if q.timed != nil && q.timed != q.leader {
		q.timed.timer.Stop()
	}
	now := q.clock.now() // the caller's reading may be old
	at = max(at, now)
	q.timed, q.leaderAt = q.leader, at
	if q.wokeAt > 0 {
		at = max(at, q.wokeAt.add(min(time.Duration(q.taken)*gapPerTask, maxGap)))
	}
	d := time.Duration(at - now)
	if d > 2*coarseLead {
		q.leaderAt = at - instant(coarseLead)
		q.leader.timer.Reset(d - coarseLead)
		return
	}
	q.leader.timer.Reset(d)
	q.alarm.Set(d) // second, so that it rings when the timer is already due
}

func (c *crew) call(w *waiter) {
	w.called = true
	c.coming++
	if c.roused != nil {
		c.roused.poke()
	}
	c.roused = w.wake
}

// release lets the leader of an emptied queue retire in its own time, rather
// than at the deadline of a task that is gone.
func (q *delayQueue) release() {
	if q.leader != nil && q.leader.retireAt < q.leaderAt {
		q.signal(q.clock.now())
	}
}

// setLimit resizes the pool. Busy workers beyond the limit exit when they next take.
func (q *delayQueue) setLimit(n int) {
	q.limit = n
	if q.workers > n {
		for _, w := range q.followers {
			q.call(w)
		}
		if q.leader != nil {
			q.call(q.leader)
		}
		q.leader, q.followers = nil, nil
	}
	q.signal(q.clock.now())
}

// wait parks w, as the leader if there is none, and returns the time of waking.
func (q *delayQueue) wait(w *waiter, now instant) instant {
	if w.wake == nil {
		w.wake = make(doorbell, 1)
		w.timer = time.AfterFunc(time.Hour, w.wake.poke) // cheaper to wait for than a select
		w.timer.Stop()
	}
	q.followers = append(q.followers, w)
	if q.signal(now); w != q.leader {
		q.standDown(w)
		if w.retireAt != never {
			w.timer.Reset(time.Duration(w.retireAt - now))
		}
	}
	q.unlock()
	<-w.wake
	q.mu.Lock()
	now = q.clock.now()
	q.arrive(w, now)
	return now
}

// standDown stops w's timer if it is still set for the queue.
func (c *crew) standDown(w *waiter) {
	if w == c.timed {
		w.timer.Stop()
		c.timed = nil
	}
}

// arrive takes a worker that has just woken or started off the books.
func (c *crew) arrive(w *waiter, now instant) {
	switch {
	case w.called:
		w.called = false
		c.coming--
	case w == c.leader:
		c.leader, c.wokeAt, c.taken = nil, 0, 0
		if now > c.leaderAt { // a virtual timer is never late
			c.wokeAt = now
		}
	default:
		i := slices.Index(c.followers, w)
		c.followers = slices.Delete(c.followers, i, i+1)
	}
}

// A doorbell wakes one worker. It points to nothing else, since the runtime may
// hold on to a stopped timer's function for a while.
type doorbell chan struct{}

func (d doorbell) poke() {
	select {
	case d <- struct{}{}:
	default:
	}
}
