package quota

import (
	"math"
	"math/rand/v2"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const users = 8

// eachLimit runs test with limits on both sides of those at which purses fill and overflow.
func eachLimit(t *testing.T, test func(t *testing.T, q *Quota, limit int)) {
	t.Helper()
	for _, limit := range []int{1, users, 17, batch, 5 * batch, 40 * batch} {
		t.Run(strconv.Itoa(limit), func(t *testing.T) { test(t, New(limit), limit) })
	}
}

// together calls f for each user, on a goroutine and with a purse of its own.
func together(purses *[users]Purse, f func(user int, p *Purse)) {
	var wg sync.WaitGroup
	for user := range purses {
		wg.Go(func() { f(user, &purses[user]) })
	}
	wg.Wait()
}

// takeAll takes places until it is refused, and returns how many it got.
func takeAll(q *Quota, p *Purse) (n int) {
	for q.Take(p) {
		n++
	}
	return n
}

func TestQuotaAgreesWithACounter(t *testing.T) {
	eachLimit(t, func(t *testing.T, q *Quota, limit int) {
		var purses [users]Purse
		var held [users]int
		rng, total := rand.New(rand.NewPCG(1, 2)), 0
		for range 300 {
			user, n := rng.IntN(users), 1+rng.IntN(limit)
			if rng.IntN(3) > 0 {
				for range min(n, held[user]) {
					q.Give(&purses[user])
					held[user]--
					total--
				}
				continue
			}
			for range n {
				if got := q.Take(&purses[user]); got != (total < limit) {
					require.Failf(t, "wrong answer", "Take is %t with %d places taken", got, total)
				} else if got {
					held[user]++
					total++
				}
			}
		}
	})
}

func TestUsersThatContendNeverHoldMoreThanTheLimitAndLoseNoPlace(t *testing.T) {
	eachLimit(t, func(t *testing.T, q *Quota, limit int) {
		var purses [users]Purse
		var held, excess atomic.Int64 // held is never more than the places that are taken
		together(&purses, func(_ int, p *Purse) {
			for range 50 {
				n := 0
				for ; n <= limit/2 && q.Take(p); n++ {
					if held.Add(1) > int64(limit) {
						excess.Add(1)
					}
				}
				runtime.Gosched()
				for range n {
					held.Add(-1)
					q.Give(p)
				}
			}
		})
		assert.Zero(t, excess.Load())
		assert.Equal(t, limit, takeAll(q, new(Purse)))
	})
}

func TestUsersThatContendAreNeverRefusedWhileAPlaceIsFree(t *testing.T) {
	eachLimit(t, func(t *testing.T, q *Quota, limit int) {
		var purses [users]Purse
		var refused atomic.Int64
		together(&purses, func(user int, p *Purse) {
			share := (limit + user) / users // the shares add up to the limit
			for round := range 200 {
				n := 0
				for range share {
					if q.Take(p) {
						n++
					} else {
						refused.Add(1)
					}
				}
				// With the rest held, the quota stays at its limit while one place comes and goes.
				for i := 0; n > 0 && i < round%20; i++ {
					if q.Give(p); !q.Take(p) {
						refused.Add(1)
						n--
					}
				}
				runtime.Gosched()
				for range n {
					q.Give(p)
				}
			}
		})
		assert.Zero(t, refused.Load())
	})
}

func TestUsersThatRushForPlacesGetExactlyTheLimit(t *testing.T) {
	eachLimit(t, func(t *testing.T, q *Quota, limit int) {
		var purses [users]Purse
		for range 20 {
			var got [users]int
			var total atomic.Int64
			together(&purses, func(user int, p *Purse) {
				got[user] = takeAll(q, p)
				total.Add(int64(got[user]))
			})
			require.EqualValues(t, limit, total.Load())
			together(&purses, func(user int, p *Purse) {
				for range got[user] {
					q.Give(p)
				}
			})
		}
	})
}

func TestPurseServesAloneAgainOnceThereIsPlenty(t *testing.T) {
	q, p := New(100*batch), new(Purse)
	for range takeAll(q, p) {
		q.Give(p)
	}
	require.True(t, q.Take(p))
	for range 10 * batch {
		store := q.free
		q.Give(p)
		require.Equal(t, store, q.free)
		require.True(t, q.Take(p))
		require.Equal(t, store, q.free)
	}
}

func TestLargestLimitDoesNotOverflow(t *testing.T) {
	q, p := New(math.MaxInt), new(Purse)
	require.True(t, q.Take(p))
	q.Give(p)
	assert.EqualValues(t, math.MaxInt, q.free+p.places.Load())
}
