package scheduler

// A taskHeap is a 4-ary min-heap ordered by due time, then by sequence number.
// Each task records its index, so any of them can be removed in O(log n). The
// heap has no lock and no clock.
type taskHeap []heapSlot

// A heapSlot repeats the due time so that sifting reads no task, except on a tie.
type heapSlot struct {
	due  instant
	task *Task
}

const (
	heapArity  = 4    // four slots fill a cache line
	minHeapCap = 1024 // below this, shrinking saves too little
)

func (a heapSlot) before(b heapSlot) bool {
	return a.due < b.due || a.due == b.due && a.task.seq < b.task.seq
}

// due returns the earliest due time, or never.
func (h taskHeap) due() instant {
	if len(h) == 0 {
		return never
	}
	return h[0].due
}

func (h *taskHeap) push(t *Task) {
	t.place = inHeap
	*h = append(*h, heapSlot{})
	h.up(len(*h)-1, heapSlot{t.due, t})
}

func (h *taskHeap) remove(t *Task) {
	i, n := int(t.index), len(*h)-1
	last := (*h)[n]
	(*h)[n] = heapSlot{}
	*h = (*h)[:n]
	t.place = nowhere
	if i < n {
		// The last slot nearly always belongs near the bottom, so sinking the
		// hole first takes fewer comparisons than sinking the slot.
		h.up(h.sinkHole(i), last)
	}
	if cap(*h) > minHeapCap && n < cap(*h)/8 {
		*h = append(make(taskHeap, 0, cap(*h)/4), *h...)
	}
}

// up fills the hole at i with s, after moving later ancestors down.
func (h taskHeap) up(i int, s heapSlot) {
	for i > 0 {
		parent := (i - 1) / heapArity
		if !s.before(h[parent]) {
			break
		}
		h.set(i, h[parent])
		i = parent
	}
	h.set(i, s)
}

// sinkHole moves the hole at i down to a leaf, and returns that leaf's index.
func (h taskHeap) sinkHole(i int) int {
	for {
		first := i*heapArity + 1
		if first >= len(h) {
			return i
		}
		least := first
		for c := first + 1; c < min(first+heapArity, len(h)); c++ {
			if h[c].before(h[least]) {
				least = c
			}
		}
		h.set(i, h[least])
		i = least
	}
}

func (h taskHeap) set(i int, s heapSlot) {
	h[i] = s
	s.task.index = uint32(i)
}
