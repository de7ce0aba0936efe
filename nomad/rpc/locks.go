package rpc

import (
	"context"
	"errors"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// lockLife is how long a lock outlasts its last renewal. Nomad allows up to twice that.
const lockLife = 15 * time.Second

type lock struct {
	ID             string        `codec:",omitempty"`
	TTL, LockDelay time.Duration `codec:",omitempty"`
}

// Lock makes a Variable with a lock, and returns the lock's ID. Before Nomad 1.7 it fails with ErrUnsupported.
func (c *Client) Lock(ctx context.Context, v structs.Variable) (string, error) {
	// An older server would commit the request to Raft before it finds that it cannot apply it.
	servers, err := c.regionServers(ctx)
	if err != nil {
		return "", err
	}
	if oldest := oldestOf(servers); oldest == nil || oldest.LessThan(nomad17) {
		return "", ErrUnsupported
	}
	if err := c.ensureNamespace(ctx); err != nil {
		return "", err
	}
	reply, err := c.applyLocked(ctx, "lock-acquire", v, &lock{TTL: lockLife, LockDelay: time.Second})
	return reply.Output.Lock.ID, err
}

// RenewLock costs no Raft entry. It fails with ErrConflict if the lock has ended.
func (c *Client) RenewLock(ctx context.Context, path, id string) error {
	_, err := call[struct{}](ctx, c, rpcRenewLock, &struct {
		Header
		Path, LockID string
	}{Header{Namespace: structs.RecordNamespace}, path, id})
	if isComplaint(err) {
		return errors.Join(ErrConflict, err)
	}
	return err
}

// Unlock ends a lock, and leaves its Variable.
func (c *Client) Unlock(ctx context.Context, path, id string) error {
	_, err := c.applyLocked(ctx, "lock-release", structs.Variable{Path: path}, &lock{ID: id})
	return err
}
