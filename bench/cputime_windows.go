package main

import (
	"syscall"
	"time"
)

// cpuTime is the user and system time that all threads of the process have used.
func cpuTime() time.Duration {
	var u syscall.Rusage
	check(syscall.GetProcessTimes(must(syscall.GetCurrentProcess()), &u.CreationTime, &u.ExitTime, &u.KernelTime, &u.UserTime))
	span := func(t syscall.Filetime) time.Duration {
		return 100 * (time.Duration(t.HighDateTime)<<32 | time.Duration(t.LowDateTime))
	}
	return span(u.KernelTime) + span(u.UserTime)
}
