package rpc

import (
	"context"
	"errors"
	"fmt"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/wire"
)

// Volumes lists the volumes of every namespace. It does not page: across namespaces, Nomad's
// paging can loop for ever.
func (c *Client) Volumes(ctx context.Context) ([]structs.VolumeStub, error) {
	return c.VolumesIn(ctx, allNamespaces)
}

// VolumesIn lists the volumes of one namespace.
func (c *Client) VolumesIn(ctx context.Context, namespace string) ([]structs.VolumeStub, error) {
	reply, err := call[struct{ Volumes []wire.Volume }](ctx, c, rpcVolumes, &Header{Namespace: namespace})
	stubs := make([]structs.VolumeStub, len(reply.Volumes))
	for i := range reply.Volumes {
		stubs[i] = reply.Volumes[i].Stub()
	}
	return stubs, err
}

type byID struct {
	Header
	ID string
}

// Volume reads a volume with its claims and their allocations. It returns nil if there is none.
func (c *Client) Volume(ctx context.Context, key structs.Key) (*structs.Volume, error) {
	reply, err := call[struct{ Volume *wire.Volume }](ctx, c, rpcVolume, &byID{Header{Namespace: key.Namespace}, key.ID})
	if err != nil || reply.Volume == nil {
		return nil, err
	}
	volume := reply.Volume.Domain()
	for i := range volume.Claims {
		if claim := &volume.Claims[i]; !reply.Volume.LookedUp(claim.AllocID) {
			if claim.Alloc, err = c.Alloc(ctx, key.Namespace, claim.AllocID); err != nil {
				return nil, err
			}
		}
	}
	return volume, nil
}

// Registration is what registering a volume again could change or erase. It names the secrets and
// counts the mount flags, but holds neither.
type Registration struct {
	Name, ExternalID, PluginID string
	Secrets                    map[string]wire.Hidden
	Parameters, Context        map[string]string
	MountOptions               struct {
		FSType     string
		MountFlags []wire.Hidden
	}
	RequestedCapabilities []structs.Capability
}

// Registration reads how a volume is registered. It returns nil if it is not.
func (c *Client) Registration(ctx context.Context, key structs.Key) (*Registration, error) {
	reply, err := call[struct{ Volume *Registration }](ctx, c, rpcVolume, &byID{Header{Namespace: key.Namespace}, key.ID})
	return reply.Volume, err
}

// Attachments asks the storage which hosts have each disk, by external ID. A disk may be missing
// from the answer, and may have extra hosts. The namespace only decides whether the token may ask.
//
// It asks for no page size: Nomad would cut a longer page short and keep the plugin's token.
func (c *Client) Attachments(ctx context.Context, namespace, plugin string) (map[string][]structs.HostID, error) {
	type page struct {
		Volumes []struct {
			ExternalID               string
			PublishedExternalNodeIDs []structs.HostID
		}
		NextToken string
	}
	hosts := map[string][]structs.HostID{}
	seen := map[string]bool{}
	for token := ""; !seen[token]; {
		seen[token] = true
		reply, err := call[page](ctx, c, rpcListDisks, &struct {
			Header
			PluginID string
		}{Header{Namespace: namespace, NextToken: token}, plugin})
		if err != nil {
			return nil, fmt.Errorf("listing the disks of plugin %q: %w", plugin, err)
		}
		for _, disk := range reply.Volumes {
			hosts[disk.ExternalID] = append(hosts[disk.ExternalID], disk.PublishedExternalNodeIDs...)
		}
		token = reply.NextToken
	}
	return hosts, nil
}

// The three calls below are all CSIVolume.Unpublish. The server checks nothing, and each makes Nomad
// release every past claim in the region, even if the call then fails. Only package executor
// may send them.

var errNoHost = errors.New("refusing a detach with no storage-side node ID, which would detach the disk from every host")

// Wake makes Nomad release all past claims by itself.
func (c *Client) Wake(ctx context.Context, volume structs.Key) error {
	return c.unpublish(ctx, rpcUnpublish, volume, wire.Claim{Mode: wire.ModeGC, State: wire.StateReadyToFree})
}

// Detach detaches the disk from the host and leaves the claims. An error need not be its end: see MayBeUnderWay.
func (c *Client) Detach(ctx context.Context, volume structs.Key, host structs.HostID) error {
	if host == "" {
		return errNoHost
	}
	return c.unpublish(ctx, rpcDetach, volume, wire.Claim{ExternalNodeID: host, Mode: wire.ModeGC, State: wire.StateUnmounted})
}

// Free frees the claim with no call to the storage.
func (c *Client) Free(ctx context.Context, volume structs.Key, claim *structs.Claim) error {
	mode := wire.ModeWrite
	if claim.Mode == structs.ClaimRead {
		mode = wire.ModeRead
	}
	return c.unpublish(ctx, rpcUnpublish, volume, wire.Claim{
		AllocationID: claim.AllocID, NodeID: claim.NodeID, Mode: mode, State: wire.StateReadyToFree,
		AccessMode: claim.AccessMode, AttachmentMode: claim.AttachmentMode,
	})
}

func (c *Client) unpublish(ctx context.Context, m method, volume structs.Key, claim wire.Claim) error {
	_, err := call[struct{}](ctx, c, m, &struct {
		Header
		VolumeID string
		Claim    wire.Claim
	}{Header{Namespace: volume.Namespace}, volume.ID, claim})
	return err
}
