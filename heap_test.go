package scheduler

import (
	"cmp"
	"flag"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// checkSeeded is rapid.Check with a fixed seed, unless -rapid.seed gives another.
func checkSeeded(t *testing.T, property func(*rapid.T)) {
	t.Helper()
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		require.NoError(t, seed.Set("1"))
	}
	require.NoError(t, flag.Set("rapid.nofailfile", "true"))
	rapid.Check(t, property)
}

// newEntry returns the entry of a waiting task that has no place and no shard.
func newEntry(due instant, seq uint64) entry {
	t := &Task{seq: seq, state: waiting}
	t.due.set(due, false)
	return entry{due, t}
}

func dueOrder(a, b entry) int {
	return cmp.Or(cmp.Compare(a.due, b.due), cmp.Compare(a.task.seq, b.task.seq))
}

// sortedEntries is the model of the heap, the FIFO and the whole queue.
type sortedEntries []entry

func (s *sortedEntries) insert(e entry) {
	i, _ := slices.BinarySearchFunc(*s, e, dueOrder)
	*s = slices.Insert(*s, i, e)
}

func (s *sortedEntries) cut(i int) entry {
	e := (*s)[i]
	*s = slices.Delete(*s, i, i+1)
	return e
}

func (s sortedEntries) first() entry {
	if len(s) == 0 {
		return entry{due: never}
	}
	return s[0]
}

func TestHeapAgreesWithASortedSlice(t *testing.T) {
	dues := rapid.OneOf(rapid.Int64Range(0, 8), rapid.Int64Min(0))
	checkSeeded(t, func(t *rapid.T) {
		var h taskHeap
		var want sortedEntries
		var pushed uint64
		t.Repeat(map[string]func(*rapid.T){
			"push": func(t *rapid.T) {
				for range rapid.IntRange(1, 2*heapArity).Draw(t, "count") {
					pushed++ // sequence numbers are unique, but do not arrive in order
					e := newEntry(instant(dues.Draw(t, "due")), rapid.Uint64Max(3).Draw(t, "seq")<<32|pushed)
					h.push(e)
					want.insert(e)
				}
			},
			"remove": func(t *rapid.T) {
				if len(want) > 0 {
					task := want.cut(int(rapid.Uint16().Draw(t, "which")) % len(want)).task
					h.remove(task)
					require.Equal(t, nowhere, task.place)
				}
			},
			"": func(t *rapid.T) {
				require.NoError(t, h.check())
				require.Equal(t, want.first(), h.first())
				require.Len(t, h, len(want))
			},
		})
		for _, e := range want {
			require.Same(t, e.task, h.first().task)
			h.remove(e.task)
		}
		require.Equal(t, entry{due: never}, h.first())
	})
}

func TestHeapKeepsItsOrderAsItShrinksAfterAPeak(t *testing.T) {
	var h taskHeap
	rng := rand.New(rand.NewPCG(1, 2))
	want := make([]entry, 32*minHeapCap)
	for i := range want {
		want[i] = newEntry(instant(rng.IntN(1000)), uint64(i))
		h.push(want[i])
	}
	slices.SortFunc(want, dueOrder)

	for i, e := range want {
		if h.first() != e {
			require.Failf(t, "out of order", "at entry %d", i)
		}
		before := cap(h)
		if h.remove(e.task); cap(h) != before {
			require.NoError(t, h.check())
			require.GreaterOrEqual(t, cap(h), 2*len(h), "a heap that shrinks leaves room to grow")
		}
	}
	assert.LessOrEqual(t, cap(h), minHeapCap)
}

func TestHeapOfSteadySizeDoesNotAllocate(t *testing.T) {
	var h taskHeap
	for i := range 4 * minHeapCap {
		h.push(newEntry(instant(i), 0))
	}
	for len(h) > 0 { // at every size, so at those where it has just shrunk too
		e := h.first()
		h.remove(e.task)
		require.Zero(t, testing.AllocsPerRun(2, func() {
			h.push(e)
			h.remove(e.task)
		}))
	}
}

func TestFIFOAgreesWithASortedSlice(t *testing.T) {
	checkSeeded(t, func(t *rapid.T) {
		var f fifo
		var want sortedEntries
		var pushed uint64
		t.Repeat(map[string]func(*rapid.T){
			"push": func(t *rapid.T) {
				for range rapid.IntRange(1, 12).Draw(t, "count") {
					pushed++
					due := instant(pushed/4) + instant(rapid.IntRange(0, 1).Draw(t, "lead"))
					e := newEntry(due, rapid.Uint64Max(1).Draw(t, "seq")<<32|pushed)
					inOrder := len(want) == 0 || dueOrder(want[len(want)-1], e) < 0
					require.Equal(t, inOrder, f.push(e))
					if inOrder {
						want.insert(e)
					} else {
						require.Equal(t, nowhere, e.task.place)
					}
				}
			},
			"remove": func(t *rapid.T) {
				for range min(rapid.IntRange(1, 8).Draw(t, "count"), len(want)) {
					task := want.cut(rapid.IntRange(0, len(want)-1).Draw(t, "which")).task
					f.remove(task)
					require.Equal(t, nowhere, task.place)
				}
			},
			"": func(t *rapid.T) {
				require.NoError(t, f.check())
				require.Len(t, want, f.len)
			},
		})
		for _, e := range want {
			require.Same(t, e.task, f.first().task)
			f.remove(e.task)
		}
	})
}

func TestFIFOThatNeverEmptiesReusesItsMemory(t *testing.T) {
	for name, stuck := range map[string]int{"the first leaves": 0, "the first stays": 1} {
		t.Run(name, func(t *testing.T) {
			var f fifo
			var seq uint64
			ring := make([]entry, 10)
			for i := range ring {
				seq++
				ring[i] = newEntry(1, seq)
				require.True(t, f.push(ring[i]))
			}
			churn := func() {
				for range 1000 {
					for _, e := range ring[stuck:] {
						f.remove(e.task)
						seq++
						e.task.seq = seq
						f.push(e)
					}
				}
			}
			assert.Zero(t, testing.AllocsPerRun(1, churn))
			assert.NoError(t, f.check())
			assert.Len(t, ring, f.len)
			assert.LessOrEqual(t, cap(f.entries), 16*len(ring))
		})
	}
}

func TestFIFOKeepsItsOrderAsItShrinksAfterAPeak(t *testing.T) {
	var f fifo
	const n = 64 * minHeapCap
	for seq := range uint64(n) {
		f.push(newEntry(1, seq))
	}
	for seq := range uint64(n) {
		task, before := f.first().task, cap(f.entries)
		if task.seq != seq {
			require.Failf(t, "out of order", "got %d, want %d", task.seq, seq)
		}
		if f.remove(task); cap(f.entries) != before {
			require.NoError(t, f.check())
		}
	}
	assert.LessOrEqual(t, cap(f.entries), 2*minHeapCap)
}
