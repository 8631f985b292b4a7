package scheduler

import "math/bits"

// A wheel keeps far-off tasks out of the heap, unsorted, in buckets that get
// wider with distance. Most timeouts are stopped while they are here, in O(1).
// It has no lock and no clock, and it never decides when a task runs.
//
// A bucket opens one width before its start. Its tasks are then placed again, a
// few at a time: into finer buckets, and in the end into the heap.
//
// Invariants: no task is due before its bucket's start (it may be due after
// the bucket's end), and every occupied bucket starts after the cursor and
// fewer than wheelSlots widths from it.
type wheel struct {
	cursor instant // distances are measured from here; never decreases
	floor  instant // no bucket starts earlier
	opens  instant // no bucket opens earlier
	len    int
	levels [wheelLevels]*wheelLevel // made on first use
	spare  sparePages
}

const (
	wheelSlots  = 64
	finestShift = 20 // the finest buckets are 2^20 ns wide: about 1 ms
	levelShift  = 5  // each level is 32 times coarser, so an open bucket fits the level below
	wheelLevels = (63-finestShift-2)/levelShift + 1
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
func (w *wheel) add(t *Task) bool {
	if t.due>>finestShift-w.cursor>>finestShift < 2 {
		return false
	}
	level := max(bits.Len64(uint64(t.due-w.cursor))-finestShift-2, 0) / levelShift
	if shift := shiftOf(level); t.due>>shift-w.cursor>>shift >= wheelSlots {
		level++
	}
	if w.levels[level] == nil {
		w.levels[level] = new(wheelLevel)
	}
	l, shift := w.levels[level], shiftOf(level)
	slot := uint(t.due>>shift) % wheelSlots
	b := &l.buckets[slot]
	if b.len == 0 {
		l.occupied |= 1 << slot
		b.start = t.due >> shift << shift
		w.floor = min(w.floor, b.start)
		w.opens = min(w.opens, b.start-1<<shift)
	}
	t.place = inWheel + place(uint(level)*wheelSlots+slot)
	b.add(t, &w.spare)
	w.len++
	return true
}

func (w *wheel) locate(t *Task) (*wheelLevel, uint) {
	n := uint(t.place - inWheel)
	return w.levels[n/wheelSlots], n % wheelSlots
}

// remove leaves floor and opens as they are: too early is safe.
func (w *wheel) remove(t *Task) {
	l, slot := w.locate(t)
	b := &l.buckets[slot]
	if b.remove(t, &w.spare); b.len == 0 {
		l.occupied &^= 1 << slot
	}
	t.place = nowhere
	w.len--
}

// canStay reports whether t's bucket may keep it with this new due time.
func (w *wheel) canStay(t *Task, due instant) bool {
	l, slot := w.locate(t)
	return due >= l.buckets[slot].start
}

// survey makes floor and opens exact, and returns the open bucket that starts
// first, or nil.
func (w *wheel) survey() (urgent *bucket) {
	w.floor, w.opens = never, never
	for level, l := range w.levels {
		if l == nil || l.occupied == 0 {
			continue
		}
		shift := shiftOf(level)
		from := int(w.cursor >> shift % wheelSlots)
		b := &l.buckets[(from+bits.TrailingZeros64(bits.RotateLeft64(l.occupied, -from)))%wheelSlots]
		opens := b.start - 1<<shift
		w.floor, w.opens = min(w.floor, b.start), min(w.opens, opens)
		if opens <= w.cursor && (urgent == nil || b.start < urgent.start) {
			urgent = b
		}
	}
	return urgent
}
