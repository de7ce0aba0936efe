package rpc

import (
	"context"
	"net/http"
	"net/url"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// These reads are for the check of a job file. They go over HTTP, so they work wherever the stock command does,
// and a failure only means that the thing is not known.

// VolumeOverHTTP has the claims of the allocations that Nomad still has. It is nil, and known, if there is no such volume.
func (c *Client) VolumeOverHTTP(ctx context.Context, key structs.Key) (_ *structs.Volume, known bool) {
	if strings.Contains(key.ID, "/") {
		return nil, false // Nomad would take the rest of the ID for an action
	}
	var read struct {
		PluginID              string
		AccessMode            structs.AccessMode
		RequestedCapabilities []structs.Capability
		WriteAllocs           map[string]*struct{}
		Allocations           []struct {
			ID, JobID, DesiredStatus string
			ClientStatus             structs.AllocStatus
		}
	}
	api, err := c.API()
	if err == nil {
		_, err = api.Raw().Query("/v1/volume/csi/"+url.PathEscape(key.ID), &read, (&nomad.QueryOptions{Namespace: key.Namespace}).WithContext(ctx))
	}
	if err != nil {
		return nil, HasStatus(err, http.StatusNotFound)
	}
	volume := &structs.Volume{Key: key, Disk: structs.Disk{Plugin: read.PluginID}, Capabilities: read.RequestedCapabilities}
	for _, alloc := range read.Allocations {
		claim := structs.Claim{AllocID: alloc.ID, Mode: structs.ClaimRead, AccessMode: read.AccessMode,
			Alloc: &structs.Alloc{Job: structs.Key{Namespace: key.Namespace, ID: alloc.JobID}, Status: alloc.ClientStatus, Stopping: alloc.DesiredStatus != "run"}}
		if _, writes := read.WriteAllocs[alloc.ID]; writes {
			claim.Mode = structs.ClaimWrite
		}
		volume.Claims = append(volume.Claims, claim)
	}
	return volume, true
}

// LacksPlugin reports whether a plugin is known to be missing, or to run on no node.
func (c *Client) LacksPlugin(ctx context.Context, id string) bool {
	var read struct{ NodesHealthy int }
	api, err := c.API()
	if err == nil {
		_, err = api.Raw().Query("/v1/plugin/csi/"+url.PathEscape(id), &read, new(nomad.QueryOptions).WithContext(ctx))
	}
	return HasStatus(err, http.StatusNotFound) || err == nil && read.NodesHealthy == 0
}

// FreesStoppingClaims reports whether some server is known to be older than 1.11.
func (c *Client) FreesStoppingClaims(ctx context.Context) bool {
	var read members
	api, err := c.API()
	if err == nil {
		_, err = api.Raw().Query("/v1/agent/members", &read, new(nomad.QueryOptions).WithContext(ctx))
	}
	oldest := oldestOf(read.Members)
	return err == nil && oldest != nil && oldest.LessThan(nomad111)
}
