package pgclaim

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
)

// headStart is how long one source of connections is waited for before the other
// is asked too.
const headStart = 200 * time.Millisecond

// A link is the loop's way to the database. It borrows a connection from the
// user's pool for each statement. When that pool is exhausted, or its connections
// have gone silent as they do in a failover, it uses a spare one of its own.
type link struct {
	config
	pool      *pgxpool.Pool
	spare     *pgxpool.Pool // of one connection; nil while there is no need
	spareUsed time.Time
	silent    bool // the last statement timed out, so no open connection is trusted
}

// run executes st. With urgent, which is for work on claims that are held, even
// a pool that fails outright or has been closed is worked around.
func (l *link) run(st statement, urgent bool) error {
	ctx, cancel := context.WithTimeout(context.Background(), l.timeout())
	defer cancel()
	conn, err := l.acquire(ctx, urgent)
	if err == nil {
		err = l.table.run(ctx, conn.Conn(), st)
		if conn.Conn().IsClosed() {
			// pgx would wait for a silent server to hang up, and keep the pool's place meanwhile.
			_ = conn.Conn().PgConn().Conn().Close()
		}
		conn.Release()
	}
	if l.silent = err != nil && ctx.Err() != nil; l.silent {
		err = fmt.Errorf("no answer within %v: %w", l.timeout(), err)
	}
	if err != nil && l.spare != nil {
		go l.spare.Close() // this can take as long as the network stays silent
		l.spare = nil
	}
	return err
}

type acquired struct {
	conn *pgxpool.Conn
	from *pgxpool.Pool
	err  error
}

// acquire asks the likelier source first, then both, and takes the first
// connection that it gets.
func (l *link) acquire(ctx context.Context, urgent bool) (*pgxpool.Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	results, asked := make(chan acquired, 2), 0
	defer func() {
		cancel()
		for ; asked > 0; asked-- {
			if late := <-results; late.err == nil {
				late.conn.Release()
			}
		}
	}()
	ask := func(spare bool) {
		asked++
		from, err := l.source(spare)
		go func() {
			var conn *pgxpool.Conn
			if err == nil {
				conn, err = from.Acquire(ctx)
			}
			results <- acquired{conn, from, err}
		}()
	}

	stat := l.pool.Stat()
	spareFirst := l.silent || l.spare != nil && stat.AcquiredConns() >= stat.MaxConns()
	ask(spareFirst)
	second := time.After(min(headStart, l.timeout()/4))
	var poolErr error
	for asked > 0 {
		select {
		case <-second:
		case got := <-results:
			asked--
			if got.err == nil {
				l.noteUse(got.from, asked > 0)
				return got.conn, nil
			}
			if got.from == l.pool {
				poolErr = got.err
			}
			if second == nil || !spareFirst && !urgent {
				continue
			}
		}
		second = nil
		ask(!spareFirst)
	}
	return nil, poolErr
}

func (l *link) source(spare bool) (_ *pgxpool.Pool, err error) {
	if !spare {
		return l.pool, nil
	}
	if l.spare == nil {
		config := l.pool.Config()
		config.MinConns, config.MinIdleConns, config.MaxConns = 0, 0, 1
		l.spare, err = pgxpool.NewWithConfig(context.Background(), config)
	}
	return l.spare, err
}

// noteUse closes the spare connection when the pool serves again. It does so at
// once if the pool may yet grow, since the role's limit may have no room for both.
func (l *link) noteUse(from *pgxpool.Pool, spareBusy bool) {
	if from != l.pool {
		l.spareUsed = time.Now()
		return
	}
	if l.spare == nil || spareBusy {
		return
	}
	if stat := l.pool.Stat(); stat.TotalConns() < stat.MaxConns() || time.Since(l.spareUsed) > time.Minute {
		l.close()
	}
}

func (l *link) close() {
	if l.spare != nil {
		l.spare.Close()
		l.spare = nil
	}
}
