package volumewatcher

import (
	"maps"
	"sync"
	"time"
)

const (
	firstRetry   = time.Second
	longestRetry = time.Minute
	// forgive is how long after its last try a key starts afresh.
	forgive = 3 * longestRetry
)

// backoff spaces out tries of the same thing. It counts tries, not failures, since a write that
// succeeds and changes nothing must slow down too.
type backoff[K comparable] struct {
	mu      sync.Mutex
	tries   map[K]try
	sweptAt time.Time
}

type try struct {
	at   time.Time
	wait time.Duration
}

func (b *backoff[K]) due(key K) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	last := b.tries[key]
	return time.Since(last.at) >= last.wait
}

func (b *backoff[K]) tried(key K) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	if b.tries == nil {
		b.tries = map[K]try{}
	}
	if now.Sub(b.sweptAt) > longestRetry {
		maps.DeleteFunc(b.tries, func(_ K, last try) bool { return now.Sub(last.at) > forgive })
		b.sweptAt = now
	}
	b.tries[key] = try{at: now, wait: min(max(2*b.tries[key].wait, firstRetry), longestRetry)}
}

// take reports whether the key is due, and if so counts a try.
func (b *backoff[K]) take(key K) bool {
	due := b.due(key)
	if due {
		b.tried(key)
	}
	return due
}
