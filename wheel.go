package scheduler

import (
	"math/bits"
	"runtime"
)

// A wheel keeps far-off tasks out of the heap, unsorted, in buckets that get
// wider with distance. Most timeouts are stopped while they are here, in O(1).
// It has no lock and no clock, and it never decides when a task runs, so it
// rounds nothing.
//
// A bucket opens one width before its start. Its tasks are then placed again, a
// few at a time: into finer buckets, and in the end into the heap.
//
// Invariants: no task is due before its bucket's start (it may be due after
// the bucket's end), and every occupied bucket starts after the cursor and
// fewer than wheelSlots widths from it.
type wheel struct {
	// Timeouts that come and go touch only these, and the first hole.
	len       int
	recent    *bucket // the last to be given a task, if there has been no survey since
	holeCount uint
	holes     [maxHoles]hole

	visit
	cursor instant                  // distances are measured from here; never decreases
	levels [wheelLevels]*wheelLevel // made on first use
	made   int                      // buckets in levels
	spare  sparePages
}

// A visit says when a wheel needs a worker. Both times may be too early, which
// costs only a look. Only survey raises them.
type visit struct {
	opens instant // no bucket opens earlier
	floor instant // no bucket starts earlier
}

var noVisit = visit{never, never}

func (v visit) earliest(other visit) visit {
	return visit{min(v.opens, other.opens), min(v.floor, other.floor)}
}

// A hole is the slot of a removed task. The next task for the same bucket takes
// it. Others are filled in batches, whose cache misses overlap.
type hole struct {
	index uint32
	place place
}

const (
	wheelSlots  = 64
	finestShift = 10 // the finest buckets are 2^10 ns wide: about a microsecond
	levelShift  = 5  // each level is 32 times coarser, so an open bucket fits the level below
	wheelLevels = (63-finestShift-2)/levelShift + 1

	maxHoles   = 64
	fewBuckets = 32   // an emptied wheel keeps no more, since every shard has one
	smallWheel = 4096 // a wheel of this size fits the cache
)

type wheelLevel struct {
	occupied uint64              // bit i is set if buckets[i] has tasks
	buckets  [wheelSlots]*bucket // made on first use
}

type bucket struct {
	bag
	start instant
	place place
	shift uint8 // it is 1<<shift wide
}

func shiftOf(level int) uint { return uint(finestShift+level*levelShift) & 63 }

// advance moves the cursor toward to, as far as the invariants allow.
func (w *wheel) advance(to instant) {
	w.cursor = max(w.cursor, min(to, w.floor-1))
}

// add puts t in a bucket. It reports false if t is so near that the bucket would
// be open already, and sooner if the wheel's visit has come forward.
func (w *wheel) add(t *Task, due, now instant) (added, sooner bool) {
	b := w.recent
	if b == nil || uint64(due-b.start)>>(b.shift&63) != 0 {
		before := w.visit
		if b = w.bucketFor(due, now); b == nil {
			return false, false
		}
		w.recent, sooner = b, w.visit != before
	}
	t.place = b.place
	w.len++
	if h := w.holes[(w.holeCount-1)%maxHoles]; w.holeCount > 0 && h.place == b.place {
		w.holeCount--
		t.index, *b.slot(int(h.index)) = h.index, t
	} else {
		t.index = b.add(t, &w.spare)
	}
	return true, sooner
}

// bucketFor returns the finest bucket that can hold a task that is due then,
// marked as occupied, or nil.
func (w *wheel) bucketFor(due, now instant) *bucket {
	if w.advance(now); due>>finestShift-w.cursor>>finestShift < 2 {
		return nil
	}
	level := max(bits.Len64(uint64(due-w.cursor))-finestShift-2, 0) / levelShift
	if shift := shiftOf(level); due>>shift-w.cursor>>shift >= wheelSlots {
		level++
	}
	if w.levels[level] == nil {
		w.levels[level] = new(wheelLevel)
	}
	l, shift := w.levels[level], shiftOf(level)
	slot := uint(due>>shift) % wheelSlots
	if l.buckets[slot] == nil {
		w.made++
		l.buckets[slot] = &bucket{shift: uint8(shift), place: inWheel + place(uint(level)*wheelSlots+slot)}
	}
	b := l.buckets[slot]
	if b.len == 0 {
		l.occupied |= 1 << slot
		b.start = due >> shift << shift
		w.visit = w.earliest(visit{b.start - 1<<shift, b.start})
	}
	return b
}

func (w *wheel) bucket(p place) *bucket {
	n := uint(p - inWheel)
	return w.levels[n/wheelSlots].buckets[n%wheelSlots]
}

// remove takes t out, and leaves a hole. In a large wheel the slot is likely not
// in the cache, and releasing a lock would wait for it, so there it points to t
// until the hole is filled.
func (w *wheel) remove(t *Task) {
	if w.len <= smallWheel {
		*w.bucket(t.place).slot(int(t.index)) = nil
	}
	w.holes[w.holeCount%maxHoles] = hole{t.index, t.place}
	w.holeCount++
	w.len--
	t.place = nowhere
	switch {
	case w.len == 0 && w.made > fewBuckets:
		*w = wheel{visit: w.visit, cursor: w.cursor}
	case w.holeCount == maxHoles || w.len == smallWheel:
		w.compact()
	}
}

// compact fills the holes.
func (w *wheel) compact() {
	holes := w.holes[:w.holeCount]
	for _, h := range holes {
		*w.bucket(h.place).slot(int(h.index)) = nil
	}
	for _, h := range holes {
		b := w.bucket(h.place)
		if moved := b.fill(h.index, &w.spare); moved != nil {
			moved.index = h.index
		}
		w.shrunk(b)
	}
	w.holeCount = 0
}

// pop takes any one task out of b. The wheel must have no holes.
func (w *wheel) pop(b *bucket) *Task {
	t := b.pop(&w.spare)
	w.len--
	w.shrunk(b)
	t.place = nowhere
	return t
}

// shrunk notes that b has lost a task.
func (w *wheel) shrunk(b *bucket) {
	if n := uint(b.place - inWheel); b.len == 0 {
		w.recent = nil
		w.levels[n/wheelSlots].occupied &^= 1 << (n % wheelSlots)
	}
}

// survey makes the visit exact. Of the buckets that are open at horizon, it
// returns the one that starts first, or nil.
func (w *wheel) survey(horizon instant) (urgent *bucket) {
	w.compact()
	w.advance(horizon)
	w.visit, w.recent = noVisit, nil
	for level, l := range w.levels {
		if l == nil || l.occupied == 0 {
			continue
		}
		shift := shiftOf(level)
		from := int(w.cursor >> shift % wheelSlots)
		b := l.buckets[(from+bits.TrailingZeros64(bits.RotateLeft64(l.occupied, -from)))%wheelSlots]
		opens := b.start - 1<<shift
		w.visit = w.earliest(visit{opens, b.start})
		if opens <= min(w.cursor, horizon) && urgent == nil { // a finer one starts no later
			urgent = b
		}
	}
	return urgent
}

// prefetch brings the last n tasks of b into the cache, and if soon is set, also
// what the run of a periodic one will read. In so short a loop the cache misses
// overlap; taken one at a time they cost more than all other work on a task. Go
// has no prefetch instruction, so it reads the tasks.
func (b *bucket) prefetch(n int, soon bool) {
	var sum uint64
	for i := b.len - n; i < b.len; i++ {
		t := *b.slot(i)
		sum += uint64(t.due.get()) + uint64(t.place)
	}
	for i := b.len - n; soon && i < b.len; i++ {
		if m := (*b.slot(i)).more.Load(); m != nil && m.history != nil {
			sum += uint64(m.cadence.Slot()) + uint64(m.cadence.Retries()) + uint64(m.history.runs) + uint64(m.history.succeeded)
		}
	}
	runtime.KeepAlive(sum)
}
