//go:build linux

package host

import "sync"

// batch lets the steps that run at once share a piece of work whose cost grows with the machine, and not with what they ask.
type batch[T any] struct {
	turn    sync.Mutex
	mu      sync.Mutex
	waiting []*T
}

// join returns once the request has been served, by work that began after this call did.
func (b *batch[T]) join(request *T, serve func([]*T)) {
	b.mu.Lock()
	b.waiting = append(b.waiting, request)
	b.mu.Unlock()
	b.turn.Lock()
	defer b.turn.Unlock()
	b.mu.Lock()
	all := b.waiting
	b.waiting = nil
	b.mu.Unlock()
	if len(all) > 0 {
		serve(all)
	}
}
