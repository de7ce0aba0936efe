package rpc

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// RegisterPlaceholder creates a job that declares the plugin and can never be placed. It fails if
// a job of that ID exists. Purging it is the only way to make releases before 1.8 drop a reference
// to a job that is gone.
func (c *Client) RegisterPlaceholder(ctx context.Context, key structs.Key, plugin string) error {
	api, err := c.API()
	if err != nil {
		return err
	}
	job := &nomad.Job{
		ID: &key.ID, Name: &key.ID, Namespace: &key.Namespace, Type: new(nomad.JobTypeService),
		Datacenters: []string{structs.PlaceholderMeta},
		Meta:        map[string]string{structs.PlaceholderMeta: "safe to purge"},
		Constraints: []*nomad.Constraint{nomad.NewConstraint("${node.unique.id}", "=", "no node has this ID")},
		TaskGroups: []*nomad.TaskGroup{{
			Name: new("placeholder"), Count: new(0),
			Tasks: []*nomad.Task{{
				Name: "placeholder", Driver: "exec", Config: map[string]any{"command": "/bin/false"},
				CSIPluginConfig: &nomad.TaskCSIPluginConfig{ID: plugin, Type: nomad.CSIPluginTypeMonolith, MountDir: "/csi"},
			}},
		}},
	}
	_, _, err = api.Jobs().EnforceRegister(job, 0, (&nomad.WriteOptions{Namespace: key.Namespace}).WithContext(ctx))
	return placeholderError("registering", key, err)
}

// PurgePlaceholder purges a job, after reading it once more to see that it is our placeholder.
func (c *Client) PurgePlaceholder(ctx context.Context, key structs.Key) error {
	job, err := c.Job(ctx, key)
	if err != nil || job == nil {
		return err
	}
	if !job.Placeholder {
		return fmt.Errorf("job %q was %w and is left alone", key.ID, ErrConflict)
	}
	api, err := c.API()
	if err != nil {
		return err
	}
	_, _, err = api.Jobs().Deregister(key.ID, true, (&nomad.WriteOptions{Namespace: key.Namespace}).WithContext(ctx))
	return placeholderError("purging", key, err)
}

func placeholderError(doing string, key structs.Key, err error) error {
	if reply, ok := errors.AsType[nomad.UnexpectedResponseError](err); ok && reply.StatusCode() == http.StatusForbidden {
		err = ErrDenied
	}
	if err != nil {
		return fmt.Errorf("%s the placeholder job %q in namespace %q: %w", doing, key.ID, key.Namespace, err)
	}
	return nil
}
