package rpc

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

const agentTimeout = 2 * time.Second

// serverAgent is one server's own HTTP API, which forwards nothing, and what it says of itself.
type serverAgent struct {
	base      *url.URL
	transport http.RoundTripper

	Config struct {
		Server struct {
			structs.Heartbeats
			ClientIntroduction struct{ Enforcement string }
		}
		RPC struct{ KeepAliveInterval time.Duration }
	}
	Member struct{ Name string }
}

// findAgent has to guess at the HTTP port, which servers do not announce. The reply says whose it is.
func (c *Client) findAgent(ctx context.Context, server member) (*serverAgent, error) {
	ctx, cancel := context.WithTimeout(ctx, agentTimeout)
	defer cancel()
	direct := c.tcpTransport(c.credentials.Load().certs)
	direct.TLSClientConfig, direct.DisableKeepAlives = c.rpcTLS(c.credentials.Load(), server.rpcAddress(), server.Tags.Region), true

	rpcPort, _ := strconv.Atoi(server.Tags.Port) // a bad one finds nothing
	candidates := []*serverAgent{{base: c.URL(), transport: c.Transport()}}
	for _, port := range slices.Compact([]string{strconv.Itoa(rpcPort - 1), cmp.Or(c.URL().Port(), "4646")}) {
		scheme := map[bool]string{true: "https", false: "http"}[c.ServesTLS()]
		candidates = append(candidates, &serverAgent{base: &url.URL{Scheme: scheme, Host: net.JoinHostPort(server.host(), port)}, transport: direct})
	}
	fault := errors.New("another agent answers at its address")
	for i, agent := range candidates {
		body, err := c.fetch(ctx, agent.transport, agent.base.JoinPath("/v1/agent/self"))
		if err == nil {
			err = json.Unmarshal(body, agent)
		}
		if err == nil && agent.Member.Name == server.Name {
			return agent, nil
		}
		if i == 1 {
			fault = cmp.Or(err, fault)
		}
	}
	return nil, fault
}
