//go:build linux

package service

import (
	"context"
	"fmt"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// nomad is the local agent, and the servers with the node's own credential.
type nomad struct {
	*rpc.Self
	client *rpc.Client
}

func (n nomad) AgentAnswers(ctx context.Context) error { return n.client.AgentAnswers(ctx) }

const startTimeout = 3 * time.Second

func connect(settings Settings) (nomad, error) {
	client, err := rpc.New(settings.Connection)
	if err != nil {
		return nomad{}, err
	}
	credential := rpc.CredentialIn(settings.StateDir)
	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	// A node has no credential before its agent's first start.
	if _, err := credential(); err != nil && client.AgentAnswers(ctx) == nil {
		return nomad{}, fmt.Errorf("the agent runs, but %s has no client-id and secret-id that can be read: set data_dir in the guard block to the agent's", settings.StateDir)
	}
	return nomad{client.AsNode(credential), client}, nil
}

// windows is empty where the servers cannot be reached, as at a boot, or the token may not read their settings.
func (n nomad) windows() structs.Windows {
	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	windows, _ := n.client.Windows(ctx)
	return windows
}
