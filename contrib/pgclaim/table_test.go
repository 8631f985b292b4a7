package pgclaim

import (
	"crypto/rand"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
)

const schemaVersion1 = `CREATE TABLE IF NOT EXISTS scheduler_claims (
    name        text PRIMARY KEY,
    slot_ns     bigint NOT NULL,
    token       text NOT NULL,
    lease_until timestamptz
)`

func TestVersion1TableOpensWhole(t *testing.T) {
	inBubble(t, func(t *testing.T, db *database) {
		db.exec(schemaVersion1)
		db.exec(`INSERT INTO scheduler_claims VALUES
			('abandoned', 946684860000000000, 'A5TQ3BXMZ7KCE2WJ6HNRYD4FUL', '2000-01-01 00:01:30+00'),
			('complete',  946684860000000000, 'P2GV7SOI3XK5DZQA6MLEW4CJTB', NULL),
			('held',      946684860000000000, 'ZQA6MLEW4CJTBP2GV7SOI3XK5D', now() + interval '1 hour'),
			('unclaimed', 946684830123456789, '', NULL)`)
		slot := bubbleStart.Add(minute).Local()
		list, err := db.operator().List(t.Context())
		require.NoError(t, err)
		assert.Equal(t, []Status{
			{Name: "abandoned", Slot: slot, State: scheduler.Pending},
			{Name: "complete", Slot: slot, State: scheduler.Succeeded},
			{Name: "held", Slot: slot, State: scheduler.Running},
			{Name: "unclaimed", State: scheduler.Pending},
		}, list)

		sleepUntil(2*minute + second)
		r, runs := db.replica(0), map[string]chan scheduler.Run{}
		for _, status := range list {
			runs[status.Name] = make(chan scheduler.Run, 10)
			r.start(status.Name, minutely, recorded(runs[status.Name]))
		}
		sleepUntil(2*minute + 10*second)
		assert.Equal(t, []slotRun{{minute, 0}, {2 * minute, 0}}, drain(runs["abandoned"]))
		assert.Equal(t, []slotRun{{2 * minute, 0}}, drain(runs["complete"]))
		assert.Equal(t, []slotRun{{2 * minute, 1}}, drain(runs["unclaimed"]))
		assert.Empty(t, runs["held"])

		db.exec(`UPDATE scheduler_claims SET lease_until = NULL WHERE name = 'held'`) // as its claimant would
		sleepUntil(2*minute + 12*second)
		assert.Equal(t, []slotRun{{2 * minute, 0}}, drain(runs["held"]))
		assert.Empty(t, r.failures)
	})
}

func TestRacingReplicasCreateOrUpgradeTheTable(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	pool := db.connect(poolOf(8), withParam("default_transaction_isolation", "serializable"))
	for round := range 10 {
		if round%2 == 1 {
			db.exec(schemaVersion1)
		}
		var replicas sync.WaitGroup
		for range 8 {
			replicas.Go(func() {
				c := &Claimer{Pool: pool, unlisted: map[*Job]struct{}{{name: "job"}: {}, {name: "other"}: {}}}
				assert.NoError(t, c.Pause(t.Context(), "job"))
			})
		}
		replicas.Wait()
		assert.True(t, db.status().Paused)
		db.exec(`DROP TABLE scheduler_claims`)
	}
}

// role makes a role that may use the test's schema, and returns how to connect as it.
func (db *database) role(attributes string) (name string, as func(*pgxpool.Config)) {
	name, password := "pgtest_"+strings.ToLower(rand.Text()), rand.Text()
	db.exec(fmt.Sprintf(`CREATE ROLE %s LOGIN PASSWORD '%s' %s; GRANT USAGE ON SCHEMA %s TO %[1]s`,
		name, password, attributes, query[string](db, `SELECT current_schema()`)))
	db.t.Cleanup(func() {
		_, err := db.pool.Exec(background, fmt.Sprintf(`DROP OWNED BY %s; DROP ROLE %[1]s`, name))
		assert.NoError(db.t, err)
	})
	return name, func(config *pgxpool.Config) { config.ConnConfig.User, config.ConnConfig.Password = name, password }
}

func TestRoleThatMayNotDefineTheTableIsToldTheStatement(t *testing.T) {
	t.Parallel()
	for _, verb := range []string{"create", "upgrade"} {
		t.Run(verb, func(t *testing.T) {
			db := newDatabase(t)
			role, as := db.role("")
			grant := `GRANT SELECT, INSERT, UPDATE ON scheduler_claims TO ` + role
			if verb == "upgrade" {
				db.exec(schemaVersion1 + ";" + grant)
			}
			r := db.replica(longLease)
			r.usePool(db, as)
			runs := r.record(often)

			err := receive(t, r.failures)
			assert.ErrorContains(t, err, verb+` table "scheduler_claims"`)
			assert.ErrorContains(t, err, "42501")
			_, statement, _ := strings.Cut(err.Error(), "\n")
			db.exec(statement + grant)
			receive(t, runs)
		})
	}
}

func TestRoleWhoseConnectionLimitEqualsThePoolWorks(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.createTable()
	role, as := db.role("CONNECTION LIMIT 2")
	db.exec(`GRANT SELECT, INSERT, UPDATE ON scheduler_claims TO ` + role)
	r := db.replica(longLease)
	r.usePool(db, as, poolOf(2))
	var conns []*pgxpool.Conn
	for range 2 {
		conn, err := r.Pool.Acquire(t.Context())
		require.NoError(t, err)
		defer conn.Release()
		conns = append(conns, conn)
	}
	runs := r.record(often)
	eventually(t, func() bool { return r.dials.Load() > 2 }) // the server refuses that one
	conns[0].Release()
	for range 5 {
		receive(t, runs)
	}
	assert.Empty(t, r.failures)
}

func TestEveryQueryModeWorks(t *testing.T) {
	t.Parallel()
	for _, mode := range []pgx.QueryExecMode{pgx.QueryExecModeDescribeExec, pgx.QueryExecModeExec, pgx.QueryExecModeSimpleProtocol} {
		db := newDatabase(t)
		r := db.replica(longLease)
		r.usePool(db, withParam("DateStyle", "German"), func(c *pgxpool.Config) { c.ConnConfig.DefaultQueryExecMode = mode })
		runs := r.record(often)
		receive(t, runs)
		receive(t, runs)
		status, err := r.Status(t.Context(), "job")
		require.NoError(t, err)
		assert.WithinDuration(t, time.Now(), status.LastSuccess, time.Hour)
		r.shutdown()
		assert.Empty(t, r.failures)
	}
}

func TestTableKeepsServicesApart(t *testing.T) {
	inBubble(t, func(t *testing.T, shared *database) {
		shared.createTable()
		public := query[string](shared, `SELECT current_schema()`)
		service := func(suffix string, ownTable bool) <-chan scheduler.Run {
			own := public + suffix
			shared.exec(`CREATE SCHEMA ` + own)
			t.Cleanup(func() {
				_, err := shared.pool.Exec(background, `DROP SCHEMA `+own+` CASCADE`)
				assert.NoError(t, err)
			})
			r := shared.replica(longLease)
			r.usePool(shared, withParam("search_path", own+","+public))
			if ownTable {
				r.Table = own + ".scheduler_claims"
			}
			return r.record(scheduler.Every(second))
		}
		a, b, c, d := service("a", true), service("b", true), service("c", false), service("d", false)
		sleepUntil(4 * second)
		assert.Len(t, a, 4)
		assert.Len(t, b, 4)
		assert.Equal(t, 4, len(c)+len(d), "without a schema, the first table on the path is used")
	})
}

func TestTableIsReadAsSQLReadsIt(t *testing.T) {
	for name, want := range map[string]table{
		"":                     `"scheduler_claims"`,
		"  Billing . Claims  ": `"billing"."claims"`,
		`"Bill.ing"."a""b"`:    `"Bill.ing"."a""b"`,
		`x;--`:                 `"x;--"`,
	} {
		got, err := parseTable(name)
		assert.NoError(t, err)
		assert.Equal(t, want, got)
	}
}

func TestTableOfAnotherKindIsLeftAlone(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.exec(`CREATE TABLE users (name text)`)
	_, err := (&Claimer{Pool: db.pool, Table: "users"}).List(t.Context())
	assert.ErrorContains(t, err, `"users" is not a claims table`)
	assert.Equal(t, 1, query[int](db, `SELECT count(*) FROM pg_attribute WHERE attrelid = 'users'::regclass AND attnum > 0`))
}

func TestRacingBatchesWinEachRowOnce(t *testing.T) {
	db := newDatabase(t)
	db.pool = db.connect(poolOf(4), withParam("default_transaction_isolation", "serializable"))
	db.createTable()
	db.exec(`INSERT INTO scheduler_claims SELECT generate_series(1, 500), 0, ''`)
	names := query[[]string](db, `SELECT array_agg(name) FROM scheduler_claims`)
	for range 10 {
		rows := map[string]row{}
		db.run(readRows(config{}, names, false, rows))
		won := make(chan string, 4*len(names))
		var replicas sync.WaitGroup
		for range 4 {
			var steps []*step
			for _, r := range rows { // in another order each time
				steps = append(steps, &step{action: actClaim, row: r})
			}
			replicas.Go(func() {
				applied := make([]bool, len(steps))
				assert.NoError(t, db.try(saveRows(config{lease: longLease}, steps, applied)))
				for i, s := range steps {
					if applied[i] {
						won <- s.row.name
					}
				}
			})
		}
		replicas.Wait()
		wins := map[string]bool{}
		require.Len(t, won, len(names))
		for range names {
			wins[<-won] = true
		}
		require.Len(t, wins, len(names))
	}
}

func TestWritesAreFenced(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.abandon(past, 0)
	conf := config{lease: longLease}
	take := func(r row, token string) bool {
		r.token, r.state = token, stateRunning
		applied := make([]bool, 1)
		db.run(saveRows(conf, []*step{{action: actClaim, row: r}}, applied))
		return applied[0]
	}
	hold := func(token, state string) bool {
		applied := make([]bool, 1)
		db.run(holdRows(conf, []*claim{{job: &Job{name: "job"}, token: token, state: state}}, applied))
		return applied[0]
	}

	read := db.row()
	assert.True(t, take(read, "a"))
	assert.False(t, take(read, "b"), "a row that has changed since it was read")
	assert.True(t, hold("a", stateHandedBack))
	assert.False(t, hold("a", stateRunning), "a renewal that arrives after the hand-back")
	read = db.row()
	require.NoError(t, db.operator().Pause(t.Context(), "job"))
	assert.False(t, take(read, "b"), "a claim that a pause overtook")
	assert.True(t, take(db.row(), "b"))
	for _, state := range []string{stateRunning, stateHandedBack, stateSucceeded} {
		assert.False(t, hold("a", state), "a stale claimant")
	}
	assert.True(t, hold("b", stateRunning))
	assert.True(t, hold("b", stateSucceeded))
	assert.False(t, hold("b", stateRunning), "a renewal that arrives after completion")
}
