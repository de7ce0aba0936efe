package rpc

import (
	"context"
	"errors"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/wire"
)

// Plugins lists the modify index of every plugin.
func (c *Client) Plugins(ctx context.Context) (map[string]uint64, error) {
	reply, err := call[struct{ Plugins []wire.Plugin }](ctx, c, rpcPlugins, &Header{})
	indexes := make(map[string]uint64, len(reply.Plugins))
	for _, plugin := range reply.Plugins {
		indexes[plugin.ID] = plugin.ModifyIndex
	}
	return indexes, err
}

// Plugin reads a plugin. It returns nil if there is none.
func (c *Client) Plugin(ctx context.Context, id string) (*structs.Plugin, error) {
	reply, err := call[struct{ Plugin *wire.Plugin }](ctx, c, rpcPlugin, &byID{ID: id})
	if err != nil || reply.Plugin == nil {
		return nil, err
	}
	return reply.Plugin.Domain(), nil
}

// DeletePlugin asks Nomad to delete a plugin, and reports whether it is gone. Releases differ in
// how they decline, and the later ones report success, so only reading back can tell.
func (c *Client) DeletePlugin(ctx context.Context, id string) (gone bool, err error) {
	if _, err := call[struct{}](ctx, c, rpcDeletePlugin, &byID{ID: id}); err != nil && !errors.Is(err, errInUse) {
		return false, err
	}
	plugin, err := c.Plugin(ctx, id)
	return err == nil && plugin == nil, err
}
