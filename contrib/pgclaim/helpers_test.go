package pgclaim

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/contrib/pgclaim/internal/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

const (
	patience   = 45 * time.Second // only a failing test waits this long
	shortLease = 3 * time.Second  // long enough to be kept on a loaded machine
	longLease  = time.Hour        // never runs out in a test
)

var (
	often = scheduler.Every(50 * time.Millisecond)
	never = scheduler.Every(100 * 365 * 24 * time.Hour)
	past  = time.Date(2024, 2, 29, 2, 0, 0, 123456789, time.UTC)

	errBoom = errors.New("boom")
	errCut  = errors.New("network is cut")
)

// A database is a test's own schema, and a pool to inspect it with.
type database struct {
	t    *testing.T
	url  string
	pool *pgxpool.Pool
}

func newDatabase(t *testing.T) *database {
	t.Helper()
	db := &database{t: t, url: pgtest.URL(t)}
	db.pool = db.connect()
	return db
}

// inBubble runs test in virtual time, from midnight UTC. The database's clock
// stays real. Such tests are not parallel: package net shares a host's lookup
// among concurrent callers, and a channel must not cross the bubble's wall.
func inBubble(t *testing.T, test func(*testing.T, *database)) {
	url := pgtest.URL(t)
	synctest.Test(t, func(t *testing.T) {
		db := &database{t: t, url: url}
		db.pool = db.connect()
		test(t, db)
	})
}

func (db *database) connect(configure ...func(*pgxpool.Config)) *pgxpool.Pool {
	config, err := pgxpool.ParseConfig(db.url)
	require.NoError(db.t, err)
	for _, f := range configure {
		f(config)
	}
	pool, err := pgxpool.NewWithConfig(db.t.Context(), config)
	require.NoError(db.t, err)
	db.t.Cleanup(pool.Close)
	return pool
}

func (db *database) exec(sql string, args ...any) {
	db.t.Helper()
	_, err := db.pool.Exec(db.t.Context(), sql, args...)
	require.NoError(db.t, err)
}

func (db *database) row() row {
	db.t.Helper()
	r, err := readRow(db.t.Context(), db.pool, "job")
	require.NoError(db.t, err)
	return r
}

// abandon leaves the row of a claimant that died with so much of its lease left.
func (db *database) abandon(slot time.Time, left time.Duration) {
	db.exec(createSQL)
	db.exec(`INSERT INTO scheduler_claims VALUES ('job', $1, 'dead', now() + $2::interval)`, slot.UnixNano(), left)
}

// outlastLease returns once the row's present lease would have ended.
func (db *database) outlastLease() {
	db.t.Helper()
	end := db.row().leaseUntil
	require.NotNil(db.t, end)
	db.exec(`SELECT pg_sleep(extract(epoch FROM $1::timestamptz - now()))`, end)
}

// A replica is a scheduler with one worker and a pool of one connection.
type replica struct {
	*Claimer
	t        *testing.T
	s        *scheduler.Scheduler
	failures chan error
	cut      atomic.Bool  // makes every write to the database fail
	conns    atomic.Int32 // open connections
}

func (db *database) replica(lease time.Duration, opts ...scheduler.Option) *replica {
	r := &replica{t: db.t, failures: make(chan error, 10000)}
	r.Claimer = &Claimer{Lease: lease, Pool: db.connect(func(config *pgxpool.Config) {
		config.MaxConns = 1
		dial := config.ConnConfig.DialFunc
		config.ConnConfig.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := dial(ctx, network, addr)
			if err != nil {
				return nil, err
			}
			r.conns.Add(1)
			return &cuttableConn{Conn: conn, r: r}, nil
		}
	})}
	var err error
	r.s, err = scheduler.New(1, append(opts, scheduler.WithErrorHandler(func(_ context.Context, f scheduler.Failure) {
		r.failures <- f.Err
	}))...)
	require.NoError(db.t, err)
	db.t.Cleanup(func() { r.s.Close() })
	return r
}

type cuttableConn struct {
	net.Conn
	r *replica
}

func (c *cuttableConn) Write(b []byte) (int, error) {
	if c.r.cut.Load() {
		c.Close()
		return 0, errCut
	}
	return c.Conn.Write(b)
}

func (c *cuttableConn) Close() error {
	err := c.Conn.Close()
	if err == nil {
		c.r.conns.Add(-1)
	}
	return err
}

// A call is an attempt in progress. It returns what the test sends on result,
// or its context's error.
type call struct {
	scheduler.Run
	ctx    context.Context
	result chan error
}

// schedule starts the job "job", whose attempts the test gets to steer.
func (r *replica) schedule(trigger scheduler.Trigger, opts ...scheduler.TaskOption) (*Job, <-chan call) {
	r.t.Helper()
	calls := make(chan call, 100)
	job, err := r.ScheduleOn(r.s, "job", trigger, func(ctx context.Context) error {
		run, _ := scheduler.RunInfo(ctx)
		c := call{run, ctx, make(chan error, 1)}
		calls <- c
		select {
		case err := <-c.result:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}, opts...)
	require.NoError(r.t, err)
	r.t.Cleanup(func() {
		job.Cancel()
		receive(r.t, job.Done())
	})
	return job, calls
}

// beginShutdown is Shutdown without the wait.
func (r *replica) beginShutdown() {
	ended, cancel := context.WithCancel(r.t.Context())
	cancel()
	_ = r.s.Shutdown(ended)
}

func (r *replica) awaitFailure(target error) {
	r.t.Helper()
	for !errors.Is(receive(r.t, r.failures), target) {
		r.t.Log("another failure came first")
	}
}

func receive[T any](t *testing.T, c <-chan T) T {
	t.Helper()
	select {
	case v := <-c:
		return v
	case <-time.After(patience):
		require.FailNow(t, "nothing arrived")
		panic("unreachable")
	}
}

func eventually(t *testing.T, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, patience, 20*time.Millisecond)
}

func wait(t *testing.T, job *Job) error {
	t.Helper()
	receive(t, job.Done())
	return job.Wait(t.Context())
}

func retryAfter(delay time.Duration) scheduler.TaskOption {
	return scheduler.Retry(func(attempt int, _ error) (time.Duration, bool) { return delay, attempt < 2 })
}

type triggerFunc func(time.Time) time.Time

func (f triggerFunc) Next(after time.Time) time.Time { return f(after) }

func onceAt(slot time.Time) scheduler.Trigger {
	return triggerFunc(func(after time.Time) time.Time {
		if after.Before(slot) {
			return slot
		}
		return time.Time{}
	})
}
