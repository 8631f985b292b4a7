package scheduler

import "time"

// A Trigger names the wall-clock times at which a task runs.
type Trigger interface {
	// Next returns the first slot strictly later than after, or the zero time
	// if there is none. It must be a pure function: it may be asked about any
	// time, more than once.
	Next(after time.Time) time.Time
}
