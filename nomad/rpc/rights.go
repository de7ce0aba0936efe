package rpc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// nothing is an ID that names nothing, and that Nomad accepts wherever it wants a UUID or a name.
const nothing = "00000000-0000-0000-0000-000000000000"

// The May calls ask Nomad itself whether the token has a right, with a read of something that does not exist.
// They return nil, an error that is ErrDenied and names the right, or the failure to ask.

// MayReadVolumes checks the right to read a namespace's volumes.
func (c *Client) MayReadVolumes(ctx context.Context, namespace string) error {
	_, err := c.Volume(ctx, structs.Key{Namespace: namespace, ID: nothing})
	return err
}

// MayReadJobs checks the right to read a namespace's jobs and allocations.
func (c *Client) MayReadJobs(ctx context.Context, namespace string) error {
	_, err := c.Job(ctx, structs.Key{Namespace: namespace, ID: nothing})
	return err
}

// MayReadNodes checks the right to read nodes.
func (c *Client) MayReadNodes(ctx context.Context) error {
	_, err := c.Node(ctx, nothing)
	return err
}

// MayReadPlugins checks the right to read plugins.
func (c *Client) MayReadPlugins(ctx context.Context) error {
	_, err := c.Plugin(ctx, nothing)
	return err
}

// MayReadRecords checks the right to read our Variables. Where there are none, any token that can
// read nodes may see what the watcher keeps in their place.
func (c *Client) MayReadRecords(ctx context.Context) error {
	_, err := c.Variable(ctx, structs.PausePath)
	switch {
	case errors.Is(err, ErrUnsupported):
		return c.MayReadNodes(ctx)
	case errors.Is(err, ErrUnreadable):
		return nil
	}
	return err
}

// MayManage checks for a management token.
func (c *Client) MayManage(ctx context.Context) error {
	if err := c.listTokens(ctx); !errors.Is(err, errACLDisabled) {
		return err
	}
	return nil
}

func (c *Client) listTokens(ctx context.Context) error {
	_, err := call[struct{}](ctx, c, rpcTokens, &Header{Prefix: nothing})
	return err
}

// TokenName is the name of the client's token, or else its accessor ID. It is empty with no token, or one that has neither.
func (c *Client) TokenName(ctx context.Context) string {
	api, err := c.API()
	if err != nil || c.Token() == "" {
		return ""
	}
	token, _, err := api.ACLTokens().Self((&nomad.QueryOptions{}).WithContext(ctx))
	if err != nil {
		return ""
	}
	return cmp.Or(token.Name, token.AccessorID)
}

// unseen says why the token may not see every volume and allocation, or returns "". Lists leave
// out what is denied without a word, so it asks namespace by namespace: one that only a wildcard
// rule can match, each that is listed, and each that the token's own policies name.
func (c *Client) unseen(ctx context.Context) (string, error) {
	if err := c.MayManage(ctx); !errors.Is(err, ErrDenied) {
		return "", err
	}
	listed, err := c.Namespaces(ctx)
	if err != nil {
		return "", err
	}
	// A token that may not read its own policies is judged by the rest.
	if rights, err := c.rights(ctx); err == nil {
		listed = append(listed, rights.NamespaceRules()...)
	} else if !errors.Is(err, ErrDenied) && !isComplaint(err) {
		return "", err
	}
	for _, rule := range append([]string{"*"}, listed...) {
		switch err := c.MayReadJobs(ctx, strings.ReplaceAll(rule, "*", nothing)); {
		case errors.Is(err, ErrDenied):
			return fmt.Sprintf(`the token lacks the "read-job" capability in namespace %q`, rule), nil
		case err != nil:
			return "", err
		}
	}
	return "", nil
}
