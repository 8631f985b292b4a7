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

// remove fills t's slot with the last task. Tasks thus only ever move to a lower
// index, and a walk from the top down misses none.
func (b *bag) remove(t *Task, spare *sparePages) {
	b.len--
	end := b.slot(b.len)
	if last := *end; last != t {
		last.index = t.index
		*b.slot(int(t.index)) = last
	}
	*end = nil
	if b.len%pageLen == 0 {
		b.dropPage(spare)
	}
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
