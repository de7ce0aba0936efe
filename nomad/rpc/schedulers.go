package rpc

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

// schedulers is a server's setting for its scheduler workers. Any change to it starts new ones.
type schedulers struct {
	Count int      `json:"num_schedulers"`
	Kinds []string `json:"enabled_schedulers"`
}

// hangAfter is how long a ping may take before its server is taken to drop packets.
const hangAfter = 500 * time.Millisecond

// FreeSchedulers replaces the leader's scheduler workers if some server drops packets. Workers that
// had called that one hang until their connection's keep-alive fails, for up to 40 s.
//
// The change is to name one kind of scheduler twice, and then once again. In between the setting
// means what it meant, so a crash harms nothing, and TidySchedulers knows it by the repeat.
func (c *Client) FreeSchedulers(ctx context.Context) (freed bool, err error) {
	servers, err := c.regionServers(ctx)
	if err != nil || len(servers) == 1 || !c.anyHangs(ctx, servers) {
		return false, err
	}
	leader, err := call[string](ctx, c, rpcLeader, &Header{AllowStale: true})
	i := slices.IndexFunc(servers, func(m member) bool { return m.isAt(leader) })
	if err != nil || i < 0 {
		return false, errors.Join(err, ErrNoLeader)
	}
	err = c.setSchedulers(ctx, servers[i], true)
	return err == nil, err
}

// TidySchedulers takes out a repeat that FreeSchedulers has left on any server.
func (c *Client) TidySchedulers(ctx context.Context) error {
	servers, err := c.regionServers(ctx)
	if err != nil || len(servers) == 1 {
		return err
	}
	var all errgroup.Group
	for _, server := range servers {
		all.Go(func() error { return c.setSchedulers(ctx, server, false) })
	}
	return all.Wait()
}

// anyHangs goes by the time that the pings take. A server that refuses one ends its connections too.
func (c *Client) anyHangs(ctx context.Context, servers []member) bool {
	began := time.Now()
	ctx, cancel := context.WithTimeout(ctx, hangAfter)
	defer cancel()
	var pings sync.WaitGroup
	for _, server := range servers {
		pings.Go(func() {
			if conn, err := c.dial(ctx, server.rpcAddress(), server.Tags.Region); err == nil {
				conn.socket.Close()
			}
		})
	}
	pings.Wait()
	return time.Since(began) >= hangAfter
}

func (c *Client) setSchedulers(ctx context.Context, server member, restart bool) error {
	agent, err := c.findAgent(ctx, server)
	if err != nil {
		return err
	}
	target := agent.base.JoinPath("/v1/agent/schedulers/config")
	var setting schedulers
	body, err := c.fetch(ctx, agent.transport, target)
	if err == nil {
		err = json.Unmarshal(body, &setting)
	}
	if err != nil {
		return err
	}
	// Nomad compares the sorted lists, and its handler panics on one that only adds to the end.
	kinds := slices.Sorted(slices.Values(setting.Kinds))
	steps := [][]string{slices.Compact(slices.Clone(kinds))}
	if len(steps[0]) == len(kinds) {
		if !restart || len(kinds) < 2 {
			return nil
		}
		steps = [][]string{slices.Insert(slices.Clone(kinds), 0, kinds[0]), kinds}
	}
	for _, setting.Kinds = range steps {
		body, _ := json.Marshal(setting) // a number and strings cannot fail
		if _, err := c.send(ctx, agent.transport, http.MethodPut, target, c.Token(), body); err != nil {
			return fmt.Errorf(`setting the schedulers of %s, which takes agent { policy = "write" }: %w`, server.Name, err)
		}
	}
	return nil
}
