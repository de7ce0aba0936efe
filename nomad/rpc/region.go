package rpc

import (
	"cmp"
	"context"
	"net"
	"slices"
	"strings"

	"github.com/hashicorp/go-version"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

var (
	nomad201 = version.Must(version.NewVersion("2.0.1"))
	nomad111 = version.Must(version.NewVersion("1.11.0"))
	nomad110 = version.Must(version.NewVersion("1.10.0"))
	nomad19  = version.Must(version.NewVersion("1.9.0"))
	nomad18  = version.Must(version.NewVersion("1.8.0"))
	nomad17  = version.Must(version.NewVersion("1.7.0"))
	nomad16  = version.Must(version.NewVersion("1.6.0"))
)

type members struct {
	ServerName, ServerRegion string
	Members                  []member
}

type member struct {
	Name, Status string
	Addr         net.IP
	Tags         struct {
		Region  string `codec:"region"`
		Build   string `codec:"build"`
		RPCAddr string `codec:"rpc_addr"`
		Port    string `codec:"port"`
	}
}

func (m member) isAt(address string) bool {
	return address == net.JoinHostPort(m.Addr.String(), m.Tags.Port) || address == m.rpcAddress()
}

func (m member) runsAtLeast(release *version.Version) bool {
	build, err := version.NewVersion(m.Tags.Build)
	return err == nil && build.Core().GreaterThanOrEqual(release)
}

func (m member) shortName() string  { return strings.TrimSuffix(m.Name, "."+m.Tags.Region) }
func (m member) host() string       { return cmp.Or(m.Tags.RPCAddr, m.Addr.String()) }
func (m member) rpcAddress() string { return net.JoinHostPort(m.host(), m.Tags.Port) }

// regionServers are those that have not left. A dead one counts as alive for its first 40 s.
func (c *Client) regionServers(ctx context.Context) ([]member, error) {
	region, err := c.RegionName(ctx)
	if err != nil {
		return nil, err
	}
	reply, err := call[members](ctx, c, rpcMembers, &Header{})
	return slices.DeleteFunc(reply.Members, func(m member) bool { return m.Tags.Region != region || m.Status == "left" }), err
}

// Region finds out how the servers behave, going by the oldest of them since any may come to lead,
// and whether the token sees every volume.
func (c *Client) Region(ctx context.Context) (structs.Region, error) {
	var region structs.Region
	servers, err := c.regionServers(ctx)
	if err != nil {
		return region, err
	}
	if region.Leader, err = call[string](ctx, c, rpcLeader, &Header{}); err != nil {
		return region, err
	}
	region.Servers = len(servers)
	if i := slices.IndexFunc(servers, func(m member) bool { return m.isAt(region.Leader) }); i >= 0 {
		region.LeaderName = servers[i].shortName()
	}
	if oldest := oldestOf(servers); oldest != nil {
		region.KeepsStoppingClaims = oldest.GreaterThanOrEqual(nomad111)
		region.PrunesPlugins = oldest.GreaterThanOrEqual(nomad18)
	}
	region.Unseen, err = c.unseen(ctx)
	return region, err
}

// oldestOf is nil unless every server's release is known.
func oldestOf(servers []member) (oldest *version.Version) {
	for _, member := range servers {
		build, err := version.NewVersion(member.Tags.Build)
		if err != nil {
			return nil
		}
		if oldest == nil || build.Core().LessThan(oldest) {
			oldest = build.Core()
		}
	}
	return oldest
}

// Leads reports whether the server at the configured RPC address is the leader.
func (c *Client) Leads(ctx context.Context) (bool, error) {
	// The server answers a stale read by itself, and would forward any other to a leader that may be dead.
	leader, err := call[string](ctx, c, rpcLeader, &Header{AllowStale: true})
	if err != nil {
		return false, err
	}
	reply, err := call[members](ctx, c, rpcMembers, &Header{})
	for _, member := range reply.Members {
		if member.Name == reply.ServerName+"."+reply.ServerRegion {
			return member.isAt(leader), err
		}
	}
	return false, err
}

// Namespaces lists the namespaces in which the token has some right.
func (c *Client) Namespaces(ctx context.Context) ([]string, error) {
	reply, err := call[struct{ Namespaces []struct{ Name string } }](ctx, c, rpcNamespaces, &Header{})
	var names []string
	for _, namespace := range reply.Namespaces {
		names = append(names, namespace.Name)
	}
	return names, err
}
