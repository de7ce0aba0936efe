package rpc

import (
	"context"
	"encoding/json"
	"net"
	"net/http"
	"net/url"
	"slices"
	"time"
)

// findWithin is how long one machine has to show a watcher.
const findWithin = 2 * time.Second

// Peers lists the servers' RPC addresses, as the agent at the configured address has them.
func (l *link) Peers(ctx context.Context) ([]string, error) {
	return get[[]string](ctx, l, "/v1/status/peers", "stale")
}

// NeedsWatcher reports whether the RPC port may refuse the certificate, as it does a cli one.
func (l *link) NeedsWatcher(ctx context.Context) bool {
	if !l.UsesTLS() {
		return false
	}
	known, err := l.discover(ctx)
	return err == nil && !isAgents(l.credentials.Load(), known.region)
}

// Watcher is the way to one that was found.
type Watcher struct {
	URL       *url.URL
	Transport http.RoundTripper
}

// FindWatcher looks for this region's at the address on this machine, and then on that port of the
// servers. It will be sent the token, so it must show an agent's certificate from the cluster's CA.
func (l *link) FindWatcher(ctx context.Context, local string) (Watcher, bool) {
	known, err := l.discover(ctx)
	if err != nil {
		return Watcher{}, false
	}
	with := l.credentials.Load()
	transport := l.tcpTransport(with.certs)
	transport.TLSClientConfig = l.tlsFor(with.roots, with.certs, append(agentNames(known.region), l.config.ServerName)...)

	_, port, _ := net.SplitHostPort(local) // the config has checked it
	onServers := []string{net.JoinHostPort(l.address.Hostname(), port)}
	for _, server := range known.addresses {
		host, _, _ := net.SplitHostPort(server) // a bad one finds nothing
		onServers = append(onServers, net.JoinHostPort(host, port))
	}
	for _, addresses := range [][]string{{local}, onServers} {
		if found, ok := l.firstWatcher(ctx, transport, addresses, known.addresses); ok {
			return found, true
		}
	}
	return Watcher{}, false
}

// firstWatcher knows one of this region by the servers that it names. Two clusters can share a CA.
func (l *link) firstWatcher(ctx context.Context, transport http.RoundTripper, addresses, servers []string) (Watcher, bool) {
	ctx, cancel := context.WithTimeout(ctx, findWithin)
	defer cancel()
	outcomes := make(chan *url.URL, len(addresses))
	for _, address := range addresses {
		go func() {
			var theirs []string
			body, err := l.send(ctx, transport, http.MethodGet, &url.URL{Scheme: "https", Host: address, Path: "/v1/status/peers", RawQuery: "stale"}, "", nil)
			if err == nil && json.Unmarshal(body, &theirs) == nil && slices.ContainsFunc(theirs, func(s string) bool { return slices.Contains(servers, s) }) {
				outcomes <- &url.URL{Scheme: "https", Host: address}
			} else {
				outcomes <- nil
			}
		}()
	}
	for range addresses {
		if found := <-outcomes; found != nil {
			return Watcher{found, transport}, true
		}
	}
	return Watcher{}, false
}
