package pgclaim

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"math"
	"time"

	"github.com/scheduler/scheduler"
)

const (
	// never is the slot that follows a trigger's last.
	never = math.MaxInt64

	// maxCounted bounds the slots that seek visits one by one.
	maxCounted = 1000
)

// A timetable is a trigger whose times are Unix nanoseconds, as in the table.
type timetable struct {
	trigger scheduler.Trigger
	id      int64          // the same for triggers that give the same slots; never 0
	zone    *time.Location // of the trigger's slots
	err     error          // set when the trigger panics or does not advance
}

func newTimetable(trigger scheduler.Trigger, now time.Time) (timetable, error) {
	t := timetable{trigger: trigger}
	slot := cmp.Or(t.ask(now.Round(0)), t.ask(time.Unix(0, 0)))
	if t.err != nil {
		return t, t.err
	}
	if slot.IsZero() {
		return t, errors.New("trigger has no slot")
	}
	t.id, t.zone = t.fingerprint(), slot.Location()
	t.err = nil // a trigger that breaks at some other time ends its job only then
	return t, nil
}

// fingerprint tells triggers apart by their answers, since they have no other
// identity: by their first slots, and by those that follow times spread over the
// years 2001 to 2020. Those years are past, so that a new edition of the time
// zone rules changes nothing. The result is stored, so this must stay as it is.
func (t *timetable) fingerprint() int64 {
	const (
		start  = 978307200 * int64(time.Second)
		stride = int64(57*24*time.Hour + 9*time.Hour + 11*time.Minute + 7*time.Second)
	)
	var answers []byte
	var slot int64
	for range 16 {
		slot = t.next(slot)
		answers = binary.BigEndian.AppendUint64(answers, uint64(slot))
	}
	for i := range int64(127) {
		answers = binary.BigEndian.AppendUint64(answers, uint64(t.next(start+i*stride)))
	}
	hash := fnv.New64a()
	hash.Write(answers)
	return int64(hash.Sum64() | 1)
}

// next returns the first slot after the given time, or never.
func (t *timetable) next(after int64) int64 {
	if after == never {
		return never
	}
	slot := t.ask(time.Unix(0, after))
	if slot.IsZero() {
		return never
	}
	return nanos(slot)
}

// seek goes from a slot to the latest that is not after limit. It returns how
// many slots it moved, which past maxCounted is a lower bound, since it then bisects.
func (t *timetable) seek(slot, limit int64) (latest, moved int64) {
	// No slot lies between high and limit.
	for high := limit; slot < high; {
		probe := slot
		if moved >= maxCounted {
			probe += (high - slot) / 2
		}
		if next := t.next(probe); next > limit {
			high = probe
		} else {
			slot = next
			moved++
		}
	}
	return slot, moved
}

// at returns a slot as the trigger gives it.
func (t *timetable) at(slot int64) time.Time { return time.Unix(0, slot).In(t.zone) }

// ask is trigger.Next. If that panics or does not advance, it sets t.err and
// returns the zero time.
func (t *timetable) ask(after time.Time) time.Time {
	defer func() {
		switch value := recover().(type) {
		case nil:
		case error:
			t.err = fmt.Errorf("trigger panics: Next(%v): %w", after, value)
		default:
			t.err = fmt.Errorf("trigger panics: Next(%v): %v", after, value)
		}
	}()
	next := t.trigger.Next(after)
	if !next.IsZero() && !next.After(after) {
		t.err = fmt.Errorf("trigger does not advance: Next(%v) is %v", after, next)
		return time.Time{}
	}
	return next
}

// nanos is UnixNano, except that it saturates.
func nanos(t time.Time) int64 { return int64(t.Sub(time.Unix(0, 0))) }

// later is t + d, for a d that is not negative, except that it saturates.
func later(t int64, d time.Duration) int64 { return t + min(int64(d), never-max(t, 0)) }
