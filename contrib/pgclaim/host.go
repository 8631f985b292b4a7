package pgclaim

import (
	"fmt"
	"sync"
	"time"

	"github.com/scheduler/scheduler"
)

const (
	// quickRun is the longest time from claim to end that speaks for claiming ahead.
	quickRun = 200 * time.Millisecond

	// maxAhead bounds the slots that are claimed without a free worker.
	maxAhead = 1000

	// courtesy is how long a replica without a free worker leaves a slot to the
	// others. It is longer than the time between their polls.
	courtesy = time.Second
)

// A seat is the ground on which a replica claims a slot. A slot should go to a
// replica that can start it, but one round trip for each free worker would be too
// slow for thousands of short runs, and a scheduler that is always busy with
// other tasks must still get its turn.
type seat int

const (
	seatNone  seat = iota
	seatFree       // a worker is free
	seatAhead      // the latest runs were quick, so one soon will be
	seatQueue      // other tasks have the workers, and no replica has taken the slot
)

// patience is how long a claimed slot may wait for a worker before it is handed
// back. In the queue it doubles each time, so that it outgrows any queue that moves.
func (s seat) patience(withdrawn int) time.Duration {
	if s == seatQueue {
		return 5 * time.Second << min(withdrawn, 16)
	}
	return 2 * quickRun
}

// A host is the loop's view of one scheduler.
type host struct {
	s        *scheduler.Scheduler
	jobs     int
	draining bool
	gone     chan struct{} // closed when the last job has left

	// The loop counts these anew before each read.
	queued, running int // among the claims
	due             []*Job
	free, room      int // seats of the first kind, and of the first two
	turns           int // seats of the last kind

	ahead int // grows by one with each quick run, and so doubles with each round

	movedAt time.Time // when a slot was last claimed, or a claim's task last ended
	stalled bool      // a stall has been warned of, and no task has ended since

	mu       sync.Mutex
	messages []func() // the first is being delivered
}

func newHost(j *Job) *host {
	h := &host{s: j.s, gone: make(chan struct{})}
	draining, l := j.feed.Draining(), j.loop
	go func() {
		select {
		case <-draining:
			l.poke()
		case <-h.gone:
		}
	}()
	return h
}

// countSeats works out how many slots may be claimed now.
func (h *host) countSeats() {
	stats := h.s.Stats()
	h.free = max(stats.Workers-stats.Running, 0) - h.queued
	h.room = h.free + h.ahead
	h.turns = stats.Workers - h.running - h.queued
}

// seatFor returns the seat that a job would get, which has been due for so long.
func (h *host) seatFor(waited time.Duration) seat {
	switch {
	case h.free > 0:
		return seatFree
	case h.room > 0:
		return seatAhead
	case h.turns > 0 && waited >= courtesy:
		return seatQueue
	}
	return seatNone
}

func (h *host) takeSeat() {
	h.free, h.room, h.turns = h.free-1, h.room-1, h.turns-1
	h.movedAt = time.Now()
}

// mayBeStalled reports whether a job that has been due for so long and gets no
// seat is worth a warning. The scheduler cannot give it, since it has no task to see.
func (h *host) mayBeStalled(waited time.Duration) bool {
	return waited >= stallAfter && !h.stalled && time.Since(h.movedAt) >= stallAfter
}

func (h *host) warnOfStall(j *Job) {
	h.stalled = true
	var runs []string
	for _, task := range h.s.RunningTasks() {
		if info := task.Info(); !info.Started.IsZero() {
			runs = append(runs, fmt.Sprintf("%s (%v)", info.Name, time.Since(info.Started).Round(time.Second)))
		}
	}
	j.warn("scheduler: a slot has waited a minute for a worker on any replica", "runs", runs)
}

func (h *host) noteEnd(quick bool) {
	h.movedAt, h.stalled = time.Now(), false
	if quick {
		h.ahead = min(h.ahead+1, maxAhead)
	} else {
		h.ahead /= 2
	}
}

// post calls deliver after those posted before it, on another goroutine, so
// that a slow error handler or log costs no lease.
func (h *host) post(deliver func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.messages = append(h.messages, deliver); len(h.messages) == 1 {
		go h.deliver(deliver)
	}
}

// deliver goes on with the next message even if a handler calls runtime.Goexit.
func (h *host) deliver(message func()) {
	defer func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.messages[0] = nil
		if h.messages = h.messages[1:]; len(h.messages) > 0 {
			go h.deliver(h.messages[0])
		}
	}()
	message()
}
