package guard

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/nomad-csi/nomad-csi/client/guard/lease"
)

// feeder reads a clock and a verdict, and does no other work, so that nothing that is slow on a big machine can make it late.
type feeder struct {
	watchdog Watchdog
	now      func() lease.Instant
	// lock is a channel, so that a simulated clock runs on while it is waited for.
	lock    chan struct{}
	feeding lease.Feeding
	rested  bool
	// delay is the most by which a turn has come late, in nanoseconds.
	delay atomic.Int64
}

func (f *feeder) run(ctx context.Context, every time.Duration) {
	for ticks, last := time.Tick(every), f.now(); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		f.lock <- struct{}{}
		_ = f.feed() // the next verdict meets the same fault, and reports it
		<-f.lock
		now := f.now()
		f.delay.Store(max(f.delay.Load(), int64(now.Sub(last)-every)))
		last = now
	}
}

// take has fed by the new verdict when it returns.
func (f *feeder) take(feeding lease.Feeding) error {
	f.lock <- struct{}{}
	defer func() { <-f.lock }()
	f.feeding = feeding
	return f.feed()
}

func (f *feeder) feed() error {
	if f.feeding.Rests && !f.rested {
		err := f.watchdog.Disarm()
		f.rested = err == nil
		return err
	}
	timeout := f.feeding.Timeout(f.now())
	if timeout == 0 {
		return nil
	}
	f.rested = false
	return f.watchdog.Feed(timeout)
}
