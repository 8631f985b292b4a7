package pgclaim

import (
	"bytes"
	"context"
	"errors"
	"log"
	"log/slog"
	"net"
	"os"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/contrib/pgclaim/internal/pgtest"
)

func TestMain(m *testing.M) {
	if workload := os.Getenv("WORKLOAD"); workload == "" {
		pgtest.Main(m)
	} else if err := serveWorkload(workload); err != nil {
		log.Fatal(err)
	}
}

const (
	patience  = 45 * time.Second // only a failing test waits this long
	lease     = 6 * time.Second  // long enough to be kept on a loaded machine
	longLease = time.Hour        // never runs out in a test
	day       = 24 * time.Hour
)

var (
	often    = scheduler.Every(50 * time.Millisecond)
	minutely = scheduler.Every(time.Minute)
	rarely   = scheduler.Every(100 * 365 * day)
	past     = time.Date(2024, 2, 29, 2, 0, 0, 123456789, time.UTC)

	background = context.Background() // for cleanups, which come after the end of a test's context

	errBoom = errors.New("boom")
	errCut  = errors.New("network is cut")
)

// A database is a test's own schema, and a pool to inspect it with.
type database struct {
	t    *testing.T
	url  string
	pool *pgxpool.Pool
}

func newDatabase(t *testing.T) *database { return databaseAt(t, pgtest.URL(t)) }

func databaseAt(t *testing.T, url string) *database {
	db := &database{t: t, url: url}
	db.pool = db.connect()
	return db
}

// inBubble runs test in virtual time, from midnight UTC, which stands still
// during a statement. The database's clock stays real. Such tests are not
// parallel: package net shares a host's lookup among concurrent callers, and a
// channel must not cross the bubble's wall.
func inBubble(t *testing.T, test func(*testing.T, *database)) {
	url := pgtest.URL(t)
	synctest.Test(t, func(t *testing.T) { test(t, databaseAt(t, url)) })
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

func query[T any](db *database, sql string, args ...any) (value T) {
	db.t.Helper()
	require.NoError(db.t, db.pool.QueryRow(db.t.Context(), sql, args...).Scan(&value))
	return value
}

func (db *database) try(st statement) error {
	return db.pool.AcquireFunc(db.t.Context(), func(conn *pgxpool.Conn) error {
		return table(defaultTable).run(db.t.Context(), conn.Conn(), st)
	})
}

func (db *database) run(st statement) {
	db.t.Helper()
	require.NoError(db.t, db.try(st))
}

// row returns the row of "job".
func (db *database) row() row {
	db.t.Helper()
	rows := map[string]row{}
	db.run(readRows(config{}, []string{"job"}, false, rows))
	return rows["job"]
}

// operator is a process that schedules nothing.
func (db *database) operator() *Claimer { return &Claimer{Pool: db.pool} }

func (db *database) status() Status {
	db.t.Helper()
	status, err := db.operator().Status(db.t.Context(), "job")
	require.NoError(db.t, err)
	return status
}

func (db *database) createTable() { db.exec(table(defaultTable).in(createSQL + upgradeSQL)) }

// abandon leaves the row of a claimant that died with so much of its lease left,
// or with none left, of one that handed its slot back.
func (db *database) abandon(slot time.Time, left time.Duration) {
	state := stateRunning
	if left == 0 {
		state = stateHandedBack
	}
	db.createTable()
	db.exec(`INSERT INTO scheduler_claims (name, slot_ns, claimed_ns, token, state_token, state, lease_until)
		VALUES ('job', $1, $1, 'dead', 'dead', $2, now() + $3::interval)`, slot.UnixNano(), state, left)
}

// expire ends the lease, as its claimant's silence would.
func (db *database) expire() {
	db.exec(`UPDATE scheduler_claims SET lease_until = now() WHERE lease_until IS NOT NULL`)
}

// outlastLease returns once the row's present lease would have ended.
func (db *database) outlastLease() {
	db.t.Helper()
	end := db.row().leaseUntil
	require.NotZero(db.t, end)
	db.exec(`SELECT pg_sleep(extract(epoch FROM $1::timestamptz - now()))`, timeOf(end))
}

// lockRows holds every row's lock until unlock is called.
func (db *database) lockRows() (unlock func()) {
	tx, err := db.connect().Begin(db.t.Context())
	require.NoError(db.t, err)
	unlock = func() { _ = tx.Rollback(context.Background()) }
	db.t.Cleanup(unlock)
	_, err = tx.Exec(db.t.Context(), `SELECT FROM scheduler_claims FOR UPDATE`)
	require.NoError(db.t, err)
	return unlock
}

// A replica is a scheduler with one worker and a pool of one connection, on a
// network that the test can break.
type replica struct {
	*Claimer
	t        *testing.T
	s        *scheduler.Scheduler
	failures chan error
	log      logLines

	cut       atomic.Bool            // makes every write to the database fail
	silenced  atomic.Int32           // connections up to this number deliver nothing
	onClaim   atomic.Pointer[func()] // called once, when the next claim has been committed
	loseReply atomic.Bool            // withholds the reply to the next write that claims or closes a slot

	dials, conns atomic.Int32 // connections ever made, and still open
	trips, reads atomic.Int32 // round trips, and those that read rows
}

func (db *database) replica(lease time.Duration, opts ...scheduler.Option) *replica {
	r := &replica{t: db.t, failures: make(chan error, 10000), log: make(logLines, 100)}
	r.Claimer = &Claimer{Lease: lease, Pool: db.connect(r.wire, poolOf(1))}
	var err error
	r.s, err = scheduler.New(1, append([]scheduler.Option{
		scheduler.WithLogger(slog.New(slog.NewTextHandler(r.log, nil))),
		scheduler.WithErrorHandler(func(_ context.Context, f scheduler.Failure) { r.failures <- f.Err }),
	}, opts...)...)
	require.NoError(db.t, err)
	db.t.Cleanup(func() { r.s.Close() })
	return r
}

// usePool gives the replica another pool, before its first job.
func (r *replica) usePool(db *database, configure ...func(*pgxpool.Config)) {
	r.Pool = db.connect(append(configure, r.wire)...)
	db.t.Cleanup(func() { r.s.Close() }) // before the pool closes
}

func poolOf(size int32) func(*pgxpool.Config) {
	return func(config *pgxpool.Config) { config.MaxConns = size }
}

func withParam(name, value string) func(*pgxpool.Config) {
	return func(config *pgxpool.Config) { config.ConnConfig.RuntimeParams[name] = value }
}

func (r *replica) wire(config *pgxpool.Config) {
	config.ConnConfig.TLSConfig, config.ConnConfig.Fallbacks = nil, nil // the wire must be readable
	dial := config.ConnConfig.DialFunc
	config.ConnConfig.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		r.conns.Add(1)
		return &faultyConn{Conn: conn, r: r, number: r.dials.Add(1)}, nil
	}
}

type faultyConn struct {
	net.Conn
	r        *replica
	number   int32
	claiming atomic.Bool
}

func (c *faultyConn) Write(b []byte) (int, error) {
	switch {
	case c.r.cut.Load():
		c.Close()
		return 0, errCut
	case c.number <= c.r.silenced.Load():
		context.AfterFunc(c.r.t.Context(), func() { c.Close() }) // or closing the pool would take long
		return len(b), nil
	}
	c.r.trips.Add(1)
	if bytes.Contains(b, []byte("SELECT name, xmin")) {
		c.r.reads.Add(1)
	}
	c.claiming.Store(bytes.Contains(b, []byte("{claim")) || bytes.Contains(b, []byte("{close")))
	return c.Conn.Write(b)
}

func (c *faultyConn) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b)
	if c.claiming.Load() && bytes.Contains(b[:n], []byte("COMMIT")) {
		if hook := c.r.onClaim.Swap(nil); hook != nil {
			(*hook)()
		}
		if c.r.loseReply.Swap(false) {
			return 0, errCut
		}
	}
	return n, err
}

func (c *faultyConn) Close() error {
	err := c.Conn.Close()
	if err == nil {
		c.r.conns.Add(-1)
	}
	return err
}

type logLines chan string

func (l logLines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

// A call is an attempt in progress. It returns what the test sends on result,
// or its context's error.
type call struct {
	scheduler.Run
	ctx    context.Context
	result chan error
}

// steered returns a function whose attempts the test gets to steer.
func steered(calls chan<- call) scheduler.Func {
	return func(ctx context.Context) error {
		run, _ := scheduler.RunInfo(ctx)
		c := call{run, ctx, make(chan error, 1)}
		calls <- c
		select {
		case err := <-c.result:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// recorded returns a function that succeeds at once.
func recorded(runs chan<- scheduler.Run) scheduler.Func {
	return func(ctx context.Context) error {
		run, _ := scheduler.RunInfo(ctx)
		runs <- run
		return nil
	}
}

func (r *replica) start(name string, trigger scheduler.Trigger, fn scheduler.Func, opts ...scheduler.TaskOption) *Job {
	r.t.Helper()
	job, err := r.ScheduleOn(r.s, name, trigger, fn, opts...)
	require.NoError(r.t, err)
	return job
}

// schedule starts the job "job" with a steered function.
func (r *replica) schedule(trigger scheduler.Trigger, opts ...scheduler.TaskOption) (*Job, <-chan call) {
	r.t.Helper()
	calls := make(chan call, 100)
	return r.start("job", trigger, steered(calls), opts...), calls
}

// record starts the job "job" with a recorded function.
func (r *replica) record(trigger scheduler.Trigger, opts ...scheduler.TaskOption) <-chan scheduler.Run {
	r.t.Helper()
	runs := make(chan scheduler.Run, 1000)
	r.start("job", trigger, recorded(runs), opts...)
	return runs
}

// beginShutdown is Shutdown without the wait.
func (r *replica) beginShutdown() {
	ended, cancel := context.WithCancel(r.t.Context())
	cancel()
	_ = r.s.Shutdown(ended)
}

func (r *replica) shutdown() {
	r.t.Helper()
	require.NoError(r.t, r.s.Shutdown(r.t.Context()))
}

// occupy keeps one of the replica's workers for so long.
func (r *replica) occupy(d time.Duration) {
	_, err := r.s.Submit(func(ctx context.Context) error {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
		return nil
	})
	require.NoError(r.t, err)
}

func (r *replica) awaitFailure(target error) {
	r.t.Helper()
	for !errors.Is(receive(r.t, r.failures), target) {
		r.t.Log("another failure came first")
	}
}

func receive[T any](t testing.TB, c <-chan T) T {
	t.Helper()
	select {
	case v := <-c:
		return v
	case <-time.After(patience):
		require.FailNow(t, "nothing arrived")
		panic("unreachable")
	}
}

// A slotRun is a run's slot, as the time since a bubble's start, and its Missed.
type slotRun struct {
	at     time.Duration
	missed int
}

var bubbleStart = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

// drain returns the runs so far.
func drain(runs <-chan scheduler.Run) (slots []slotRun) {
	synctest.Wait()
	for len(runs) > 0 {
		run := <-runs
		slots = append(slots, slotRun{run.Scheduled.Sub(bubbleStart), run.Missed})
	}
	return slots
}

// sleepUntil sleeps in a bubble until so long after its start, and lets all that is due happen.
func sleepUntil(d time.Duration) {
	time.Sleep(time.Until(bubbleStart.Add(d)))
	synctest.Wait()
}

func eventually(t testing.TB, condition func() bool) {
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

func onceAt(slot time.Time) scheduler.Trigger { return slotsAt(slot) }

func slotsAt(slots ...time.Time) scheduler.Trigger {
	return triggerFunc(func(after time.Time) time.Time {
		for _, slot := range slots {
			if after.Before(slot) {
				return slot
			}
		}
		return time.Time{}
	})
}

// shifted is Every(period), later by offset.
func shifted(period, offset time.Duration) scheduler.Trigger {
	return triggerFunc(func(after time.Time) time.Time { return scheduler.Every(period).Next(after.Add(-offset)).Add(offset) })
}
