// Package backoff spaces out tries of the same thing.
package backoff

import (
	"context"
	"maps"
	"sync"
	"time"
)

const (
	firstRetry = time.Second
	// Longest is the longest wait between two tries.
	Longest = time.Minute
	// forgive is how long after its last try a key starts afresh.
	forgive = 3 * Longest
)

// Keyed never holds up a first try. It counts tries and not errors, since a write that succeeds and
// must be repeated has failed too. The zero value is ready, and safe for concurrent use.
type Keyed[K comparable] struct {
	mu      sync.Mutex
	tries   map[K]try
	sweptAt time.Time
}

type try struct {
	at    time.Time
	wait  time.Duration
	count int
}

// Due reports whether the key may be tried now.
func (b *Keyed[K]) Due(key K) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	last := b.tries[key]
	return time.Since(last.at) >= last.wait
}

// Count is the number of recent tries.
func (b *Keyed[K]) Count(key K) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.tries[key].count
}

// Tried counts a try, and doubles the wait.
func (b *Keyed[K]) Tried(key K) {
	b.change(key, func(last *try) { last.wait, last.count = min(max(2*last.wait, firstRetry), Longest), last.count+1 })
}

// Take reports whether the key is due, and if so counts a try.
func (b *Keyed[K]) Take(key K) bool {
	due := b.Due(key)
	if due {
		b.Tried(key)
	}
	return due
}

// Wait sets the time from now to the key's next try.
func (b *Keyed[K]) Wait(key K, wait time.Duration) {
	b.change(key, func(last *try) { last.wait = wait })
}

func (b *Keyed[K]) change(key K, change func(*try)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	if b.tries == nil {
		b.tries = map[K]try{}
	}
	if now.Sub(b.sweptAt) > Longest {
		maps.DeleteFunc(b.tries, func(_ K, last try) bool { return now.Sub(last.at) > forgive })
		b.sweptAt = now
	}
	last := b.tries[key]
	change(&last)
	b.tries[key] = try{now, last.wait, last.count}
}

// Sleep waits for the time to pass or the context to end.
func Sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

// Until tries again and again. Once the time is up or the context has ended, it returns the last error.
func Until(ctx context.Context, patience, every time.Duration, try func() error) error {
	for began := time.Now(); ; Sleep(ctx, every) {
		if err := try(); err == nil || time.Since(began) > patience || ctx.Err() != nil {
			return err
		}
	}
}
