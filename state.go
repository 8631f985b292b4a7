package scheduler

import "strconv"

// A State is where a task stands in its life.
type State uint8

// The states of a task. Succeeded, Failed and Canceled are final.
const (
	Pending   State = iota // waiting for its time, or for a worker
	Running                // an attempt, or its error handler, is in progress
	Succeeded              // ended with a nil error
	Failed                 // ended by a failure
	Canceled               // ended by a stop or a shutdown
	Paused                 // held back by [Task.Pause]
)

// String returns the name of the constant.
func (s State) String() string {
	names := [...]string{"Pending", "Running", "Succeeded", "Failed", "Canceled", "Paused"}
	if int(s) < len(names) {
		return names[s]
	}
	return "State(" + strconv.Itoa(int(s)) + ")"
}

// A taskState is a State with the distinctions that users do not see. The
// transitions are tabled in docs/design.md.
type taskState uint8

const (
	fresh taskState = iota // not yet admitted; only hooks and CancelWith know it
	waiting
	running
	succeeded
	failed
	canceled
	abandoned // canceled by a shutdown; a state of its own, so that it needs no stored error
)

func (s taskState) final() bool { return s >= succeeded }

func (s taskState) public() State {
	return [...]State{Pending, Pending, Running, Succeeded, Failed, Canceled, Canceled}[s]
}

// A place says which container holds a task.
type place uint16

const (
	nowhere place = iota
	inPaused
	inBlocked
	inHeap
	inWheel // plus the number of the bucket
)

func (p place) queued() bool { return p >= inHeap }
