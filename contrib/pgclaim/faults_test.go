package pgclaim

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
)

// No fault here lasts as long as a lease, so no slot may succeed twice, overlap
// another of its name, or be left out.
func TestEverySlotSucceedsOnceThroughFaultsAndRestarts(t *testing.T) {
	const names, period = 12, 2 * second
	for seed := range uint64(2) {
		inBubble(t, func(t *testing.T, db *database) {
			var mu sync.Mutex // guards all that follows
			random := rand.New(rand.NewPCG(seed, 0))
			var running [names]bool
			var succeeded [names]time.Duration
			draw := func(n int) int {
				mu.Lock()
				defer mu.Unlock()
				return random.IntN(n)
			}
			work := func(ctx context.Context, name int) (err error) {
				run, _ := scheduler.RunInfo(ctx)
				slot := run.Scheduled.Sub(bubbleStart)
				mu.Lock()
				assert.False(t, running[name], "seed %d: job %d overlaps itself", seed, name)
				assert.Equal(t, succeeded[name]+period, slot, "seed %d, job %d", seed, name)
				running[name] = true
				mu.Unlock()
				select {
				case <-time.After(time.Duration(draw(2)*draw(900)) * time.Millisecond):
					if run.Attempt == 1 && draw(5) == 0 {
						err = errBoom
					}
				case <-ctx.Done():
					err = ctx.Err()
				}
				mu.Lock()
				defer mu.Unlock()
				if running[name] = false; err == nil {
					succeeded[name] = slot
				}
				return err
			}
			start := func() *replica {
				r := db.replica(0)
				require.NoError(t, r.s.SetWorkers(3))
				for name := range names {
					r.start(fmt.Sprint(name), scheduler.Every(period), func(ctx context.Context) error { return work(ctx, name) },
						scheduler.OnMissed(scheduler.CatchUp), retryAfter(300*time.Millisecond))
				}
				return r
			}

			replicas := []*replica{start(), start(), start()}
			for time.Since(bubbleStart) < 50*second {
				time.Sleep(time.Duration(draw(1000)) * time.Millisecond)
				i := draw(len(replicas))
				switch r := replicas[i]; draw(6) {
				case 0:
					r.cut.Store(true)
					time.Sleep(time.Duration(draw(3000)) * time.Millisecond)
					r.cut.Store(false)
				case 1, 2:
					r.loseReply.Store(true)
				case 3:
					r.occupy(time.Duration(draw(2000)) * time.Millisecond)
				case 4:
					r.shutdown()
					replicas[i] = start()
				case 5:
					r.s.Close()
					replicas[i] = start()
				}
			}
			sleepUntil(65 * second)
			for _, r := range replicas {
				r.shutdown()
			}
			for name, slot := range succeeded {
				assert.GreaterOrEqual(t, slot, 60*second, "seed %d: job %d fell behind", seed, name)
			}
			assert.Zero(t, query[int](db, `SELECT count(*) FROM scheduler_claims WHERE lease_until > now() OR crashes > 0`))
		})
	}
}
