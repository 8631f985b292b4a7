package pgclaim

import (
	"cmp"
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// A statement is one round trip to the database, whatever the pool's query mode
// and the session's isolation level. It prepares nothing under a name and keeps
// no session state, so it passes through a pooler in transaction mode.
type statement struct {
	sql     string
	args    []any
	writes  bool                 // run it at read committed, where races on a row abort nothing
	creates bool                 // make the table if it is missing
	scan    func(pgx.Rows) error // called for each row of the result
}

// run executes st, and upgrades the table if that proves to be needed. Unless
// st creates the table, a missing one is as good as an empty one.
func (t table) run(ctx context.Context, conn *pgx.Conn, st statement) error {
	st.sql = t.in(st.sql)
	err := st.send(ctx, conn)
	switch {
	case hasCode(err, undefinedTable) && !st.creates:
		return nil
	case hasCode(err, undefinedTable):
		err = t.create(ctx, conn)
	case hasCode(err, undefinedColumn):
		err = t.upgrade(ctx, conn)
	default:
		return err
	}
	if err != nil {
		return err
	}
	return st.send(ctx, conn)
}

// send puts the statement and its commit on the wire together, so that a client
// which then freezes or is cut off leaves no row locked.
func (st statement) send(ctx context.Context, conn *pgx.Conn) error {
	var params pgx.ExtendedQueryBuilder
	if err := params.Build(conn.TypeMap(), nil, st.args); err != nil {
		return err
	}
	var batch pgconn.Batch
	if st.writes {
		batch.ExecParams("BEGIN ISOLATION LEVEL READ COMMITTED", nil, nil, nil, nil)
	}
	batch.ExecParams(st.sql, params.ParamValues, nil, params.ParamFormats, []int16{pgx.BinaryFormatCode})
	if st.writes {
		batch.ExecParams("COMMIT", nil, nil, nil, nil)
	}

	var err error
	results := conn.PgConn().ExecBatch(ctx, &batch)
	for results.NextResult() {
		rows := pgx.RowsFromResultReader(conn.TypeMap(), results.ResultReader())
		for err == nil && rows.Next() {
			err = st.scan(rows)
		}
		rows.Close()
		err = cmp.Or(err, rows.Err())
	}
	err = cmp.Or(err, results.Close())
	switch {
	case hasCode(err, readOnlyTransaction):
		_ = conn.Close(ctx) // it may lead to a former primary, while a new one would reach the present one
	case err != nil && !conn.IsClosed() && conn.PgConn().TxStatus() != 'I':
		_ = conn.PgConn().Exec(ctx, "ROLLBACK").Close() // if this fails too, the pool drops the connection
	}
	return err
}

// column gathers one field of items, to be sent as an array.
func column[T, F any](items []T, field func(T) F) []F {
	fields := make([]F, len(items))
	for i, item := range items {
		fields[i] = field(item)
	}
	return fields
}
