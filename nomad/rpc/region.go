package rpc

import (
	"context"
	"net"

	"github.com/hashicorp/go-version"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

var (
	nomad111 = version.Must(version.NewVersion("1.11.0"))
	nomad18  = version.Must(version.NewVersion("1.8.0"))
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

// Region finds out how the servers behave, going by the oldest of them since any may come to lead,
// and whether the token sees every volume.
func (c *Client) Region(ctx context.Context) (structs.Region, error) {
	var region structs.Region
	name, err := c.RegionName(ctx)
	if err != nil {
		return region, err
	}
	reply, err := call[members](ctx, c, rpcMembers, &Header{})
	if err != nil {
		return region, err
	}
	if region.Leader, err = call[string](ctx, c, rpcLeader, &Header{}); err != nil {
		return region, err
	}
	var oldest *version.Version
	for _, member := range reply.Members {
		if member.Tags.Region != name || member.Status == "left" {
			continue
		}
		build, err := version.NewVersion(member.Tags.Build)
		if err != nil {
			oldest = nil
			break
		}
		if oldest == nil || build.Core().LessThan(oldest) {
			oldest = build.Core()
		}
	}
	if oldest != nil {
		region.KeepsStoppingClaims = oldest.GreaterThanOrEqual(nomad111)
		region.PrunesPlugins = oldest.GreaterThanOrEqual(nomad18)
	}
	region.Unseen, err = c.unseen(ctx)
	return region, err
}

// Leads reports whether the server at the configured RPC address is the leader.
func (c *Client) Leads(ctx context.Context) (bool, error) {
	leader, err := call[string](ctx, c, rpcLeader, &Header{})
	if err != nil {
		return false, err
	}
	reply, err := call[members](ctx, c, rpcMembers, &Header{})
	for _, member := range reply.Members {
		if member.Name == reply.ServerName+"."+reply.ServerRegion {
			return leader == net.JoinHostPort(member.Addr.String(), member.Tags.Port) ||
				leader == net.JoinHostPort(member.Tags.RPCAddr, member.Tags.Port), err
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
