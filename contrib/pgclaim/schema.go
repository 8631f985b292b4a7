package pgclaim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

const (
	defaultTable       = "scheduler_claims"
	maxIdentifierBytes = 63 // PostgreSQL would cut a longer one, so that two names could mean one table
)

// createSQL makes format version 1, and upgradeSQL turns that into version 2.
// SCHEMA.md says what each column means. Version 1's columns keep their
// meaning, so replicas that know only those can share the table.
const (
	createSQL = `CREATE TABLE IF NOT EXISTS {table} (
    name        text PRIMARY KEY,
    slot_ns     bigint NOT NULL,
    token       text NOT NULL,
    lease_until timestamptz
);`
	upgradeSQL = `ALTER TABLE {table}
    ADD IF NOT EXISTS state_token  text NOT NULL DEFAULT '',
    ADD IF NOT EXISTS state        text NOT NULL DEFAULT '',
    ADD IF NOT EXISTS replica      text NOT NULL DEFAULT '',
    ADD IF NOT EXISTS error        text NOT NULL DEFAULT '',
    ADD IF NOT EXISTS claimed_ns   bigint NOT NULL DEFAULT 0,
    ADD IF NOT EXISTS manual_ns    bigint NOT NULL DEFAULT 0,
    ADD IF NOT EXISTS missed       bigint NOT NULL DEFAULT 0,
    ADD IF NOT EXISTS crashes      bigint NOT NULL DEFAULT 0,
    ADD IF NOT EXISTS started_at   timestamptz,
    ADD IF NOT EXISTS finished_at  timestamptz,
    ADD IF NOT EXISTS succeeded_at timestamptz,
    ADD IF NOT EXISTS paused       boolean NOT NULL DEFAULT false,
    ADD IF NOT EXISTS resumed_ns   bigint NOT NULL DEFAULT 0,
    ADD IF NOT EXISTS requested_ns bigint NOT NULL DEFAULT 0,
    ADD IF NOT EXISTS trigger_id   bigint NOT NULL DEFAULT 0,
    ADD IF NOT EXISTS trigger_ns   bigint NOT NULL DEFAULT 0,
    ADD IF NOT EXISTS contested_ns bigint NOT NULL DEFAULT 0,
    ADD IF NOT EXISTS after_ns     bigint NOT NULL DEFAULT 0,
    ADD IF NOT EXISTS next_ns      bigint NOT NULL DEFAULT 0;`

	// takeTurnsSQL comes before either, since IF NOT EXISTS alone can fail when
	// sessions race. The lock's key spells "pgclaim". The timeout keeps an upgrade
	// that waits behind a long transaction from holding up others' renewals.
	takeTurnsSQL = `SELECT pg_advisory_xact_lock(x'7067636c61696d'::bigint); SET LOCAL lock_timeout = '500ms';`

	// isClaimsTableSQL fails on a table that was made for something else.
	isClaimsTableSQL = `SELECT name, slot_ns, token, lease_until FROM {table} LIMIT 0;`
)

// SQLSTATE codes.
const (
	undefinedTable      = "42P01"
	undefinedColumn     = "42703"
	readOnlyTransaction = "25006"
)

// A table is the quoted name of a claims table, with its schema if it has one.
type table string

const identifierPattern = `\s*("(?:[^"]|"")+"|[^".\s]+)\s*`

var tablePattern = regexp.MustCompile(`^(?:` + identifierPattern + `\.)?` + identifierPattern + `$`)

// parseTable reads a name as SQL does: in lower case unless it is in quotes.
func parseTable(name string) (table, error) {
	name, err := cleanText("Table", name)
	if err != nil {
		return "", err
	}
	match := tablePattern.FindStringSubmatch(cmp.Or(name, defaultTable))
	if match == nil {
		return "", invalid("Table %q is not of the form table or schema.table", name)
	}
	var parts pgx.Identifier
	for _, part := range match[1:] {
		if strings.HasPrefix(part, `"`) {
			part = strings.ReplaceAll(part[1:len(part)-1], `""`, `"`)
		} else {
			part = strings.Map(lowerASCII, part)
		}
		if len(part) > maxIdentifierBytes {
			return "", invalid("Table: %q has %d bytes, over %d", part, len(part), maxIdentifierBytes)
		}
		if part != "" {
			parts = append(parts, part)
		}
	}
	return table(parts.Sanitize()), nil
}

func lowerASCII(r rune) rune {
	if 'A' <= r && r <= 'Z' {
		return r - 'A' + 'a'
	}
	return r
}

// in puts the table's name into a statement.
func (t table) in(sql string) string { return strings.ReplaceAll(sql, "{table}", string(t)) }

// create makes the table. Like upgrade, it is called only after a statement has
// shown the need, so that a role without the right can use a table made for it.
func (t table) create(ctx context.Context, conn *pgx.Conn) error {
	return t.define(ctx, conn, "create", createSQL+"\n"+upgradeSQL)
}

func (t table) upgrade(ctx context.Context, conn *pgx.Conn) error {
	if err := conn.PgConn().Exec(ctx, t.in(isClaimsTableSQL)).Close(); err != nil {
		return fmt.Errorf("%s is not a claims table: %w", t, err)
	}
	return t.define(ctx, conn, "upgrade", upgradeSQL)
}

func (t table) define(ctx context.Context, conn *pgx.Conn, verb, sql string) error {
	if err := conn.PgConn().Exec(ctx, takeTurnsSQL+t.in(sql)).Close(); err != nil {
		return fmt.Errorf("%s table %s: %w; a role that may do so can run this:\n%s", verb, t, err, t.in(sql))
	}
	return nil
}

func hasCode(err error, code string) bool {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	return ok && pgErr.Code == code
}
