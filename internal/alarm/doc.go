// Package alarm makes a Go timer fire on time in an idle process.
//
// On Linux the runtime sleeps in epoll_wait, whose timeout counts whole
// milliseconds, so a timer in an idle process is half a millisecond late on
// average. An Alarm is a timerfd that is registered with the runtime's poller
// and never read. Set just after a timer and for the same duration, it ends the
// poller's sleep, and the runtime finds the timer due.
//
// The Go timer stays the truth: an Alarm that rings needlessly, or cannot be
// made, costs only precision. No goroutine blocks on it, so it does not hold
// back the virtual clock of testing/synctest. On other systems it does nothing.
package alarm
