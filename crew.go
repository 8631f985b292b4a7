package scheduler

import (
	"time"

	"github.com/scheduler/scheduler/internal/alarm"
)

// A crew is the leader-follower half of the delay queue. Of the workers that
// have nothing to do, one, the leader, has its timer set for the queue's next
// deadline. The others, the followers, wait to be called. A follower is promoted
// by setting its timer, without waking it, which spares a wake-up for every run.
//
// Invariant, whenever the central lock is free and the queue has a deadline: the
// leader awaits it or an earlier one, or a worker is on its way to take, or all
// limit workers are busy. signal restores it. On the real clock, dense deadlines
// may put the leader off by up to maxGap. The central lock guards the crew.
type crew struct {
	workers int // goroutines, busy or not
	limit   int
	coming  int    // workers that will take without being called again
	spawn   func() // starts a goroutine that calls arrive, and then take

	leader    *waiter
	followers *waiter // a list, the most recently idle first
	timed     *waiter // whose timer is set for the queue: the leader, or the last one while it runs a task
	leaderAt  instant // the deadline that the timer is set for
	ringsAt   instant // when it fires, which a gap can make later
	wokeAt    instant // when a real timer last woke the leader; 0 in virtual time
	taken     int64   // tasks taken since wokeAt
	dense     bool    // the wake-up before that one was just before it, and served many tasks

	alarm alarm.Alarm
}

// A waiter is a worker, as the queue sees it. Any wake-up may be spurious.
type waiter struct {
	wake       doorbell
	timer      *time.Timer
	prev, next *waiter // among the followers
	called     bool    // counted in crew.coming
	retireAt   instant
}

const (
	// A wait longer than twice coarseLead first ends that much early, without
	// the alarm, because the kernel may stretch a long sleep by up to 100 ms.
	coarseLead = 250 * time.Millisecond

	// Dense deadlines share a wake-up: each task taken since the last one
	// puts off the next by gapPerTask, up to maxGap. A wake-up costs over 10 µs of
	// CPU, so without that 100,000 runs a second would keep a core busy.
	gapPerTask = 50 * time.Microsecond
	maxGap     = 400 * time.Microsecond
	denseBatch = 32
)

func (c *crew) hasFreeWorker() bool {
	return c.leader != nil || c.coming > 0 || c.followers != nil
}

// signal makes sure that a worker will meet the queue's next deadline.
func (q *delayQueue) signal(now instant) {
	if q.coming == 0 {
		q.summon(now)
	}
}

// summon is signal where no worker is on its way.
func (q *delayQueue) summon(now instant) {
	if q.workers >= q.limit && !q.hasFreeWorker() {
		return
	}
	at := q.next()
	switch {
	case at == never && q.leader == nil:
		return
	case !q.hasFreeWorker():
		q.workers++
		q.coming++
		q.spawn()
		return
	case q.leader != nil && q.leader == q.timed && q.ringsAt <= now:
		// The timer is about to wake the leader. In a busy process that is sooner
		// than a call could, since a timer's goroutine goes to the front of the line.
		return
	case at <= now && q.followers != nil: // the leader's timer can stay as it is
		q.call(q.unfollow(q.followers))
		return
	case q.leader == nil:
		q.leader = q.unfollow(q.followers)
	case at == never:
		at = q.leader.retireAt
	}
	if at <= now {
		q.call(q.leader)
		q.leader = nil
	} else if q.leader != q.timed || at < q.leaderAt {
		q.armLeader(at)
	}
}

// relieve is signal for a worker that has just taken a task that was due at due.
// While deadlines are dense, a second worker would mostly contend with the first,
// so it comes at the end of the gap, when one is needed in any case.
// A task that is later than a gap explains shows that one worker is not enough.
func (q *delayQueue) relieve(due, now instant) {
	q.taken++
	at := q.wokeAt.Add(maxGap)
	if !q.dense || now >= min(at, due.Add(2*maxGap)) || q.leader == nil && q.followers == nil {
		q.signal(now)
		return
	}
	if q.leader == nil {
		q.leader = q.unfollow(q.followers)
	}
	if q.leader != q.timed || q.ringsAt > at {
		q.armLeader(at)
	}
}

func (c *crew) follow(w *waiter) {
	if w.next = c.followers; w.next != nil {
		w.next.prev = w
	}
	c.followers = w
}

func (c *crew) unfollow(w *waiter) *waiter {
	if w.prev != nil {
		w.prev.next = w.next
	} else {
		c.followers = w.next
	}
	if w.next != nil {
		w.next.prev = w.prev
	}
	w.prev, w.next = nil, nil
	return w
}

func (q *delayQueue) armLeader(at instant) {
	now := q.clock.Now() // the caller's reading may be old
	at = max(at, now)
	ringsAt := at
	if q.wokeAt > 0 {
		ringsAt = max(at, q.wokeAt.Add(min(time.Duration(q.taken)*gapPerTask, maxGap)))
	}
	if q.leaderAt = at; q.timed == q.leader && q.ringsAt == ringsAt {
		return
	}
	if q.timed != nil && q.timed != q.leader {
		q.timed.timer.Stop()
	}
	q.timed, q.ringsAt = q.leader, ringsAt
	d := time.Duration(q.ringsAt - now)
	if d > 2*coarseLead {
		q.leaderAt = at - instant(coarseLead)
		q.ringsAt = q.leaderAt
		q.leader.timer.Reset(d - coarseLead)
		return
	}
	q.leader.timer.Reset(d)
	q.alarm.Set(d) // second, so that it rings when the timer is already due
}

// call wakes w, once the central lock is released.
func (q *delayQueue) call(w *waiter) {
	w.called = true
	q.coming++
	q.home.ringLater(w.wake)
}

// setLimit resizes the pool. Busy workers beyond the limit exit when they next take.
func (q *delayQueue) setLimit(n int) {
	q.limit = n
	if q.workers > n {
		for q.followers != nil {
			q.call(q.unfollow(q.followers))
		}
		if q.leader != nil {
			q.call(q.leader)
			q.leader = nil
		}
	}
	q.signal(q.clock.Now())
}

// wait parks w, as the leader if there is none, and returns the time of waking.
func (q *delayQueue) wait(w *waiter, now instant) instant {
	if w.wake == nil {
		w.wake = make(doorbell, 1)
		w.timer = time.AfterFunc(time.Hour, w.wake.ring) // cheaper to wait for than a select
		w.timer.Stop()
	}
	if w == q.timed && q.ringsAt <= now {
		q.timed = nil // its timer fired while it ran a task, so that says nothing of how late timers are
	}
	q.follow(w)
	if q.signal(now); w != q.leader {
		q.standDown(w)
		if w.retireAt != never {
			w.timer.Reset(time.Duration(w.retireAt - now))
		}
	}
	q.unlock()
	<-w.wake
	now = q.lockAt(&q.home, q.clock.Now())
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
	if w == c.timed && c.ringsAt <= now {
		c.timed = nil // this wake-up may have used up the timer's
	}
	switch {
	case w.called:
		w.called = false
		c.coming--
	case w == c.leader:
		c.dense = c.taken >= denseBatch && c.wokeAt > 0 && now < c.wokeAt.Add(2*maxGap)
		c.leader, c.wokeAt, c.taken = nil, 0, 0
		if now > c.leaderAt { // a virtual timer is never late
			c.wokeAt = now
		}
	default:
		c.unfollow(w)
	}
}

// retire takes a worker that is about to exit off the books.
func (q *delayQueue) retire(w *waiter, now instant) {
	q.workers--
	if q.standDown(w); w.timer != nil {
		w.timer.Stop()
	}
	q.signal(now)
}

// A doorbell wakes one goroutine. It points to nothing else, since the runtime
// may hold on to a stopped timer's function for a while.
type doorbell chan struct{}

func (d doorbell) ring() {
	select {
	case d <- struct{}{}:
	default:
	}
}
