package scheduler

// A fifo holds entries that came in order, as work that is due at once nearly
// always does. It spares them the heap. Each task records its index, so any of
// them can be removed in O(1). It has no lock and no clock.
type fifo struct {
	entries []entry // a removed one has no task; the first and the last have one
	start   int     // the index of the first
	len     int     // how many have a task
}

func (f *fifo) first() entry { return f.entries[f.start] }

// push adds e, unless it belongs before the last entry.
func (f *fifo) push(e entry) bool {
	if f.len > 0 && e.before(f.entries[len(f.entries)-1]) {
		return false
	}
	if len(f.entries) == cap(f.entries) && f.len < len(f.entries)/4 {
		f.pack(f.entries[:0])
	}
	e.task.place, e.task.index = inFIFO, uint32(len(f.entries))
	f.entries = append(f.entries, e)
	f.len++
	return true
}

func (f *fifo) remove(t *Task) {
	f.entries[t.index].task, t.place = nil, nowhere
	if f.len--; f.len == 0 {
		f.entries, f.start = f.entries[:0], 0
	} else {
		for f.entries[f.start].task == nil {
			f.start++
		}
		for f.entries[len(f.entries)-1].task == nil {
			f.entries = f.entries[:len(f.entries)-1]
		}
	}
	if cap(f.entries) > 2*minHeapCap && f.len < cap(f.entries)/64 {
		f.pack(make([]entry, 0, cap(f.entries)/8))
	}
}

// pack moves the entries to the empty slice to, which may be their own, and
// leaves out the gaps.
func (f *fifo) pack(to []entry) {
	for i := f.start; i < len(f.entries); i++ {
		if e := f.entries[i]; e.task != nil {
			f.entries[i].task, e.task.index = nil, uint32(len(to))
			to = append(to, e)
		}
	}
	f.entries, f.start = to, 0
}
