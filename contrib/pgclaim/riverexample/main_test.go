package main

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/contrib/pgclaim"
	"github.com/scheduler/scheduler/contrib/pgclaim/internal/pgtest"
)

// TestMain lets the test binary stand in for the program.
func TestMain(m *testing.M) {
	if os.Getenv("RUN_MAIN") != "" {
		main()
		return
	}
	pgtest.Main(m)
}

func TestEveryTenantIsServedOnceThoughAReplicaDiesDuringTheFanOut(t *testing.T) {
	ctx, url := t.Context(), pgtest.URL(t)
	program := func(zone string, args ...string) *exec.Cmd {
		cmd := exec.CommandContext(ctx, os.Args[0], args...)
		cmd.Env = append(os.Environ(), "RUN_MAIN=1", "DATABASE_URL="+url, "TZ="+zone)
		cmd.Stdout = t.Output()
		cmd.Stderr = cmd.Stdout
		return cmd
	}
	require.NoError(t, program("UTC", "-setup").Run())
	pool, err := pgxpool.New(ctx, url)
	require.NoError(t, err)
	defer pool.Close()
	count := func(sql string, args ...any) (n int) {
		assert.NoError(t, pool.QueryRow(ctx, sql, args...).Scan(&n))
		return n
	}
	eventually := func(condition func() bool) {
		t.Helper()
		require.Eventually(t, condition, time.Minute, 50*time.Millisecond)
	}

	// While the gate is locked, the fan-out sticks at its second page of tenants.
	_, err = pool.Exec(ctx, `
		CREATE TABLE gate ();
		CREATE FUNCTION pass_gate() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN LOCK gate IN SHARE MODE; RETURN NEW; END $$;
		CREATE TRIGGER gate BEFORE INSERT ON river_job FOR EACH ROW
		WHEN (NEW.kind = 'invoice' AND NEW.args->>'tenant' = '150') EXECUTE FUNCTION pass_gate()`)
	require.NoError(t, err)
	gate, err := pool.Begin(ctx)
	require.NoError(t, err)
	defer func() { _ = gate.Rollback(ctx) }()
	_, err = gate.Exec(ctx, `LOCK gate`)
	require.NoError(t, err)

	var replicas []*exec.Cmd
	for _, zone := range []string{"UTC", "Asia/Tokyo", "America/Chicago"} {
		replica := program(zone, "-every=5s", "-lease=6s")
		require.NoError(t, replica.Start())
		t.Cleanup(func() { _ = replica.Wait() }) // the end of ctx kills it
		replicas = append(replicas, replica)
	}
	eventually(func() bool { return count(`SELECT count(*) FROM example_invoices`) == pageSize })

	claims := &pgclaim.Claimer{Pool: pool}
	stuck, err := claims.Status(ctx, "invoices")
	require.NoError(t, err)
	require.Equal(t, scheduler.Running, stuck.State)
	var killed int
	for _, replica := range replicas {
		if strings.HasSuffix(stuck.Replica, fmt.Sprint(":", replica.Process.Pid)) {
			require.NoError(t, replica.Process.Kill())
			killed++
		}
	}
	require.Equal(t, 1, killed)
	require.NoError(t, gate.Rollback(ctx))

	// Once a later slot is claimed, the first one's fan-out is over.
	eventually(func() bool {
		status, err := claims.Status(ctx, "invoices")
		return err == nil && status.Slot.After(stuck.Slot)
	})
	const ofSlot = `(args->>'period')::timestamptz = $1`
	eventually(func() bool {
		return count(`SELECT count(*) FROM river_job WHERE kind = 'invoice' AND state <> 'completed' AND `+ofSlot, stuck.Slot) == 0
	})
	assert.Equal(t, 300, count(`SELECT count(*) FROM example_invoices WHERE period = $1`, stuck.Slot))
	assert.Equal(t, 300, count(`SELECT count(DISTINCT tenant) FROM example_invoices WHERE period = $1`, stuck.Slot))
	assert.Equal(t, 300, count(`SELECT count(*) FROM river_job WHERE kind = 'reminder' AND state = 'scheduled'
		AND scheduled_at - now() BETWEEN '71 hours' AND '73 hours' AND `+ofSlot, stuck.Slot))
}
