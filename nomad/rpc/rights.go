package rpc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/wire"
)

// nothing is an ID that names nothing, and that Nomad accepts wherever it wants a UUID or a name.
const nothing = "00000000-0000-0000-0000-000000000000"

// The May calls ask Nomad itself whether the token has a right, with a request that has no effect.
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

// MayRelease checks the right to release claims in a namespace. Nomad looks at the token first and
// then finds no such volume, so nothing is written.
func (c *Client) MayRelease(ctx context.Context, namespace string) error {
	return pastTheACL(c.unpublish(ctx, rpcUnpublish, structs.Key{Namespace: namespace}, wire.Claim{Mode: wire.ModeGC}))
}

// MayEvaluate checks the right to evaluate a namespace's jobs.
func (c *Client) MayEvaluate(ctx context.Context, namespace string) error {
	return pastTheACL(c.Evaluate(ctx, structs.Key{Namespace: namespace}))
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

// MayWriteRecords checks the right to write our Variables. Where there are none, it takes a
// management token.
func (c *Client) MayWriteRecords(ctx context.Context) error {
	// A Variable with no items is refused right after the check of the token.
	_, err := c.apply(ctx, "cas", structs.Variable{Path: structs.PausePath})
	if errors.Is(err, ErrUnsupported) {
		return c.MayManage(ctx)
	}
	return pastTheACL(err)
}

// MayManage checks for a management token.
func (c *Client) MayManage(ctx context.Context) error {
	_, err := call[struct{}](ctx, c, rpcTokens, &Header{Prefix: nothing})
	if errors.Is(err, errACLDisabled) {
		return nil
	}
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

// pastTheACL turns the complaint about a probe's empty content into success.
func pastTheACL(err error) error {
	if complaint, ok := errors.AsType[*ServerError](err); ok && complaint.kind == nil {
		return nil
	}
	return err
}

// namespaceRule finds the label of a namespace rule in an ACL policy, in HCL or JSON.
var namespaceRule = regexp.MustCompile(`"([A-Za-z0-9*-]{1,128})"\s*:?\s*[{\[]`)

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
	named, err := c.namespacesInPolicies(ctx)
	if err != nil {
		return "", err
	}
	for _, rule := range append(append([]string{"*"}, listed...), named...) {
		switch err := c.MayReadJobs(ctx, strings.ReplaceAll(rule, "*", nothing)); {
		case errors.Is(err, ErrDenied):
			return fmt.Sprintf(`the token lacks the "read-job" capability in namespace %q`, rule), nil
		case err != nil:
			return "", err
		}
	}
	return "", nil
}

func (c *Client) namespacesInPolicies(ctx context.Context) ([]string, error) {
	list, err := call[struct{ Policies []struct{ Name string } }](ctx, c, rpcPolicies, &Header{})
	if pastTheACL(err) != nil && !errors.Is(err, ErrDenied) {
		return nil, err
	}
	// A workload identity may be unable to list its policies; the list is then empty.
	var names []string
	for _, policy := range list.Policies {
		reply, err := call[struct{ Policy struct{ Rules string } }](ctx, c, rpcPolicy, &struct {
			Header
			Name string
		}{Name: policy.Name})
		if err != nil && !errors.Is(err, ErrDenied) {
			return nil, err
		}
		for _, match := range namespaceRule.FindAllStringSubmatch(reply.Policy.Rules, -1) {
			names = append(names, match[1])
		}
	}
	return names, nil
}
