package pgclaim

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/scheduler/scheduler"
)

const (
	// pollInterval is the time between looks for requests and for ended leases. It
	// is under the second of idleness after which pgxpool adds a ping.
	pollInterval = 750 * time.Millisecond

	// reportInterval is the least time between reports of a lasting problem.
	reportInterval = 5 * time.Second
)

// A loop is the one goroutine that serves all the jobs of a Claimer, for as long
// as there are any. Each pass has these parts:
//
//  1. Review: see to tasks that have ended or found no worker, and retire stopped jobs.
//  2. Hold: renew leases and record the ends of runs, in one statement (hold.go).
//  3. Read the rows of jobs that are due, and plan a step for each (plan.go).
//  4. Save: write those steps in one statement, and start the slots that it won (round.go).
//
// Other goroutines only set a flag or an atomic and poke the loop. A statement
// is never canceled by a stop, so the loop learns of every claim that it wins.
type loop struct {
	config
	claimer *Claimer
	link    link
	poked   chan struct{}

	jobs     []*Job
	hosts    map[*scheduler.Scheduler]*host
	contexts map[<-chan struct{}]*contextWatch

	nap        time.Duration // until the next pass
	wallNow    int64         // the wall clock at the last pass
	pollAt     time.Time
	retryAt    time.Time // no statement before this, after failures
	failures   int       // passes in a row in which a statement failed
	quietUntil time.Time // no report of a failed statement before this
	reachedAt  time.Time // when a statement last succeeded
	settledAt  time.Time // when the database will have been reachable for the grace time
	lastChance *claim    // the latest claim on a slot that one more crash would end
}

// A contextWatch pokes the loop when a CancelWith context ends. The jobs that
// share a context share its watch.
type contextWatch struct {
	jobs int
	stop func() bool
}

func newLoop(c *Claimer, conf config) *loop {
	return &loop{
		config:   conf,
		claimer:  c,
		link:     link{config: conf, pool: c.Pool},
		poked:    make(chan struct{}, 1),
		hosts:    map[*scheduler.Scheduler]*host{},
		contexts: map[<-chan struct{}]*contextWatch{},
	}
}

// poke asks for another pass. Any goroutine may call it.
func (l *loop) poke() {
	select {
	case l.poked <- struct{}{}:
	default:
	}
}

// wakeIn asks for another pass after at most d.
func (l *loop) wakeIn(d time.Duration) { l.nap = min(l.nap, d) }

func (l *loop) run() {
	for {
		for _, j := range l.claimer.takeArrivals(len(l.jobs) == 0) {
			l.admit(j)
		}
		if len(l.jobs) == 0 {
			return
		}
		l.nap = pollInterval
		if l.review(); len(l.jobs) == 0 {
			continue
		}
		if wait := time.Until(l.retryAt); wait > 0 {
			l.wakeIn(wait)
		} else if err := l.exchange(); err != nil {
			l.failed(err)
		} else {
			l.failures = 0
		}
		if l.nap > 0 {
			select {
			case <-l.poked:
			case <-time.After(l.nap):
			}
		}
	}
}

func (l *loop) admit(j *Job) {
	if l.hosts[j.s] == nil {
		l.hosts[j.s] = newHost(j)
	}
	j.host, j.rank, j.wake = l.hosts[j.s], rand.Uint32(), j.since
	j.host.jobs++
	if ctx := j.planner.CancelWith; ctx != nil {
		if l.contexts[ctx.Done()] == nil {
			l.contexts[ctx.Done()] = &contextWatch{stop: context.AfterFunc(ctx, l.poke)}
		}
		l.contexts[ctx.Done()].jobs++
	}
	l.jobs = append(l.jobs, j)
}

// review does all that needs no database.
func (l *loop) review() {
	now := time.Now()
	for _, h := range l.hosts {
		h.draining = h.s.IsShutdown()
	}
	steppedBack := now.UnixNano() < l.wallNow
	l.wallNow = now.UnixNano()
	var ended []*Job
	l.jobs = slices.DeleteFunc(l.jobs, func(j *Job) bool {
		if steppedBack {
			j.wake = min(j.wake, l.wallNow)
		}
		if c := j.claim; c != nil && c.state == stateRunning {
			c.review(now)
		}
		if c := j.claim; c != nil && c.state != stateRunning && c.superseded {
			j.release()
		}
		if !j.ending() || !l.letGo(j, now) {
			return false
		}
		ended = append(ended, j)
		return true
	})
	if len(l.jobs) == 0 {
		l.link.close()
	}
	for _, j := range ended {
		l.retire(j)
	}
}

func (l *loop) retire(j *Job) {
	l.claimer.markListed(j)
	if ctx := j.planner.CancelWith; ctx != nil {
		watch := l.contexts[ctx.Done()]
		if watch.jobs--; watch.jobs == 0 {
			watch.stop()
			delete(l.contexts, ctx.Done())
		}
	}
	h := j.host
	if h.jobs--; h.jobs == 0 {
		close(h.gone)
		delete(l.hosts, j.s)
	}
	if j.lastWords {
		h.post(func() { close(j.done) })
	} else {
		close(j.done)
	}
	h.post(j.feed.Close) // so the scheduler terminates only after the job's reports
}

// send runs a statement, and keeps track of how long the database has been
// reachable. A long gap, as after a suspend, counts as an outage.
func (l *loop) send(what string, st statement) error {
	l.wakeIn(0) // the result may call for more
	holding := slices.ContainsFunc(l.jobs, func(j *Job) bool { return j.claim != nil })
	if err := l.link.run(st, holding); err != nil {
		l.reachedAt = time.Time{}
		return fmt.Errorf("pgclaim: %s: %w", what, err)
	}
	now := time.Now()
	if now.Sub(l.reachedAt) > l.grace()+pollInterval {
		l.settledAt = now.Add(l.grace())
	}
	l.reachedAt = now
	return nil
}

// failed reports a failed statement once to each scheduler. The first is tried
// again at once, since another connection may well work.
func (l *loop) failed(err error) {
	now := time.Now()
	if l.failures++; l.failures > 1 {
		l.retryAt = now.Add(l.retry())
	}
	if now.Before(l.quietUntil) {
		return
	}
	l.quietUntil = now.Add(min(l.beat(), reportInterval))
	told := map[*host]bool{}
	for _, j := range l.jobs {
		if !told[j.host] {
			told[j.host] = true
			j.host.post(func() { j.feed.Report("pgclaim", err) })
		}
	}
}
