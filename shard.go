package scheduler

import (
	"math"
	"math/bits"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// A shard is a lock, and the tasks that it guards for life. Its wheel holds
// those that are far off. delayqueue.go tells how shards and the queue fit together.
type shard struct {
	// Fixed when the shard is made, and on cache lines of their own.
	s      *Scheduler
	index  int                       // in its shardSet
	plain  [kinds]config             // for tasks that have no options of their own
	recent [8]atomic.Pointer[config] // see config.share
	_      [48]byte

	// A timeout that comes and goes writes only the next two cache lines.
	mu         sync.Mutex
	hasErrands bool
	trail      *[]*Task // during a walk, it gets every task that is given a place
	tally
	wheel wheel

	ledger
	errands errands
}

// errands are what must wait until a shard's lock is released.
type errands struct {
	ring  doorbell
	calls []func()
}

// spin tries for the lock for some microseconds, and reports whether it got it.
// Among many callers sync.Mutex parks at once, which costs far more than a lock
// that is held so briefly. Each pause lets the holder make several calls in a row,
// while it has the shard in its cache.
func (sh *shard) spin() bool {
	const tries, pause = 16, 4000 // a pause is about a microsecond
	for range tries {
		for i := range pause {
			runtime.KeepAlive(i)
		}
		if sh.mu.TryLock() {
			return true
		}
	}
	return false
}

// unlock releases the lock, and then does what had to wait for that.
func (sh *shard) unlock() {
	if !sh.hasErrands {
		sh.mu.Unlock()
		return
	}
	pending := sh.errands
	sh.hasErrands, sh.errands = false, errands{}
	sh.mu.Unlock()
	if pending.ring != nil {
		pending.ring.ring()
	}
	callAll(pending.calls)
}

// callAll calls each of calls in order, even if one calls Goexit.
func callAll(calls []func()) {
	if len(calls) > 0 {
		defer callAll(calls[1:])
		calls[0]()
	}
}

// ringLater has d rung once the lock is released, so that whoever wakes finds it free.
func (sh *shard) ringLater(d doorbell) {
	if sh.errands.ring != nil {
		sh.errands.ring.ring()
	}
	sh.hasErrands, sh.errands.ring = true, d
}

// later has f called once the lock is released. That is how code under the lock
// reaches a user's code.
func (sh *shard) later(f func()) { sh.hasErrands, sh.errands.calls = true, append(sh.errands.calls, f) }

// track keeps a walk from missing t, which is about to get a new place.
func (sh *shard) track(t *Task) {
	if sh.trail != nil {
		*sh.trail = append(*sh.trail, t)
	}
}

// A shardSet is the shards beside home. It is made once, when it is first needed.
type shardSet struct {
	shards []shard
	visits []visit // what each wheel last announced; guarded by the central lock
}

// newShardSet makes enough shards that two cores seldom want the same one.
func newShardSet(setUp func(*shard)) *shardSet {
	n := min(max(1<<bits.Len(uint(4*runtime.GOMAXPROCS(0)-1)), 32), 128)
	set := &shardSet{make([]shard, n), make([]visit, n)}
	for i := range set.shards {
		sh := &set.shards[i]
		sh.index, sh.wheel.visit, set.visits[i] = i, noVisit, noVisit
		setUp(sh)
	}
	return set
}

// soonest returns the shard whose wheel needs turning first.
func (set *shardSet) soonest() *shard {
	first := 0
	for i, v := range set.visits {
		if v.opens < set.visits[first].opens {
			first = i
		}
	}
	return &set.shards[first]
}

// earliest returns the earliest times that any wheel has announced.
func (set *shardSet) earliest() visit {
	first := noVisit
	for _, v := range set.visits {
		first = first.earliest(v)
	}
	return first
}

// coreNumbers gives each core a number that it tends to keep, as a sync.Pool
// keeps a value for each.
var (
	coreNumbers    = sync.Pool{New: func() any { return new(lastCoreNumber.Add(1)) }}
	lastCoreNumber atomic.Uint32
)

// shardFor chooses the shard for a new task: the one that this core is using, once
// tasks are spread. A task that is nearly due needs the central lock soon in any
// case, so it goes home, where it needs no other. shardFor itself needs no lock.
func (q *delayQueue) shardFor(delay time.Duration) *shard {
	if delay <= imminent || !q.spread.Load() {
		return &q.home
	}
	set := q.shards.Load()
	number := coreNumbers.Get().(*uint32)
	sh := &set.shards[*number&uint32(len(set.shards)-1)]
	coreNumbers.Put(number)
	return sh
}

// changeLocal moves this core to another shard.
func changeLocal() {
	number := coreNumbers.Get().(*uint32)
	*number = lastCoreNumber.Add(1)
	coreNumbers.Put(number)
}

// allShards yields home and the other shards. It needs no lock.
func (q *delayQueue) allShards(yield func(*shard) bool) {
	if !yield(&q.home) {
		return
	}
	if set := q.shards.Load(); set != nil {
		for i := range set.shards {
			if !yield(&set.shards[i]) {
				return
			}
		}
	}
}

// A dueTime is a task's due time, and whether it is sealed. While it is not,
// postpone may raise it without a lock. Every other write needs the shard's lock.
type dueTime struct{ bits atomic.Uint64 }

// sealed is the top bit, so that no time can be raised past a sealed one.
const sealed = 1 << 63

func (d *dueTime) get() instant { return instant(d.bits.Load() & math.MaxInt64) }

func (d *dueTime) set(due instant, seal bool) {
	if seal {
		d.bits.Store(uint64(due) | sealed)
	} else {
		d.bits.Store(uint64(due))
	}
}

// postpone raises the time to due, unless it is sealed or later already.
func (d *dueTime) postpone(due instant) bool {
	old := d.bits.Load()
	return old <= uint64(due) && d.bits.CompareAndSwap(old, uint64(due))
}

// seal seals the time and returns it.
func (d *dueTime) seal() instant {
	for {
		if old := d.bits.Load(); d.bits.CompareAndSwap(old, old|sealed) {
			return instant(old &^ sealed)
		}
	}
}

func (d *dueTime) isSealed() bool { return d.bits.Load() >= sealed }

// sealAt seals the time, unless it has been raised from due.
func (d *dueTime) sealAt(due instant) bool {
	return d.bits.Load() == uint64(due)|sealed || d.bits.CompareAndSwap(uint64(due), uint64(due)|sealed)
}

// A place says which container holds a task.
type place uint16

const (
	nowhere place = iota
	inPaused
	inBlocked
	inFIFO
	inHeap
	inWheel // plus the number of the bucket
)

func (p place) queued() bool { return p >= inFIFO }
