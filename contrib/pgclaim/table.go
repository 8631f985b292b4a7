package pgclaim

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// createSQL makes format version 1. IF NOT EXISTS alone can fail when sessions
// race, so they take turns under a lock whose key spells "pgclaim".
const createSQL = `
SELECT pg_advisory_xact_lock(x'7067636c61696d'::bigint);
CREATE TABLE IF NOT EXISTS scheduler_claims (
    name        text PRIMARY KEY,
    slot_ns     bigint NOT NULL,
    token       text NOT NULL,
    lease_until timestamptz
)`

const readSQL = `
SELECT slot_ns, token IS NOT DISTINCT FROM '', lease_until, clock_timestamp()
FROM (VALUES (1)) AS always LEFT JOIN scheduler_claims ON name = $1`

const registerSQL = `
INSERT INTO scheduler_claims AS c (name, slot_ns, token) VALUES ($1, $2, '')
ON CONFLICT (name) DO UPDATE SET slot_ns = excluded.slot_ns
WHERE c.token = '' AND c.slot_ns > excluded.slot_ns`

const claimSQL = `
INSERT INTO scheduler_claims AS c (name, slot_ns, token, lease_until)
VALUES ($1, $2, $3, clock_timestamp() + $4::interval)
ON CONFLICT (name) DO UPDATE
SET slot_ns = excluded.slot_ns, token = excluded.token, lease_until = excluded.lease_until
WHERE c.slot_ns < excluded.slot_ns AND c.lease_until IS NULL
   OR c.slot_ns = excluded.slot_ns AND c.lease_until <= clock_timestamp()`

const leaseSQL = `
UPDATE scheduler_claims SET lease_until = clock_timestamp() + $3::interval
WHERE name = $1 AND token = $2 AND lease_until IS NOT NULL`

// SQLSTATE codes.
const (
	undefinedTable       = "42P01"
	serializationFailure = "40001"
)

// A row is the state of one name.
type row struct {
	slot       time.Time  // the last one claimed; zero if there is no row
	unclaimed  bool       // there was no claim yet, and slot is when the name was first scheduled
	leaseUntil *time.Time // nil unless slot is yet to be completed
	now        time.Time  // the database's clock
}

// readRow creates the table only if it is missing, so a role without the right
// to create one can use a table made for it.
func readRow(ctx context.Context, db *pgxpool.Pool, name string) (row, error) {
	var r row
	var slot *int64
	read := func() error { return db.QueryRow(ctx, readSQL, name).Scan(&slot, &r.unclaimed, &r.leaseUntil, &r.now) }
	err := read()
	if hasCode(err, undefinedTable) {
		if _, err = db.Exec(ctx, createSQL); err == nil {
			err = read()
		}
	}
	if slot != nil {
		r.slot = time.Unix(0, *slot)
	}
	return r, err
}

// register notes since when a name is scheduled, so that a replica which starts
// just after its first slot knows that slot to be owed. The earliest time wins.
func register(ctx context.Context, db *pgxpool.Pool, name string, since time.Time) error {
	_, err := db.Exec(ctx, registerSQL, name, since.UnixNano())
	if err != nil && !hasCode(err, serializationFailure) {
		return fmt.Errorf("register name: %w", err)
	}
	return nil
}

// claimSlot wins a slot that is later than the last completed one, or the same
// as one whose lease has ended.
func claimSlot(ctx context.Context, db *pgxpool.Pool, name string, slot time.Time, token string, lease time.Duration) (won bool, err error) {
	tag, err := db.Exec(ctx, claimSQL, name, slot.UnixNano(), token, lease)
	if hasCode(err, serializationFailure) {
		return false, nil // how the race is lost under an isolation level above read committed
	}
	return tag.RowsAffected() == 1, err
}

// setLease makes the lease end that long from now; nil completes the slot. It
// does nothing once the slot is completed or another token holds the row.
func setLease(ctx context.Context, db *pgxpool.Pool, name, token string, lease *time.Duration) (held bool, err error) {
	tag, err := db.Exec(ctx, leaseSQL, name, token, lease)
	return tag.RowsAffected() == 1, err
}

func hasCode(err error, code string) bool {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	return ok && pgErr.Code == code
}
