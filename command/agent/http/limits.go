package http

import (
	"io"
	"net"
	"net/http"
	"sync"
	"time"
)

const (
	// Nomad sees every caller at our address, and allows one address 100 connections. The rest are for
	// the watcher and this machine's commands.
	defaultMaxProxied = 85
	// fewRequests is how many a caller may have open, and still use the last quarter.
	fewRequests = 4
	// bodyPatience is how long a caller may pause in the middle of a request's body.
	bodyPatience = 30 * time.Second
)

// shareFairly keeps room for others, however many streams one caller holds.
func shareFairly(most int, next http.Handler) http.Handler {
	var mu sync.Mutex
	open, total := map[string]int{}, 0
	enter := func(caller string) bool {
		mu.Lock()
		defer mu.Unlock()
		if total >= most || total >= most-most/4 && open[caller] >= fewRequests {
			return false
		}
		open[caller], total = open[caller]+1, total+1
		return true
	}
	leave := func(caller string) {
		mu.Lock()
		defer mu.Unlock()
		if open[caller], total = open[caller]-1, total-1; open[caller] == 0 {
			delete(open, caller)
		}
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		caller, _, _ := net.SplitHostPort(r.RemoteAddr) // a TCP address has both
		if !enter(caller) {
			http.Error(w, "too many requests are open through nomad-csi: close some, use Nomad's own address, or raise max_proxied", http.StatusTooManyRequests)
			return
		}
		defer leave(caller)
		next.ServeHTTP(w, r)
	})
}

// timeBodies stands in for the server's ReadTimeout, which would also end blocking queries and large uploads.
func timeBodies(patience time.Duration, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength != 0 {
			body := &timedBody{r.Body, http.NewResponseController(w), patience}
			// This also covers the server's own read of a body that a route leaves alone.
			body.allowUntil(time.Now().Add(patience))
			r = r.WithContext(r.Context())
			r.Body = body
		}
		next.ServeHTTP(w, r)
	})
}

type timedBody struct {
	io.ReadCloser
	connection *http.ResponseController
	patience   time.Duration
}

func (b *timedBody) allowUntil(deadline time.Time) {
	_ = b.connection.SetReadDeadline(deadline) // not every writer has one
}

func (b *timedBody) Read(p []byte) (int, error) {
	b.allowUntil(time.Now().Add(b.patience))
	n, err := b.ReadCloser.Read(p)
	if err == io.EOF {
		b.allowUntil(time.Time{})
	}
	return n, err
}
