package drill

import (
	"context"
	"errors"
	"time"

	"github.com/nomad-csi/nomad-csi/helper/backoff"
)

const (
	poll = 250 * time.Millisecond
	// callTimeout is short, since a call to a machine that has just gone is never answered.
	callTimeout = 2 * time.Second
)

var errTimeUp = errors.New("the time is up")

// until ends at the first error.
func until(ctx context.Context, patience time.Duration, done func() (bool, error)) error {
	for began := time.Now(); ; backoff.Sleep(ctx, poll) {
		switch finished, err := done(); {
		case ctx.Err() != nil:
			return ctx.Err()
		case finished || err != nil:
			return err
		case time.Since(began) > patience:
			return errTimeUp
		}
	}
}

// patiently outlasts an election, and a node's way back.
func patiently(ctx context.Context, try func() error) error {
	return backoff.Until(ctx, time.Minute, time.Second, try)
}
