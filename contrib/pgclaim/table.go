package pgclaim

import (
	"time"

	"github.com/jackc/pgx/v5"
)

// This file has the loop's statements. Each works on a batch of names. The two
// that update rows skip any that is locked, so replicas neither wait for each
// other nor deadlock, and one stuck row costs no other its lease.

// nowSQL is the database's clock in Unix nanoseconds.
const nowSQL = `((extract(epoch FROM clock_timestamp()) * 1e6)::bigint * 1000)`

// readRows reads the rows of names into rows. With poll it also reads those that
// call for a replica's attention without a slot having come.
func readRows(conf config, names []string, poll bool, rows map[string]row) statement {
	sql, args := selectRowsSQL+`WHERE name = ANY($1::text[])`, []any{names}
	if poll {
		sql += ` UNION ALL` + selectRowsSQL + `
WHERE lease_until <= statement_timestamp() + $2::interval
   OR paused AND lease_until IS NOT NULL OR requested_ns <> 0 OR contested_ns <> 0`
		args = append(args, conf.notice())
	}
	var localAt int64
	return statement{sql: sql, args: args, scan: func(result pgx.Rows) error {
		if localAt == 0 {
			localAt = time.Now().UnixNano()
		}
		r, err := scanRow(result)
		r.localAt = localAt
		rows[r.name] = r
		return err
	}}
}

// insertRows gives each job's name a row, unless it has one. Slots up to the
// job's since are not owed. All replicas insert in one order, or they could deadlock.
func insertRows(jobs []*Job, since func(*Job) int64) statement {
	return statement{writes: true, creates: true, sql: `
INSERT INTO {table} (name, slot_ns, token)
SELECT name, least(since, ` + nowSQL + `), '' FROM unnest($1::text[], $2::bigint[]) AS new (name, since)
ORDER BY name ON CONFLICT (name) DO NOTHING`,
		args: []any{column(jobs, func(j *Job) string { return j.name }), column(jobs, since)}}
}

const saveSQL = `
WITH locked AS (
    SELECT new.* FROM unnest($3::text[], $4::xid[], $5::text[], $6::bigint[], $7::text[], $8::text[], $9::text[],
        $10::bigint[], $11::bigint[], $12::bigint[], $13::bigint[], $14::bigint[], $15::bigint[],
        $16::bigint[], $17::bigint[], $18::bigint[], $19::bigint[], $20::bigint[])
    WITH ORDINALITY AS new (name, version, action, slot_ns, token, state, error,
        claimed_ns, manual_ns, missed, crashes, resumed_ns, requested_ns,
        trigger_id, trigger_ns, contested_ns, after_ns, next_ns, position)
    JOIN {table} AS old ON old.name = new.name AND old.xmin = new.version
    FOR UPDATE OF old SKIP LOCKED
)
UPDATE {table} AS old SET
    slot_ns = new.slot_ns, token = new.token, state_token = new.token, state = new.state, error = new.error,
    claimed_ns = new.claimed_ns, manual_ns = new.manual_ns, missed = new.missed, crashes = new.crashes,
    resumed_ns = new.resumed_ns, requested_ns = new.requested_ns,
    trigger_id = new.trigger_id, trigger_ns = new.trigger_ns, contested_ns = new.contested_ns,
    after_ns = new.after_ns, next_ns = new.next_ns,
    replica     = CASE action WHEN 'claim' THEN $2::text ELSE old.replica END,
    started_at  = CASE action WHEN 'claim' THEN clock_timestamp() ELSE old.started_at END,
    finished_at = CASE action WHEN 'claim' THEN NULL WHEN 'close' THEN clock_timestamp() ELSE old.finished_at END,
    lease_until = CASE action WHEN 'claim' THEN clock_timestamp() + $1::interval WHEN 'close' THEN NULL ELSE old.lease_until END
FROM locked AS new WHERE old.name = new.name
RETURNING position`

// saveRows writes each step's row, provided that nobody has written it since it
// was read. That is what makes a claim exclusive. It sets applied for those steps.
func saveRows(conf config, steps []*step, applied []bool) statement {
	return statement{writes: true, sql: saveSQL, scan: markApplied(applied), args: []any{
		conf.lease, conf.replica,
		column(steps, func(s *step) string { return s.row.name }),
		column(steps, func(s *step) int64 { return int64(s.row.version) }),
		column(steps, func(s *step) string { return string(s.action) }),
		column(steps, func(s *step) int64 { return s.row.slot }),
		column(steps, func(s *step) string { return s.row.token }),
		column(steps, func(s *step) string { return s.row.state }),
		column(steps, func(s *step) string { return s.row.failure }),
		column(steps, func(s *step) int64 { return s.row.claimed }),
		column(steps, func(s *step) int64 { return s.row.manual }),
		column(steps, func(s *step) int64 { return s.row.missed }),
		column(steps, func(s *step) int64 { return s.row.crashes }),
		column(steps, func(s *step) int64 { return s.row.resumed }),
		column(steps, func(s *step) int64 { return s.row.requested }),
		column(steps, func(s *step) int64 { return s.row.triggerID }),
		column(steps, func(s *step) int64 { return s.row.triggerSince }),
		column(steps, func(s *step) int64 { return s.row.contested }),
		column(steps, func(s *step) int64 { return s.row.after }),
		column(steps, func(s *step) int64 { return s.row.next }),
	}}
}

const holdSQL = `
WITH locked AS (
    SELECT new.*, new.state IN ('succeeded', 'failed') AS complete
    FROM unnest($2::text[], $3::text[], $4::text[], $5::text[], $6::bigint[])
    WITH ORDINALITY AS new (name, token, state, error, ago_us, position)
    JOIN {table} AS old ON old.name = new.name AND old.token = new.token
    WHERE old.state = 'running' AND old.lease_until IS NOT NULL
    FOR UPDATE OF old SKIP LOCKED
)
UPDATE {table} AS old SET
    state = new.state, error = new.error,
    lease_until  = CASE WHEN new.state = 'running' THEN clock_timestamp() + $1::interval
                        WHEN NOT complete THEN statement_timestamp() END,
    missed       = CASE WHEN complete AND old.manual_ns = 0 THEN 0 ELSE old.missed END,
    started_at   = CASE WHEN new.state <> 'unstarted' THEN old.started_at END,
    finished_at  = CASE WHEN complete THEN statement_timestamp() - ago_us * interval '1 microsecond' END,
    succeeded_at = CASE WHEN new.state = 'succeeded' THEN statement_timestamp() - ago_us * interval '1 microsecond'
                        ELSE old.succeeded_at END
FROM locked AS new WHERE old.name = new.name
RETURNING position`

// holdRows renews the claims that are running, and records how the others ended.
// It leaves a row alone once that has an end recorded or another token, and sets
// applied for the rest.
func holdRows(conf config, claims []*claim, applied []bool) statement {
	return statement{writes: true, sql: holdSQL, scan: markApplied(applied), args: []any{
		conf.lease,
		column(claims, func(c *claim) string { return c.job.name }),
		column(claims, func(c *claim) string { return c.token }),
		column(claims, func(c *claim) string { return c.state }),
		column(claims, func(c *claim) string { return c.failure }),
		column(claims, func(c *claim) int64 { return c.sinceEnd().Microseconds() }),
	}}
}

func markApplied(applied []bool) func(pgx.Rows) error {
	return func(rows pgx.Rows) error {
		var position int
		if err := rows.Scan(&position); err != nil {
			return err
		}
		applied[position-1] = true
		return nil
	}
}
