package scheduler

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func filledBag(n int, spare *sparePages) (*bag, []*Task) {
	b, tasks := new(bag), make([]*Task, n)
	for i := range tasks {
		tasks[i] = new(Task)
		b.add(tasks[i], spare)
	}
	return b, tasks
}

func TestBagsThatSharePagesHoldWhatWasPutInThem(t *testing.T) {
	counts := rapid.SampledFrom([]int{1, 2, pageLen - 1, pageLen, pageLen + 1})
	checkSeeded(t, 50, 30, func(t *rapid.T) {
		var spare sparePages
		var bags [2]bag
		var want [2][]*Task
		t.Repeat(map[string]func(*rapid.T){
			"add": func(t *rapid.T) {
				i := rapid.IntRange(0, 1).Draw(t, "bag")
				for range counts.Draw(t, "count") {
					task := new(Task)
					bags[i].add(task, &spare)
					want[i] = append(want[i], task)
					require.Same(t, task, bags[i].last())
				}
			},
			"remove": func(t *rapid.T) {
				i := rapid.IntRange(0, 1).Draw(t, "bag")
				n := min(counts.Draw(t, "count"), len(want[i]))
				from := rapid.IntRange(0, len(want[i])-n).Draw(t, "from")
				for _, task := range want[i][from : from+n] {
					bags[i].remove(task, &spare)
				}
				want[i] = slices.Delete(want[i], from, from+n)
			},
			"": func(t *rapid.T) {
				require.NoError(t, spare.checkInvariants())
				for i := range bags {
					b := &bags[i]
					require.NoError(t, b.checkInvariants(nowhere))
					require.Len(t, want[i], b.len)
					lost := func(task *Task) bool { return *b.slot(int(task.index)) != task }
					require.False(t, slices.ContainsFunc(want[i], lost))
				}
			},
		})
	})
}

func TestWalkDownABagMissesNoTaskWhileOthersLeave(t *testing.T) {
	var spare sparePages
	b, stay := filledBag(10*pageLen, &spare)
	rng := rand.New(rand.NewPCG(1, 2))
	seen := map[*Task]bool{}
	for i := b.len; i > 0; i = min(i-1, b.len) {
		seen[*b.slot(i - 1)] = true
		if i%2 == 0 {
			leaver := rng.IntN(len(stay))
			b.remove(stay[leaver], &spare)
			stay = slices.Delete(stay, leaver, leaver+1)
		}
	}
	require.NotEmpty(t, stay)
	assert.Empty(t, slices.DeleteFunc(stay, func(task *Task) bool { return seen[task] }))
}

func TestBagGivesBackItsMemoryAfterAPeak(t *testing.T) {
	var spare sparePages
	b, tasks := filledBag(16*pageLen*pageLen, &spare)
	for _, task := range tasks[1:] {
		b.remove(task, &spare)
	}
	require.NoError(t, b.checkInvariants(nowhere))
	assert.Same(t, tasks[0], b.last())
	assert.LessOrEqual(t, cap(b.pages), pageLen)
	assert.Len(t, spare, maxSparePages)
}

func TestMovingTasksBetweenBagsDoesNotAllocate(t *testing.T) {
	var spare sparePages
	from, _ := filledBag(5*pageLen+1, &spare)
	to := new(bag)
	thereAndBack := func() {
		for range 2 {
			for from.len > 0 {
				task := from.last()
				from.remove(task, &spare)
				to.add(task, &spare)
			}
			from, to = to, from
		}
	}
	assert.Zero(t, testing.AllocsPerRun(10, thereAndBack))
}
