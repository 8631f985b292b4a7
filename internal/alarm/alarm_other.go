//go:build !linux

package alarm

import "time"

// An Alarm does nothing on this system.
type Alarm struct{}

// Set does nothing.
func (*Alarm) Set(time.Duration) {}

// Close does nothing.
func (*Alarm) Close() {}
