package scheduler

import (
	"math/rand/v2"
	"reflect"
	"time"
)

// A Backoff decides whether to try again after a failed attempt, counted from 1,
// and how long to wait first. Tasks that share one call it concurrently.
type Backoff func(attempt int, err error) (delay time.Duration, retry bool)

// Retry asks b after each failure but a panic. The task waits for its next
// attempt as [Pending], in the queue and not on a worker. Every failed attempt
// goes to the error handler, and only the last can end the task. After
// [Scheduler.Shutdown] no failure is retried. nil switches retries off.
func Retry(b Backoff) TaskOption {
	return func(x *extras) error {
		if reflect.ValueOf(b).Pointer() == reflect.ValueOf(badBackoff).Pointer() {
			return invalid("ExponentialBackoff needs attempts of at least 1, first of at least 0, and a positive limit")
		}
		x.edit().retry = b
		return nil
	}
}

// ExponentialBackoff allows attempts in all. It waits first, then twice that,
// and so on up to limit, and shortens each wait at random by at most half.
//
// [Retry] refuses the result if attempts is below 1, first is negative, or limit
// leaves no time to wait.
func ExponentialBackoff(attempts int, first, limit time.Duration) Backoff {
	if attempts < 1 || first < 0 || limit < min(first, 1) {
		return badBackoff
	}
	return func(attempt int, _ error) (time.Duration, bool) {
		if attempt >= attempts {
			return 0, false
		}
		delay := limit
		if doublings := max(attempt, 1) - 1; first <= limit>>doublings {
			delay = first << doublings
		}
		return delay - rand.N(delay/2+1), true
	}
}

// badBackoff is how ExponentialBackoff, which returns no error, tells Retry of one.
func badBackoff(int, error) (time.Duration, bool) { return 0, false }

// awaitsRetry needs the lock, and a task that is not running.
func (t *Task) awaitsRetry() bool {
	p := t.extras().plan
	return p != nil && p.retried != nil
}
