// Package quota enforces an exact limit on a count that many cores change,
// without a counter that they all write.
//
// Each user of a Quota has a Purse of places, and normally takes from and gives
// to that alone. When the common store runs out, all purses are emptied into it
// and stay empty until there is plenty again. So Take fails only if every place
// is really in use, and the store's lock is busy only near the limit.
package quota

import (
	"sync"
	"sync/atomic"
)

// batch is how many places a purse draws from the store at a time, at most.
const batch = 64

// A Quota is a fixed number of places. It is safe for concurrent use.
type Quota struct {
	limit int64
	tight atomic.Bool // purses must stay empty; written under mu
	_     [64]byte

	mu     sync.Mutex
	free   int64
	purses []*Purse // those that have been used
}

// A Purse holds places for one user, who makes one call with it at a time. The
// zero value is empty.
type Purse struct {
	places atomic.Int64
	listed bool // in Quota.purses
}

// New returns a quota of limit places.
func New(limit int) *Quota { return &Quota{limit: int64(limit), free: int64(limit)} }

// Take takes a place, and reports false if all are taken.
func (q *Quota) Take(p *Purse) bool {
	if n := p.places.Load(); n > 0 && p.places.CompareAndSwap(n, n-1) {
		return true
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if !p.listed {
		p.listed, q.purses = true, append(q.purses, p)
	}
	if q.free == 0 && !q.tight.Swap(true) {
		for _, other := range q.purses {
			q.free += other.places.Swap(0)
		}
	}
	if q.free == 0 {
		return false
	}
	if q.free--; q.free > q.limit/16 {
		if q.tight.Load() {
			q.tight.Store(false)
		}
		n := min(batch, q.free/16)
		q.free -= n
		p.places.Add(n)
	}
	return true
}

// Give gives back a place that was taken with p.
func (q *Quota) Give(p *Purse) {
	// Take sets tight before it empties the purses, and this looks at tight after
	// it fills one, so one of the two sees the place.
	if p.places.Add(1) > 4*batch || q.tight.Load() {
		q.mu.Lock()
		q.free += p.places.Swap(0)
		q.mu.Unlock()
	}
}
