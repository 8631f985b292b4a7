package pgclaim

import (
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const schemaVersion1 = `CREATE TABLE IF NOT EXISTS scheduler_claims (
    name        text PRIMARY KEY,
    slot_ns     bigint NOT NULL,
    token       text NOT NULL,
    lease_until timestamptz
)`

func TestVersion1IsWhatIsCreatedAndDocumented(t *testing.T) {
	readme, err := os.ReadFile("README.md")
	require.NoError(t, err)
	assert.Contains(t, string(readme), schemaVersion1)
	assert.Contains(t, createSQL, schemaVersion1)
}

func TestStoredVersion1TableWorks(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.exec(schemaVersion1)
	db.exec(`INSERT INTO scheduler_claims VALUES
		('job',  1709172000123456789, 'A5TQ3BXMZ7KCE2WJ6HNRYD4FUL', '2024-02-29 02:00:30+00'),
		('done', 1709172000000000000, 'P2GV7SOI3XK5DZQA6MLEW4CJTB', NULL)`)

	_, calls := db.replica(longLease).schedule(often)
	first := receive(t, calls)
	assert.Equal(t, past, first.Scheduled.UTC())
	first.result <- nil
	assert.True(t, receive(t, calls).Scheduled.After(past))

	for _, slot := range []time.Time{past.Truncate(time.Second), past} {
		won, err := claimSlot(t.Context(), db.pool, "done", slot, "new", longLease)
		require.NoError(t, err)
		assert.Equal(t, slot.Equal(past), won)
	}
}

func TestRacingReplicasCreateTheTableAndOneWins(t *testing.T) {
	t.Parallel()
	for _, isolation := range []string{"read committed", "serializable"} {
		db := newDatabase(t)
		pool := db.connect(func(c *pgxpool.Config) {
			c.MaxConns = 8
			c.ConnConfig.RuntimeParams["default_transaction_isolation"] = isolation
		})
		for range 10 {
			var wins atomic.Int32
			var replicas sync.WaitGroup
			for range 8 {
				replicas.Go(func() {
					_, err := readRow(t.Context(), pool, "job")
					assert.NoError(t, err)
					won, err := claimSlot(t.Context(), pool, "job", past, "token", longLease)
					assert.NoError(t, err)
					if won {
						wins.Add(1)
					}
				})
			}
			replicas.Wait()
			assert.EqualValues(t, 1, wins.Load())
			db.exec(`DROP TABLE scheduler_claims`)
		}
	}
}

func TestClaimsAreOrderedAndFenced(t *testing.T) {
	t.Parallel()
	// The last two modes are the ones used behind a transaction pooler.
	for _, mode := range []pgx.QueryExecMode{pgx.QueryExecModeCacheStatement, pgx.QueryExecModeExec, pgx.QueryExecModeSimpleProtocol} {
		t.Run(mode.String(), func(t *testing.T) {
			pool := newDatabase(t).connect(func(c *pgxpool.Config) { c.ConnConfig.DefaultQueryExecMode = mode })
			const name = `Robert'); DROP TABLE scheduler_claims; -- $1 \ 請求書`
			must := func(ok bool, err error) bool {
				require.NoError(t, err)
				return ok
			}
			claim := func(slot time.Time, token string) bool {
				return must(claimSlot(t.Context(), pool, name, slot, token, longLease))
			}
			set := func(token string, lease *time.Duration) bool {
				return must(setLease(t.Context(), pool, name, token, lease))
			}
			renew, release, next := new(longLease), new(time.Duration), past.Add(time.Nanosecond)

			_, err := readRow(t.Context(), pool, name)
			require.NoError(t, err)
			assert.True(t, claim(past, "a"))
			assert.False(t, claim(past, "b"), "a held slot")
			assert.False(t, claim(next, "b"), "a later slot during a run")
			assert.True(t, set("a", release))
			assert.False(t, claim(next, "b"), "a later slot before the abandoned one")
			assert.True(t, claim(past, "b"), "an abandoned slot")
			for _, lease := range []*time.Duration{renew, release, nil} {
				assert.False(t, set("a", lease), "a stale claimant")
			}
			assert.True(t, set("b", renew))
			assert.True(t, set("b", nil))
			assert.False(t, set("b", renew), "a renewal that arrives after completion")
			assert.False(t, claim(past, "c"), "a completed slot")
			assert.False(t, claim(past.Add(-time.Hour), "c"), "an earlier slot")
			assert.True(t, claim(next, "c"), "a slot one nanosecond later")

			r, err := readRow(t.Context(), pool, name)
			require.NoError(t, err)
			assert.Equal(t, next, r.slot.UTC())
		})
	}
}
