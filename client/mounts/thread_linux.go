package mounts

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// OnOwnThread runs f on a thread that ends with it, so that f may move into another mount namespace.
func OnOwnThread(f func() error) error {
	done := make(chan error, 1)
	go func() {
		// The thread is never unlocked, so it ends with this goroutine.
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// The first thread cannot end, and /proc/self speaks for it. While it is held here, the work gets another.
			defer runtime.UnlockOSThread()
			done <- OnOwnThread(f)
			return
		}
		done <- f()
	}()
	return <-done
}
