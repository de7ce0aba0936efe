package rpc

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	nomad "github.com/hashicorp/nomad/api"
)

const lookupTimeout = 10 * time.Second

// httpTransport reaches Nomad's HTTP API with the current certificates. It adds no token.
type httpTransport struct {
	link    *link
	current atomic.Pointer[http.Transport]
}

func (t *httpTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	return t.current.Load().RoundTrip(r)
}

func (t *httpTransport) reset() {
	if old := t.current.Swap(t.link.newTransport(t.link.credentials.Load().certs)); old != nil {
		old.CloseIdleConnections()
	}
}

var httpDialer = &net.Dialer{Timeout: dialTimeout}

func (l *link) tcpTransport(certs []tls.Certificate) *http.Transport {
	return &http.Transport{
		Proxy: http.ProxyFromEnvironment, DialContext: httpDialer.DialContext,
		TLSHandshakeTimeout: lookupTimeout, IdleConnTimeout: time.Minute, DisableCompression: true,
		TLSClientConfig: l.httpTLS(certs),
	}
}

func (l *link) newTransport(certs []tls.Certificate) *http.Transport {
	transport := l.tcpTransport(certs)
	if l.address.Scheme == "unix" {
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return httpDialer.DialContext(ctx, "unix", l.address.Path)
		}
	}
	return transport
}

// Transport carries requests to Nomad's HTTP API as they are, with no token added.
func (l *link) Transport() http.RoundTripper { return &l.http }

// URL is the base of requests sent through Transport.
func (l *link) URL() *url.URL {
	if l.address.Scheme == "unix" {
		return &url.URL{Scheme: "http", Host: "127.0.0.1"}
	}
	base := *l.address
	if user, password, _ := strings.Cut(l.config.BasicAuth, ":"); user != "" {
		base.User = url.UserPassword(user, password)
	}
	return &base
}

// API is Nomad's own HTTP client, with this client's token and region.
func (c *Client) API() (*nomad.Client, error) {
	config := &nomad.Config{SecretID: c.Token(), Region: c.region, HttpClient: &http.Client{Transport: c.Transport(), Timeout: callTimeout}}
	base := c.URL()
	if password, ok := base.User.Password(); ok {
		config.HttpAuth = &nomad.HttpBasicAuth{Username: base.User.Username(), Password: password}
	}
	base.User = nil
	config.Address = base.String()
	return nomad.NewClient(config)
}

// ServesTLS reports whether Nomad's HTTP API may ask for TLS. Behind a Unix socket that cannot be
// seen, so there the RPC port answers for it.
func (l *link) ServesTLS() bool {
	return l.address.Scheme == "https" || l.address.Scheme == "unix" && l.UsesTLS()
}

// AdmitsStrangers reports whether Nomad's HTTPS API is known to answer a caller with no certificate.
func (l *link) AdmitsStrangers(ctx context.Context) bool {
	transport := l.newTransport(nil)
	defer transport.CloseIdleConnections()
	_, err := l.fetch(ctx, transport, l.URL().JoinPath("/v1/regions"))
	return err == nil && l.address.Scheme == "https"
}

// HTTPIsOpen reports whether something listens at the address, though it may not let us in.
func (l *link) HTTPIsOpen(ctx context.Context) bool {
	base := l.URL()
	conn, err := l.newTransport(nil).DialContext(ctx, "tcp", net.JoinHostPort(base.Hostname(), cmp.Or(base.Port(), base.Scheme)))
	if err == nil {
		conn.Close()
	}
	return err == nil
}

// HTTPAnswers reports whether the HTTP API can be reached as configured.
func (l *link) HTTPAnswers(ctx context.Context) bool {
	transport := l.newTransport(l.credentials.Load().certs) // a connection from before a reload would prove nothing
	defer transport.CloseIdleConnections()
	_, err := l.fetch(ctx, transport, l.URL().JoinPath("/v1/regions"))
	return err == nil
}

// AgentAnswers calls the agent at the configured address. It needs no token, and no server.
func (l *link) AgentAnswers(ctx context.Context) error {
	target := l.URL().JoinPath("/v1/agent/health")
	target.RawQuery = "type=client"
	_, err := l.fetch(ctx, l.Transport(), target)
	return err
}

func get[Reply any](ctx context.Context, l *link, path, query string) (Reply, error) {
	var reply Reply
	target := l.URL().JoinPath(path)
	target.RawQuery = query
	body, err := l.fetch(ctx, l.Transport(), target)
	if err == nil && json.Unmarshal(body, &reply) != nil {
		err = errors.New("the answer is not Nomad's")
	}
	if err != nil {
		return reply, fmt.Errorf("%w at %s: %w. Check NOMAD_ADDR and its certificates, and that Nomad runs", ErrUnreachable, l.address.Redacted(), err)
	}
	return reply, nil
}

func (l *link) fetch(ctx context.Context, transport http.RoundTripper, target *url.URL) ([]byte, error) {
	return l.send(ctx, transport, http.MethodGet, target, l.credentials.Load().token, nil)
}

func (*link) send(ctx context.Context, transport http.RoundTripper, verb string, target *url.URL, token string, content []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, verb, target.String(), bytes.NewReader(content))
	if err != nil {
		return nil, err
	}
	req.Header.Set("X-Nomad-Token", token)
	reply, err := (&http.Client{Transport: transport}).Do(req)
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		return nil, wrapped.Err
	} else if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(io.LimitReader(reply.Body, 1<<20))
	if err == nil && reply.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %.200q", reply.Status, strings.TrimSpace(string(body)))
	}
	return body, err
}
