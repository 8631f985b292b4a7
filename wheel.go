package scheduler

import "math/bits"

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
	visit
	cursor    instant // distances are measured from here; never decreases
	len       int
	levels    [wheelLevels]*wheelLevel // made on first use
	spare     sparePages
	holeCount uint
	holes     [maxHoles]hole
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

// A hole is the slot of a removed task.
type hole struct {
	index uint32
	place place
}

const (
	wheelSlots  = 64
	finestShift = 15 // the finest buckets are 2^15 ns wide: about 33 µs
	levelShift  = 5  // each level is 32 times coarser, so an open bucket fits the level below
	wheelLevels = (63-finestShift-2)/levelShift + 1

	maxHoles   = 64
	smallWheel = 4096 // a wheel of this size fits the cache, and keeps no holes
)

type wheelLevel struct {
	occupied uint64 // bit i is set if buckets[i] has tasks
	buckets  [wheelSlots]bucket
}

type bucket struct {
	bag
	start instant
}

func shiftOf(level int) uint { return uint(finestShift+level*levelShift) & 63 }

// advance moves the cursor toward to, as far as the invariants allow.
func (w *wheel) advance(to instant) {
	w.cursor = max(w.cursor, min(to, w.floor-1))
}

// add puts t in the finest bucket that can hold it. It reports false if t is so
// near that the bucket would be open already.
func (w *wheel) add(t *Task, due, now instant) bool {
	w.advance(now)
	if due>>finestShift-w.cursor>>finestShift < 2 {
		return false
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
	b := &l.buckets[slot]
	if b.len == 0 {
		l.occupied |= 1 << slot
		b.start = due >> shift << shift
		w.visit = w.earliest(visit{b.start - 1<<shift, b.start})
	}
	t.place = inWheel + place(uint(level)*wheelSlots+slot)
	t.index = b.add(t, &w.spare)
	w.len++
	return true
}

func (w *wheel) bucket(p place) *bucket {
	n := uint(p - inWheel)
	return &w.levels[n/wheelSlots].buckets[n%wheelSlots]
}

// remove takes t out. Filling its slot means two cache misses, and releasing a
// lock waits for both, so a large wheel fills slots in batches, whose misses
// overlap. Until then the slot still points to t.
func (w *wheel) remove(t *Task) {
	w.holes[w.holeCount%maxHoles] = hole{t.index, t.place}
	w.holeCount++
	w.len--
	t.place = nowhere
	if w.len < smallWheel || w.holeCount == maxHoles {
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
		w.shrunk(b, h.place)
	}
	w.holeCount = 0
}

// pop takes any one task out of b. The wheel must have no holes.
func (w *wheel) pop(b *bucket) *Task {
	t := b.pop(&w.spare)
	w.len--
	w.shrunk(b, t.place)
	t.place = nowhere
	return t
}

// shrunk notes that b, the bucket at p, has lost a task.
func (w *wheel) shrunk(b *bucket, p place) {
	if n := uint(p - inWheel); b.len == 0 {
		w.levels[n/wheelSlots].occupied &^= 1 << (n % wheelSlots)
	}
}

// survey makes the visit exact. Of the buckets that are open at horizon, it
// returns the one that starts first, or nil.
func (w *wheel) survey(horizon instant) (urgent *bucket) {
	w.compact()
	w.advance(horizon)
	w.visit = noVisit
	for level, l := range w.levels {
		if l == nil || l.occupied == 0 {
			continue
		}
		shift := shiftOf(level)
		from := int(w.cursor >> shift % wheelSlots)
		b := &l.buckets[(from+bits.TrailingZeros64(bits.RotateLeft64(l.occupied, -from)))%wheelSlots]
		opens := b.start - 1<<shift
		w.visit = w.earliest(visit{opens, b.start})
		if opens <= w.cursor && urgent == nil { // a finer one starts no later
			urgent = b
		}
	}
	return urgent
}
