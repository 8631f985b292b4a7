package alarm

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// An Alarm wakes the runtime's poller. The zero value is ready to use. It is
// not safe for concurrent use.
type Alarm struct {
	file *os.File // owns fd and keeps it registered with the poller
	fd   int
}

// Set makes the alarm ring once, after d, in place of any earlier setting. If
// the system refuses a descriptor, Set does nothing and the next call asks again.
func (a *Alarm) Set(d time.Duration) {
	if a.file == nil {
		fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
		if err != nil {
			return
		}
		a.file, a.fd = os.NewFile(uintptr(fd), "timerfd"), fd
	}
	// A zero value would disarm the timer.
	spec := unix.ItimerSpec{Value: unix.NsecToTimespec(max(int64(d), 1))}
	_ = unix.TimerfdSettime(a.fd, 0, &spec, nil) // a failure costs only precision
}

// Close releases the alarm's descriptor, if it has one.
func (a *Alarm) Close() {
	if a.file != nil {
		_ = a.file.Close() // nothing was written, so nothing can be lost
		a.file = nil
	}
}
