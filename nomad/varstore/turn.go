package varstore

import (
	"context"
	"errors"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/nomad-csi/nomad-csi/helper/backoff"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// Nomad has locks only from 1.7, and a holder that restarts its own agent could not renew one.
const (
	renewEvery = 3 * time.Second
	// lapsesAfter is timed by whoever waits, so no clocks need to agree.
	lapsesAfter = 25 * time.Second
	lookEvery   = 500 * time.Millisecond
	// patience outlasts an election, and the restart of an only server.
	patience = time.Minute
)

// TakeTurn waits until no other command in the region restarts a server or stages a fault. It calls busy
// whenever it sees that another holder is alive, and gives up with that error. The holder's own turn is taken at once.
func (s Store) TakeTurn(ctx context.Context, holder string, busy func(holder string) error) (release func(), err error) {
	var seen uint64
	for seenAt, answeredAt := time.Now(), time.Now(); ctx.Err() == nil; backoff.Sleep(ctx, lookEvery) {
		turn, index, err := Read[structs.Turn](ctx, s, structs.Turn{}.Path())
		switch {
		case err != nil:
			seenAt = time.Now() // nor could the holder have written
		case index == 0 || turn.Holder == holder || index == seen && time.Since(seenAt) > lapsesAfter:
			if err = s.swap(ctx, structs.Turn{Holder: holder}, index); err == nil {
				return s.keepTurn(holder), nil
			}
		case index != seen:
			if seen != 0 {
				if err := busy(turn.Holder); err != nil {
					return nil, err
				}
			}
			seen, seenAt = index, time.Now()
		}
		if err == nil || errors.As(err, new(nomad.ErrCASConflict)) {
			answeredAt = time.Now()
		} else if rpc.IsDeniedFor(err, time.Since(answeredAt)) || time.Since(answeredAt) > patience {
			return nil, err
		}
	}
	return nil, ctx.Err()
}

func (s Store) keepTurn(holder string) (release func()) {
	whileOurs := func(write func(context.Context, structs.Turn, uint64)) {
		ctx, cancel := context.WithTimeout(context.Background(), renewEvery)
		defer cancel()
		if turn, index, err := Read[structs.Turn](ctx, s, structs.Turn{}.Path()); err == nil && turn.Holder == holder {
			write(ctx, turn, index)
		}
	}
	ctx, stop := context.WithCancel(context.Background())
	ended := make(chan struct{})
	// A write that fails is made up for by the next, or by the lapse.
	go func() {
		defer close(ended)
		for backoff.Sleep(ctx, renewEvery); ctx.Err() == nil; backoff.Sleep(ctx, renewEvery) {
			whileOurs(func(ctx context.Context, turn structs.Turn, index uint64) {
				turn.Renewals++
				_ = s.swap(ctx, turn, index)
			})
		}
		whileOurs(func(ctx context.Context, turn structs.Turn, index uint64) {
			_, _ = s.API.Variables().CheckedDelete(turn.Path(), index, writing(ctx))
		})
	}()
	return func() {
		stop()
		<-ended
	}
}
