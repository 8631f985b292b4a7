package scheduler

import "reflect"

// warm brings the last n tasks of b into the cache, and if soon is set, also what
// their runs will read. In these short loops the cache misses overlap; taken one
// at a time they cost more than all other work on a task. Go has no prefetch, so
// it reads fields, and returns a sum that means nothing.
func warm(b *bag, n int, soon bool) (sum uint64) {
	for i := b.len - n; i < b.len; i++ {
		t := *b.slot(i)
		sum += uint64(t.due) + t.seq
	}
	if !soon {
		return sum
	}
	for i := b.len - n; i < b.len; i++ {
		if x := (*b.slot(i)).x.Load(); x != nil && x.plan != nil {
			sum += uint64(x.plan.period) + uint64(x.plan.missed)
		}
	}
	for i := b.len - n; i < b.len; i++ {
		sum += uint64(reflect.ValueOf((*b.slot(i)).fn).Pointer()) // reads the closure
	}
	return sum
}
