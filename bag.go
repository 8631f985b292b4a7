package scheduler

// A bag is an unordered set of tasks with O(1) insertion and removal, for which
// its user records each task's index. Storage is paged, so a bag grows and
// shrinks without copying its tasks.
type bag struct {
	pages []*page
	len   int
}

const (
	pageLen       = 64
	maxSparePages = 8 // few, since every shard has its own
)

type page [pageLen]*Task

// sparePages holds emptied pages, so that moving tasks between bags does not
// allocate.
type sparePages []*page

func (b *bag) slot(i int) **Task { return &b.pages[uint(i)/pageLen][uint(i)%pageLen] }

func (b *bag) add(t *Task, spare *sparePages) (index uint32) {
	if b.len%pageLen == 0 {
		if n := len(*spare) - 1; n >= 0 {
			b.pages = append(b.pages, (*spare)[n])
			(*spare)[n], *spare = nil, (*spare)[:n]
		} else {
			b.pages = append(b.pages, new(page))
		}
	}
	*b.slot(b.len) = t
	b.len++
	return uint32(b.len - 1)
}

// remove takes out the task at index i. It returns the task that has that index
// now, or nil.
func (b *bag) remove(i uint32, spare *sparePages) (moved *Task) {
	*b.slot(int(i)) = nil
	return b.fill(i, spare)
}

// fill fills the nil slot i with the last task, past any other nil slots. Tasks
// thus only ever move to a lower index, and a walk from the top down misses none.
func (b *bag) fill(i uint32, spare *sparePages) (moved *Task) {
	for int(i) < b.len {
		if last := b.pop(spare); last != nil {
			*b.slot(int(i)) = last
			return last
		}
	}
	return nil
}

func (b *bag) pop(spare *sparePages) *Task {
	b.len--
	end := b.slot(b.len)
	t := *end
	*end = nil
	if b.len%pageLen == 0 {
		b.dropPage(spare)
	}
	return t
}

func (b *bag) dropPage(spare *sparePages) {
	n := len(b.pages) - 1
	if len(*spare) < maxSparePages {
		*spare = append(*spare, b.pages[n])
	}
	b.pages[n], b.pages = nil, b.pages[:n]
	if cap(b.pages) > pageLen && n < cap(b.pages)/8 {
		b.pages = append(make([]*page, 0, cap(b.pages)/4), b.pages...)
	}
}
