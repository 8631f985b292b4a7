package scheduler

import (
	"cmp"
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// An indexedBag is a bag whose tasks record their indexes, as paused ones do.
type indexedBag struct {
	bag
	spare *sparePages
}

func (b *indexedBag) put(t *Task) { t.place, t.index = inBlocked, b.add(t, b.spare) }

func (b *indexedBag) putNew(n int) []*Task {
	tasks := make([]*Task, n)
	for i := range tasks {
		tasks[i] = newEntry(1, 0).task
		tasks[i].due.seal()
		b.put(tasks[i])
	}
	return tasks
}

func (b *indexedBag) drop(t *Task) {
	if moved := b.remove(t.index, b.spare); moved != nil {
		moved.index = t.index
	}
}

func TestBagsThatSharePagesHoldWhatWasPutInThem(t *testing.T) {
	counts := rapid.SampledFrom([]int{1, 2, pageLen - 1, pageLen, pageLen + 1})
	checkSeeded(t, func(t *rapid.T) {
		var owner wheel // of the spare pages, which its check covers
		bags := [2]indexedBag{{spare: &owner.spare}, {spare: &owner.spare}}
		var want [2][]*Task
		t.Repeat(map[string]func(*rapid.T){
			"add": func(t *rapid.T) {
				i := rapid.IntRange(0, 1).Draw(t, "bag")
				want[i] = append(want[i], bags[i].putNew(counts.Draw(t, "count"))...)
			},
			"remove": func(t *rapid.T) {
				i := rapid.IntRange(0, 1).Draw(t, "bag")
				n := min(counts.Draw(t, "count"), len(want[i]))
				from := rapid.IntRange(0, len(want[i])-n).Draw(t, "from")
				for _, task := range want[i][from : from+n] {
					bags[i].drop(task)
				}
				want[i] = slices.Delete(want[i], from, from+n)
			},
			"": func(t *rapid.T) {
				require.NoError(t, owner.check())
				for i, b := range bags {
					require.NoError(t, b.check(inBlocked, 0, nil))
					require.Len(t, want[i], b.len)
					lost := func(task *Task) bool { return *b.slot(int(task.index)) != task }
					require.False(t, slices.ContainsFunc(want[i], lost))
				}
			},
		})
	})
}

func TestWalkDownABagMissesNoTaskWhileOthersLeave(t *testing.T) {
	b := indexedBag{spare: new(sparePages)}
	stay := b.putNew(10 * pageLen)
	rng := rand.New(rand.NewPCG(1, 2))
	seen := map[*Task]bool{}
	for i := b.len; i > 0; i = min(i-1, b.len) {
		seen[*b.slot(i - 1)] = true
		if i%2 == 0 {
			leaver := rng.IntN(len(stay))
			b.drop(stay[leaver])
			stay = slices.Delete(stay, leaver, leaver+1)
		}
	}
	require.NotEmpty(t, stay)
	assert.Empty(t, slices.DeleteFunc(stay, func(task *Task) bool { return seen[task] }))
}

func TestBagGivesBackItsMemoryAfterAPeak(t *testing.T) {
	b := indexedBag{spare: new(sparePages)}
	tasks := b.putNew(16 * pageLen * pageLen)
	for _, task := range tasks[1:] {
		b.drop(task)
	}
	require.NoError(t, b.check(inBlocked, 0, nil))
	assert.Same(t, tasks[0], *b.slot(0))
	assert.LessOrEqual(t, cap(b.pages), pageLen)
	assert.Len(t, *b.spare, maxSparePages)
}

func TestMovingTasksBetweenBagsDoesNotAllocate(t *testing.T) {
	spare := new(sparePages)
	from, to := &indexedBag{spare: spare}, &indexedBag{spare: spare}
	from.putNew(5*pageLen + 1)
	assert.Zero(t, testing.AllocsPerRun(10, func() {
		for range 2 {
			for from.len > 0 {
				to.put(from.pop(spare))
			}
			from, to = to, from
		}
	}))
}

// fillWheel returns a wheel of n tasks, which are due at the given times in turn.
func fillWheel(t *testing.T, n int, dues ...time.Duration) (*wheel, []*Task) {
	t.Helper()
	w, tasks := &wheel{visit: noVisit}, make([]*Task, n)
	for i := range tasks {
		e := newEntry(instant(dues[i%len(dues)]), uint64(i))
		tasks[i] = e.task
		w.add(e.task, e.due, 0)
	}
	require.Equal(t, n, w.len)
	return w, tasks
}

func TestWheelRefusesOnlyATaskWhoseBucketWouldBeOpen(t *testing.T) {
	const now, width = instant(1) << 40, instant(1) << finestShift
	for due, want := range map[instant]bool{1: false, now: false, now + 2*width - 1: false, now + 2*width: true, never: true} {
		w := wheel{visit: noVisit}
		added, _ := w.add(newEntry(due, 0).task, due, now)
		assert.Equal(t, want, added, "due at %d", due)
		assert.Greater(t, w.opens, now)
		assert.NoError(t, w.check())
	}
}

func TestWheelAsksForAnEarlierVisitOnlyForAnEarlierBucket(t *testing.T) {
	w := wheel{visit: noVisit}
	var got []bool
	for _, due := range []time.Duration{time.Hour, time.Hour, 2 * time.Hour, time.Minute, time.Hour} {
		_, sooner := w.add(newEntry(instant(due), 0).task, instant(due), 0)
		got = append(got, sooner)
	}
	assert.Equal(t, []bool{true, false, false, true, false}, got)
}

func TestSurveyMakesTheVisitExactAndOpensNoBucketBeyondTheHorizon(t *testing.T) {
	w, tasks := fillWheel(t, 2, time.Minute, time.Hour)
	b := w.bucket(tasks[1].place)
	opens := b.start - 1<<b.shift
	w.remove(tasks[0])
	assert.Nil(t, w.survey(0))
	assert.Equal(t, visit{opens, b.start}, w.visit)

	assert.Nil(t, w.survey(opens-1))
	assert.Same(t, b, w.survey(opens))
	assert.Nil(t, w.survey(opens-1), "the cursor is ahead of the horizon")

	assert.Same(t, tasks[1], w.pop(b))
	assert.Nil(t, w.survey(never))
	assert.Equal(t, noVisit, w.visit)
}

func TestTaskTakesTheHoleThatTheLastOneLeft(t *testing.T) {
	for _, n := range []int{3, 2 * smallWheel} {
		w, tasks := fillWheel(t, n, time.Hour)
		w.remove(tasks[1])
		e := newEntry(instant(time.Hour), 0)
		w.add(e.task, e.due, 0)
		assert.EqualValues(t, 1, e.task.index)
		assert.Equal(t, n, w.bucket(e.task.place).len)
		assert.NoError(t, w.check())
	}
}

func TestWheelLosesNoTaskToHolesAndOnceSmallKeepsNoRemovedOne(t *testing.T) {
	w, tasks := fillWheel(t, smallWheel+5*maxHoles/2, time.Second, time.Minute, time.Hour)
	rand.New(rand.NewPCG(1, 2)).Shuffle(len(tasks), func(i, j int) { tasks[i], tasks[j] = tasks[j], tasks[i] })
	for i, task := range tasks {
		if *w.bucket(task.place).slot(int(task.index)) != task {
			require.Failf(t, "a task is not in its slot", "after %d removals", i)
		}
		if w.remove(task); i%37 == 0 {
			require.NoError(t, w.check())
		}
		kept := func(h hole) bool { return *w.bucket(h.place).slot(int(h.index)) != nil }
		require.False(t, w.len <= smallWheel && slices.ContainsFunc(w.holes[:w.holeCount], kept))
	}
	assert.Nil(t, w.survey(never))
	assert.Equal(t, noVisit, w.visit)
}

func TestTasksAtEveryDistanceStartExactlyOnTimeAndInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		type start struct {
			at time.Duration
			id int
		}
		var got, want []start
		s, began := newScheduler(t), time.Now()
		rng := rand.New(rand.NewPCG(1, 2))
		for id := range 5000 {
			if id == 2500 {
				s.spread()
			}
			delay := time.Duration(math.Exp2(rng.Float64() * 61))
			task := must(s.Schedule(time.Hour, func(context.Context) error {
				got = append(got, start{time.Since(began), id})
				return nil
			}))
			require.True(t, task.Reset(delay))
			if id%3 == 0 {
				require.True(t, task.Stop())
			} else {
				want = append(want, start{delay, id})
			}
		}
		require.NoError(t, s.Shutdown(t.Context()))
		slices.SortStableFunc(want, func(a, b start) int { return cmp.Compare(a.at, b.at) })
		assert.Equal(t, want, got)
	})
}

func TestEmptiedWheelLetsGoOfItsBuckets(t *testing.T) {
	w := wheel{visit: noVisit}
	tasks := make([]*Task, fewBuckets+1)
	for i := range tasks {
		tasks[i] = new(Task)
		added, _ := w.add(tasks[i], instant(i+2)<<finestShift, 0)
		require.True(t, added)
	}
	for _, task := range tasks {
		w.remove(task)
	}
	assert.Zero(t, w.levels)
	assert.Empty(t, w.spare)
	assert.NoError(t, w.check())
}
