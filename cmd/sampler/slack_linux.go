package main

import (
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// relaxTimers lets the kernel wake our threads up to a millisecond late. Work
// comes in short bursts, throughout which Go's monitor thread would otherwise
// wake every 70 µs, at up to a quarter of the CPU. A build with cgo cannot ask, and only loses that.
func relaxTimers() {
	_, _, _ = syscall.AllThreadsSyscall(unix.SYS_PRCTL, unix.PR_SET_TIMERSLACK, uintptr(time.Millisecond), 0)
}
