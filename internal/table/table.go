// Package table has a map that gives its memory back after a peak, which Go's
// own map never does.
package table

import (
	"iter"
	"maps"
)

// A Table is a map. The zero value is empty. It is not safe for concurrent use.
type Table[K comparable, V any] struct {
	m    map[K]V
	peak int // the most entries that m has had
}

// Get returns the value of key, or the zero V.
func (t *Table[K, V]) Get(key K) V { return t.m[key] }

// Len returns the number of entries.
func (t *Table[K, V]) Len() int { return len(t.m) }

// Keys yields the keys, in no order.
func (t *Table[K, V]) Keys() iter.Seq[K] { return maps.Keys(t.m) }

// Put sets the value of key.
func (t *Table[K, V]) Put(key K, value V) {
	if t.m == nil {
		t.m = map[K]V{}
	}
	t.m[key] = value
	t.peak = max(t.peak, len(t.m))
}

// Delete removes key. A map that is left nearly empty is replaced by a smaller one.
func (t *Table[K, V]) Delete(key K) {
	delete(t.m, key)
	if t.peak >= 128 && len(t.m) < t.peak/32 {
		small := make(map[K]V, len(t.m))
		maps.Copy(small, t.m)
		t.m, t.peak = small, len(small)
	}
}
