package api

import (
	"context"
	"net/http"
	"net/url"
)

// PluginCounts are the numbers of a plugin's instances.
type PluginCounts struct {
	ControllersHealthy  int
	ControllersExpected int
	NodesHealthy        int
	NodesExpected       int
}

// PluginInstance is a controller or node plugin that Nomad lists.
type PluginInstance struct {
	// Type is "controller" or "node".
	Type                      string
	NodeID, NodeName, AllocID string
	Healthy                   bool
	// Why says why it is not healthy.
	Why string `json:",omitempty"`
}

// PluginReference is something that refers to a plugin.
type PluginReference struct {
	// Kind is "volume", "job", "allocation" or "node".
	Kind string
	// Hidden means that the token may not read it. Namespace, ID and Name are then empty.
	Hidden    bool   `json:",omitempty"`
	Namespace string `json:",omitempty"`
	ID        string
	// Name is a node's name.
	Name string `json:",omitempty"`
	Live bool
	Why  string
	// Cure says how to end a reference that keeps the plugin, and Command is a shell line for it.
	Cure    string `json:",omitempty"`
	Command string `json:",omitempty"`
}

// Plugin is a plugin with all that refers to it.
type Plugin struct {
	ID, Provider string
	// Reported are Nomad's cached counts. Counted are those of what is live.
	Reported, Counted PluginCounts
	Instances         []PluginInstance
	References        []PluginReference
	// Stale means that nothing live refers to it.
	Stale bool
	// Drills has its last of each fault.
	Drills []DrillResult `json:",omitempty"`
}

// Plugins returns the plugin with this ID or, if there is none, all whose IDs start with it.
func (c *Client) Plugins(ctx context.Context, prefix string) ([]Plugin, error) {
	plugins, err := do[[]Plugin](ctx, c, http.MethodGet, "/v1/csi/plugins", url.Values{"prefix": {prefix}})
	if err != nil {
		return nil, err
	}
	return *plugins, nil
}

// PluginRemoval is the outcome of DeregisterPlugin. It comes with HTTP 409 unless Removed or WouldRemove.
type PluginRemoval struct {
	Removed bool
	// WouldRemove is the answer of a dry run for a stale plugin.
	WouldRemove bool `json:",omitempty"`
	Message     string
	// References are those that keep the plugin.
	References []PluginReference
	// Placeholders are the IDs of the placeholder jobs that were purged.
	Placeholders []string
}

// DeregisterPlugin removes the plugin with exactly this ID, if nothing live refers to it.
func (c *Client) DeregisterPlugin(ctx context.Context, id string) (*PluginRemoval, error) {
	return do[PluginRemoval](ctx, c, http.MethodDelete, "/v1/plugin/csi/"+segment(id), url.Values{})
}
