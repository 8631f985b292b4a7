package scheduler

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// sortedTasks is the model of the heap and of the queue: a slice in due order.
type sortedTasks []*Task

func (s *sortedTasks) insert(t *Task) {
	i, _ := slices.BinarySearchFunc(*s, t, dueOrder)
	*s = slices.Insert(*s, i, t)
}

func (s *sortedTasks) cut(i int) *Task {
	t := (*s)[i]
	*s = slices.Delete(*s, i, i+1)
	return t
}

func (s sortedTasks) due() instant {
	if len(s) == 0 {
		return never
	}
	return s[0].due
}

func TestHeapAgreesWithASortedSlice(t *testing.T) {
	dues := rapid.OneOf(rapid.Int64Range(0, 8), rapid.Int64Min(0))
	checkSeeded(t, 100, 60, func(t *rapid.T) {
		var h taskHeap
		var want sortedTasks
		var pushed uint64
		remove := func(task *Task) {
			h.remove(task)
			require.Equal(t, nowhere, task.place)
		}
		t.Repeat(map[string]func(*rapid.T){
			"push": func(t *rapid.T) {
				for range rapid.IntRange(1, 2*heapArity).Draw(t, "count") {
					// Sequence numbers are unique, but do not arrive in order.
					pushed++
					task := &Task{due: instant(dues.Draw(t, "due")), seq: rapid.Uint64Max(3).Draw(t, "seq")<<32 | pushed}
					h.push(task)
					want.insert(task)
				}
			},
			"remove": func(t *rapid.T) {
				if len(want) > 0 {
					remove(want.cut(int(rapid.Uint16().Draw(t, "which")) % len(want)))
				}
			},
			"": func(t *rapid.T) {
				require.NoError(t, h.checkInvariants())
				require.Equal(t, want.due(), h.due())
				require.Len(t, h, len(want))
			},
		})
		for _, task := range want {
			require.Same(t, task, h[0].task)
			remove(task)
		}
		require.Equal(t, never, h.due())
	})
}

func TestHeapKeepsItsOrderAsItShrinksAfterAPeak(t *testing.T) {
	var h taskHeap
	rng := rand.New(rand.NewPCG(1, 2))
	want := make([]*Task, 32*minHeapCap)
	for i := range want {
		want[i] = &Task{due: instant(rng.IntN(1000)), seq: uint64(i)}
		h.push(want[i])
	}
	slices.SortFunc(want, dueOrder)

	for _, task := range want {
		if h[0].task != task {
			require.Failf(t, "out of order", "got %+v, want %+v", h[0].task, task)
		}
		before := cap(h)
		if h.remove(task); cap(h) != before {
			require.NoError(t, h.checkInvariants())
		}
	}
	assert.LessOrEqual(t, cap(h), minHeapCap)
}

func TestHeapOfSteadySizeDoesNotAllocate(t *testing.T) {
	var h taskHeap
	for i := range 4 * minHeapCap {
		h.push(&Task{due: instant(i)})
	}
	for len(h) > 0 { // at every size, so at those where it has just shrunk too
		h.remove(h[0].task)
		task := &Task{due: 1}
		require.Zero(t, testing.AllocsPerRun(2, func() {
			h.push(task)
			h.remove(task)
		}))
	}
}

func TestHeapThatShrinksLeavesRoomToGrow(t *testing.T) {
	var h taskHeap
	for i := range 2 * minHeapCap {
		h.push(&Task{due: instant(i)})
	}
	for peak := cap(h); cap(h) == peak; {
		h.remove(h[0].task)
	}
	assert.GreaterOrEqual(t, cap(h), 2*len(h))
}
