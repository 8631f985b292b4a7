package pgclaim

import (
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
)

// The values of the state column. It is empty before the first claim, and after
// a claim by a replica that knows only format version 1.
const (
	stateRunning    = "running"
	stateHandedBack = "handed back" // open to any replica, and no crash
	stateUnstarted  = "unstarted"   // handed back before any attempt, so it may still count as missed
	stateSucceeded  = "succeeded"
	stateFailed     = "failed"
)

// A row is the state of one name. Times are Unix nanoseconds, with 0 for none.
type row struct {
	name    string
	version uint32 // PostgreSQL's xmin, which any write to the row changes
	now     int64  // the database's clock when the row was read
	localAt int64  // this replica's clock at about that moment

	// The last claim.
	slot       int64 // no slot up to this one may be claimed anew
	token      string
	leaseUntil int64 // 0 once the claim is complete
	state      string
	replica    string
	failure    string
	claimed    int64 // the last slot of the trigger that was claimed
	manual     int64 // the claim's Run.Scheduled, if it serves RunNow
	missed     int64 // slots dropped since the last slot that was completed
	crashes    int64

	started, finished, succeeded int64

	// What operators asked for.
	paused             bool
	resumed, requested int64

	// The trigger in force.
	triggerID    int64
	triggerSince int64
	contested    int64 // when a replica with another trigger asked whether this one is still served
	after        int64 // slots up to this time have been claimed or dropped
	next         int64 // the trigger's first slot after that
}

const selectRowsSQL = `
SELECT name, xmin, statement_timestamp(), slot_ns, token, lease_until, state_token = token,
       state, replica, error, claimed_ns, manual_ns, missed, crashes, started_at, finished_at, succeeded_at,
       paused, resumed_ns, requested_ns, trigger_id, trigger_ns, contested_ns, after_ns, next_ns
FROM {table} `

// scanRow reads a result of selectRowsSQL.
func scanRow(rows pgx.Rows) (r row, err error) {
	var described bool
	err = rows.Scan(&r.name, &r.version, (*instant)(&r.now), &r.slot, &r.token, (*instant)(&r.leaseUntil), &described,
		&r.state, &r.replica, &r.failure, &r.claimed, &r.manual, &r.missed, &r.crashes,
		(*instant)(&r.started), (*instant)(&r.finished), (*instant)(&r.succeeded),
		&r.paused, &r.resumed, &r.requested, &r.triggerID, &r.triggerSince, &r.contested, &r.after, &r.next)
	if r.token != "" && (!described || r.state == "") {
		// A version 1 replica made the last claim, so these tell of an earlier one.
		r.state, r.replica, r.failure = "", "", ""
		r.claimed, r.manual, r.missed, r.crashes, r.started, r.finished = r.slot, 0, 0, 0, 0, 0
	}
	return r, err
}

// An instant scans a timestamptz into Unix nanoseconds.
type instant int64

func (i *instant) ScanTimestamptz(t pgtype.Timestamptz) error {
	switch {
	case !t.Valid:
		*i = 0
	case t.InfinityModifier == pgtype.Infinity:
		*i = never
	default:
		*i = instant(max(nanos(t.Time), 1))
	}
	return nil
}

// cursor is the time up to which slots need no new claim.
func (r *row) cursor() int64 { return max(r.slot, r.after) }

// held reports whether a claimant's lease has yet to end.
func (r *row) held() bool { return r.leaseUntil > r.now && !r.handedBack() }

// slotPaused reports whether a pause holds back the claimed slot. A run that was
// asked for must come after that slot, so the request lets it finish.
func (r *row) slotPaused() bool { return r.paused && r.manual == 0 && r.requested == 0 }

func (r *row) handedBack() bool { return r.state == stateHandedBack || r.state == stateUnstarted }

// local translates a time on the database's clock to this replica's.
func (r *row) local(t int64) int64 {
	if t == 0 {
		return 0
	}
	return r.localAt - (r.now - t)
}

func timeOf(ns int64) time.Time {
	if ns == 0 {
		return time.Time{}
	}
	return time.Unix(0, ns)
}
