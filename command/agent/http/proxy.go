package http

import (
	"cmp"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httputil"

	"github.com/nomad-csi/nomad-csi/nomad/rpc"
)

// NewProxy passes requests to Nomad as they came, with no token but the caller's. Bodies stream
// both ways and are never held here, so Nomad's own limits on them apply. At most so many go at once, or
// a default number for zero.
func NewProxy(nomad *rpc.Client, most int) http.Handler {
	target := nomad.URL()
	target.User = nil
	return shareFairly(cmp.Or(most, defaultMaxProxied), &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(target)
			r.Out.URL.RawQuery = r.In.URL.RawQuery
			// Nomad takes a websocket only if its Origin is its Host, and the web UI's Origin is us.
			if r.In.Header.Get("Upgrade") != "" {
				r.Out.Host = r.In.Host
			}
		},
		Transport:     nomad.Transport(),
		FlushInterval: -1,
		ErrorLog:      log.New(io.Discard, "", 0), // a caller that leaves a stream is no fault
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			http.Error(w, fmt.Sprintf("nomad-csi cannot reach Nomad at %s: %v", target.Host, err), http.StatusBadGateway)
		},
	})
}
