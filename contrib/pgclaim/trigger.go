package pgclaim

import (
	"errors"
	"fmt"
	"time"

	"github.com/scheduler/scheduler"
)

// endless follows a trigger's last slot with one that never comes. So the
// ticker lives as long as its job, and tells it of CancelWith and of a shutdown.
type endless struct{ scheduler.Trigger }

func (e endless) Next(after time.Time) time.Time {
	if next := e.Trigger.Next(after); !next.IsZero() {
		return next
	}
	return after.AddDate(1000, 0, 0)
}

// A position is how far a trigger has come.
type position struct {
	slot time.Time // the latest that has passed; zero if there is none
	next time.Time // zero if slot is the last
}

// locate finds the trigger's position at now. It bisects the time since the
// Unix epoch, which takes about 60 calls however many slots have passed.
func locate(trigger scheduler.Trigger, now time.Time) (p position, err error) {
	// No slot lies between high and now.
	for low, high := time.Unix(0, 0), now; low.Before(high); {
		probe := low.Add(high.Sub(low) / 2)
		switch next, err := ask(trigger, probe); {
		case err != nil:
			return p, err
		case next.IsZero() || next.After(now):
			high = probe
		default:
			low, p.slot = next, next
		}
	}
	if p.next, err = ask(trigger, now); err == nil && p.slot.IsZero() && p.next.IsZero() {
		err = errors.New("trigger has no slot")
	}
	return p, err
}

// ask is trigger.Next, with an error if it panics or does not advance.
func ask(trigger scheduler.Trigger, after time.Time) (next time.Time, err error) {
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("trigger panics: Next(%v): %v", after, value)
		}
	}()
	if next = trigger.Next(after); !next.IsZero() && !next.After(after) {
		err = fmt.Errorf("trigger does not advance: Next(%v) is %v", after, next)
	}
	return next, err
}
