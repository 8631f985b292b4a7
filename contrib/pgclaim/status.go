package pgclaim

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/scheduler/scheduler"
)

// A Status is what the table says of a job. Its times, but for Slot, are by the
// database's clock, and are zero where there is none. After [Claimer.RunNow] the
// fields describe that run, except that Slot stays as it was.
type Status struct {
	Name    string
	Slot    time.Time       // the last one claimed
	State   scheduler.State // of that slot: Running, Succeeded, Failed; Pending if there is none, or it is open again
	Err     string          // why it failed, in at most 1,000 bytes
	Replica string          // that claimed it
	Paused  bool

	Started, Finished, LastSuccess time.Time
}

// Status describes the job of that name, on whichever replica it runs. The error
// matches [ErrUnknown] if no replica has scheduled the name.
func (c *Claimer) Status(ctx context.Context, name string) (Status, error) {
	var status Status
	err := c.onJob(ctx, "read", name, statement{sql: selectRowsSQL + `WHERE name = $1`, scan: func(rows pgx.Rows) error {
		r, err := scanRow(rows)
		status = r.status()
		return err
	}})
	return status, err
}

// List describes every job in the table, in the byte order of their names.
func (c *Claimer) List(ctx context.Context) ([]Status, error) {
	var list []Status
	err := c.call(ctx, "list jobs", statement{sql: selectRowsSQL + `ORDER BY name COLLATE "C"`, scan: func(rows pgx.Rows) error {
		r, err := scanRow(rows)
		list = append(list, r.status())
		return err
	}})
	if err != nil {
		return nil, err
	}
	return list, nil
}

// RunNow asks for one run of the job, on any replica, after a slot in progress.
// It does not wait for the run, and moves no slot. It works on a paused job too,
// where it first lets a slot finish that was claimed before the pause.
// Calls that come before that run is claimed share it. Its Run.Scheduled is the
// time of the first.
func (c *Claimer) RunNow(ctx context.Context, name string) error {
	return c.steer(ctx, "run", name, `requested_ns = CASE requested_ns WHEN 0 THEN `+nowSQL+` ELSE requested_ns END`)
}

// Pause holds back the job's slots and retries on every replica, until
// [Claimer.Resume]. It outlasts restarts, and leaves an attempt in progress alone.
func (c *Claimer) Pause(ctx context.Context, name string) error {
	return c.steer(ctx, "pause", name, `paused = true`)
}

// Resume undoes [Claimer.Pause]. If slots passed meanwhile, the latest runs at
// once, or under [scheduler.Skip] none does. The others count as missed.
func (c *Claimer) Resume(ctx context.Context, name string) error {
	return c.steer(ctx, "resume", name, `paused = false, resumed_ns = CASE WHEN paused THEN `+nowSQL+` ELSE resumed_ns END`)
}

func (c *Claimer) steer(ctx context.Context, verb, name, assignments string) error {
	return c.onJob(ctx, verb, name, statement{
		writes: true,
		sql:    `UPDATE {table} SET ` + assignments + ` WHERE name = $1 RETURNING true`,
		scan:   func(pgx.Rows) error { return nil },
	})
}

// onJob runs a statement that takes a job's name, and returns a row if there is such a job.
func (c *Claimer) onJob(ctx context.Context, verb, name string, st statement) error {
	name, err := cleanName(name)
	if err != nil {
		return err
	}
	found, scan := false, st.scan
	st.args, st.scan = []any{name}, func(rows pgx.Rows) error {
		found = true
		return scan(rows)
	}
	what := fmt.Sprintf("%s %q", verb, name)
	if err = c.call(ctx, what, st); err == nil && !found {
		err = fmt.Errorf("pgclaim: %s: %w", what, ErrUnknown)
	}
	return err
}

// call runs a statement on the caller's goroutine. It first adds the names that
// this Claimer has only just scheduled, so that they are never unknown to it.
func (c *Claimer) call(ctx context.Context, what string, st statement) error {
	conf, err := c.config()
	if err != nil {
		return err
	}
	if ctx == nil {
		return invalid("ctx is nil")
	}
	c.mu.Lock()
	unlisted := slices.Collect(maps.Keys(c.unlisted))
	c.mu.Unlock()
	err = c.Pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
		if len(unlisted) > 0 {
			if err := conf.table.run(ctx, conn.Conn(), insertRows(unlisted, func(j *Job) int64 { return j.since })); err != nil {
				return err
			}
		}
		return conf.table.run(ctx, conn.Conn(), st)
	})
	if err != nil {
		return fmt.Errorf("pgclaim: %s: %w", what, err)
	}
	return nil
}

func (r *row) status() Status {
	s := Status{
		Name: r.name, Slot: timeOf(r.claimed), Err: r.failure, Replica: r.replica, Paused: r.paused,
		Started: timeOf(r.started), Finished: timeOf(r.finished), LastSuccess: timeOf(r.succeeded),
	}
	switch {
	case r.held():
		s.State = scheduler.Running
	case r.leaseUntil != 0 || r.token == "":
		s.State = scheduler.Pending
	case r.state == stateFailed:
		s.State = scheduler.Failed
	default:
		s.State = scheduler.Succeeded
	}
	return s
}
