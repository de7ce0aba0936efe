package volumewatcher

import (
	"maps"
	"sync"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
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
	at    time.Time
	wait  time.Duration
	count int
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
	b.tries[key] = try{at: now, wait: min(max(2*b.tries[key].wait, firstRetry), longestRetry), count: b.tries[key].count + 1}
}

// done gives a key the longest wait, for work whose effect may be slow to show.
func (b *backoff[K]) done(key K) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.tries[key] = try{at: time.Now(), wait: longestRetry}
}

// take reports whether the key is due, and if so counts a try.
func (b *backoff[K]) take(key K) bool {
	due := b.due(key)
	if due {
		b.tried(key)
	}
	return due
}

type stepKey struct {
	id     decide.CaseID
	method decide.Method
}

func keyOfStep(c *decide.Case) stepKey { return stepKey{c.ID(), c.Method} }

// stepRetries is the back-off of writes to volumes.
type stepRetries struct{ backoff[stepKey] }

// quickFrees is how often a claim is freed again at once. Where Nomad retries a release without
// pause, most frees are undone by a retry that was under way, and one soon falls in between.
const quickFrees = 100

func (s *stepRetries) ended(c *decide.Case, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if last, ok := s.tries[keyOfStep(c)]; ok && err == nil && c.Method == decide.FreeOnly && last.count < quickFrees {
		last.wait = 0
		s.tries[keyOfStep(c)] = last
	}
}
