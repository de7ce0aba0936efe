package rpc

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// listenFor outlasts the pause between two of Nomad's tries at a release.
const listenFor = 3 * time.Second

// ReleaseErrors listens for why Nomad's own releases of these volumes fail, which only the leader's log says.
// It gives what it has heard in a few seconds, and so nothing to a token that may not read the agent.
func (c *Client) ReleaseErrors(ctx context.Context, volumes []structs.Key) map[structs.Key]string {
	heard := map[structs.Key]string{}
	api, err := c.API()
	if err != nil || len(volumes) == 0 {
		return heard
	}
	ctx, cancel := context.WithTimeout(ctx, listenFor)
	query := &nomad.QueryOptions{Params: map[string]string{"server_id": "leader", "log_level": "error", "log_json": "true"}}
	frames, failed := api.Agent().Monitor(nil, query.WithContext(ctx))
	defer cancel()
	for {
		select {
		case <-failed: // which the end of the context also leads to
			return heard
		case frame, open := <-frames:
			if !open {
				return heard
			}
			if noteErrors(heard, frame.Data, volumes); len(heard) == len(volumes) {
				cancel()
			}
		}
	}
}

func noteErrors(heard map[structs.Key]string, log []byte, volumes []structs.Key) {
	for line := range bytes.Lines(log) {
		var entry struct {
			Namespace, Error string
			Volume           string `json:"volume_id"`
		}
		_ = json.Unmarshal(line, &entry) // another kind of line names no volume
		if key := (structs.Key{Namespace: entry.Namespace, ID: entry.Volume}); slices.Contains(volumes, key) && entry.Error != "" {
			heard[key] = entry.Error
		}
	}
}
