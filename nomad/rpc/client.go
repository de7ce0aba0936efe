// Package rpc reaches a stock Nomad cluster. Nomad's error texts become typed errors here and
// nowhere else.
package rpc

import (
	"context"
	"crypto/x509"
	"errors"
	"net/url"
	"sync"
	"sync/atomic"
	"time"
)

// allNamespaces is Nomad's wildcard.
const allNamespaces = "*"

// Client makes calls with one token in one region. Clients made from one another share connections.
type Client struct {
	*link
	region string
	// caller is nil to use the configured token. An empty one is anonymous, and stays so.
	caller *string
}

// link is the way to the servers.
type link struct {
	config      Config
	address     *url.URL
	credentials atomic.Pointer[credentials]
	servers     atomic.Pointer[servers]
	pool        pool
	// pulses holds a *pulse for each address.
	pulses sync.Map
	// windows holds a *serverWindow for each server's name.
	windows sync.Map
	http    httpTransport
	// acceptedToken is the configured one, once the leader has been seen to know it.
	acceptedToken atomic.Pointer[string]
}

// New checks the config and loads its files. It connects only when a call is made.
func New(config Config) (*Client, error) {
	address, err := ParseAddress(config.Address)
	if err != nil {
		return nil, err
	}
	l := &link{config: config, address: address}
	l.http.link = l
	c := &Client{link: l, region: config.Region}
	return c, c.Reload()
}

// Reload reads the token and certificates again. If that fails, the old ones stay in use.
func (c *Client) Reload() error {
	loaded, err := c.config.load()
	if err != nil {
		return err
	}
	if old := c.credentials.Load(); old == nil || !old.same(loaded) {
		c.credentials.Store(loaded)
		c.pool.drain()
		c.http.reset()
	}
	return nil
}

// As returns a client that uses only this token, even if it is empty.
func (c *Client) As(token string) *Client {
	return &Client{link: c.link, region: c.region, caller: &token}
}

// In returns a client for another region.
func (c *Client) In(region string) *Client {
	return &Client{link: c.link, region: region, caller: c.caller}
}

// Token is the token that calls are made with.
func (c *Client) Token() string {
	if c.caller != nil {
		return *c.caller
	}
	return c.credentials.Load().token
}

// Authorities are the CAs that Nomad's certificates are checked against; nil means the system's.
func (c *Client) Authorities() *x509.CertPool { return c.credentials.Load().roots }

// RegionName is the region that calls go to.
func (c *Client) RegionName(ctx context.Context) (string, error) {
	if c.region != "" {
		return c.region, nil
	}
	found, err := c.discover(ctx)
	if err != nil {
		return "", err
	}
	return found.region, nil
}

// Header is the part that all requests share. The codec flattens it into each of them.
type Header struct {
	Region, Namespace, AuthToken string
	MinQueryIndex                uint64        `codec:",omitempty"`
	MaxQueryTime                 time.Duration `codec:",omitempty"`
	Prefix, Filter, NextToken    string        `codec:",omitempty"`
	AllowStale                   bool          `codec:",omitempty"`
	PerPage                      int32         `codec:",omitempty"`
}

func (h *Header) header() *Header { return h }

type request interface{ header() *Header }

// call makes one RPC. No read allows a stale answer, so each is served by the leader. A call that was
// denied has changed nothing, so it can be sent again.
func call[Reply any](ctx context.Context, c *Client, m method, req request) (Reply, error) {
	reply, err := send[Reply](ctx, c, m, req)
	if !errors.Is(err, ErrDenied) {
		return reply, err
	}
	if err := c.CheckToken(ctx); err != nil {
		return reply, err
	}
	reply, err = send[Reply](ctx, c, m, req)
	if denied, ok := errors.AsType[*ServerError](err); ok && errors.Is(err, ErrDenied) {
		return reply, c.explainDenial(ctx, m, denied)
	}
	return reply, err
}

func send[Reply any](ctx context.Context, c *Client, m method, req request) (Reply, error) {
	var reply Reply
	region, err := c.RegionName(ctx)
	if err != nil {
		return reply, err
	}
	header := req.header()
	header.Region, header.AuthToken = region, c.Token()

	if !m.patient {
		timeout := callTimeout + header.MaxQueryTime
		if m.slow {
			timeout = pluginTimeout
		}
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	err = c.withConn(ctx, m, func(ctx context.Context, conn *conn) error {
		reply = *new(Reply)
		return conn.call(ctx, m, req, &reply)
	})
	return reply, err
}
