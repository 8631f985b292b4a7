package scheduler

// A taskHeap is a 4-ary min-heap ordered by due time, then by sequence number.
// Each task records its index, so any of them can be removed in O(log n). The
// heap has no lock and no clock.
type taskHeap []entry

// An entry has its own copy of the due time. Sifting thus reads no task, except
// on a tie, and a task's time can be raised without disturbing the order.
type entry struct {
	due  instant
	task *Task
}

const (
	heapArity  = 4    // four entries fill a cache line
	minHeapCap = 1024 // below this, shrinking saves too little
)

func (a entry) before(b entry) bool {
	return a.due < b.due || a.due == b.due && a.task.seq < b.task.seq
}

// first returns the earliest entry. If there is none, it is due never and has no task.
func (h taskHeap) first() entry {
	if len(h) == 0 {
		return entry{due: never}
	}
	return h[0]
}

func (h *taskHeap) push(e entry) {
	e.task.place = inHeap
	*h = append(*h, entry{})
	h.up(len(*h)-1, e)
}

func (h *taskHeap) remove(t *Task) {
	i, n := int(t.index), len(*h)-1
	last := (*h)[n]
	(*h)[n] = entry{}
	*h = (*h)[:n]
	t.place = nowhere
	if i < n {
		// The last entry nearly always belongs near the bottom, so sinking the
		// hole first takes fewer comparisons than sinking the entry.
		h.up(h.sinkHole(i), last)
	}
	if cap(*h) > minHeapCap && n < cap(*h)/8 {
		*h = append(make(taskHeap, 0, cap(*h)/4), *h...)
	}
}

// up fills the hole at i with s, after moving later ancestors down.
func (h taskHeap) up(i int, s entry) {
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

func (h taskHeap) set(i int, s entry) {
	h[i] = s
	s.task.index = uint32(i)
}
