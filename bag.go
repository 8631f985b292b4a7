package scheduler

// A bag is an unordered set of tasks with O(1) insertion and removal. Each task
// records its index. Storage is paged, so a bag grows and shrinks without
// copying its tasks.
type bag struct {
	pages []*page
	len   int
}

const (
	pageLen       = 64
	maxSparePages = 64
)

type page [pageLen]*Task

// sparePages holds emptied pages, so that moving tasks between bags does not
// allocate.
type sparePages []*page

func (b *bag) slot(i int) **Task { return &b.pages[uint(i)/pageLen][uint(i)%pageLen] }

func (b *bag) last() *Task { return *b.slot(b.len - 1) }

func (b *bag) add(t *Task, spare *sparePages) {
	if b.len%pageLen == 0 {
		if n := len(*spare) - 1; n >= 0 {
			b.pages = append(b.pages, (*spare)[n])
			(*spare)[n], *spare = nil, (*spare)[:n]
		} else {
			b.pages = append(b.pages, new(page))
		}
	}
	t.index = uint32(b.len)
	*b.slot(b.len) = t
	b.len++
}

func (b *bag) remove(t *Task, spare *sparePages) {
	*b.slot(int(t.index)) = nil
	b.fill(int(t.index), spare)
}

// fill fills the nil slot i with the last task, past any other nil slots. Tasks
// thus only ever move to a lower index, and a walk from the top down misses none.
func (b *bag) fill(i int, spare *sparePages) {
	for i < b.len {
		if last := b.pop(spare); last != nil {
			last.index = uint32(i)
			*b.slot(i) = last
			return
		}
	}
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
