package watchdog

import (
	"fmt"
	"time"
)

// Trial is what a test reset has shown.
type Trial struct {
	Driver string
	// Took is the last time since the feed that was on disk, when the machine was reset or the test gave up.
	Timeout, Took time.Duration
	Fired         bool
}

// rounds allows for a device that is a tenth slow, as the guard's terms do.
func (t Trial) rounds() int { return max(1, int((t.Took-t.Timeout/10+t.Timeout-1)/t.Timeout)) }

func (t Trial) String() string {
	if !t.Fired {
		return fmt.Sprintf("the watchdog %q did not reset the machine within %s, with a timeout of %s", t.Driver, t.Took.Round(time.Second), t.Timeout)
	}
	return fmt.Sprintf("the watchdog %q reset the machine after %s, with a timeout of %s", t.Driver, t.Took.Round(100*time.Millisecond), t.Timeout)
}
