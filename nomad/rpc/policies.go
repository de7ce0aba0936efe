package rpc

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/nomad-csi/nomad-csi/nomad/acl"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// The right to write cannot be tried without a write, so these May calls read the token's own policies.

// MayRelease checks the right to release claims in a namespace.
func (c *Client) MayRelease(ctx context.Context, namespace string) error {
	return c.may(ctx, rpcUnpublish, func(r *acl.Rights) bool { return r.InNamespace(namespace, acl.MountVolume) && r.ReadsPlugins() })
}

// MayEvaluate checks the right to evaluate a namespace's jobs.
func (c *Client) MayEvaluate(ctx context.Context, namespace string) error {
	servers, err := c.regionServers(ctx)
	if err != nil {
		return err
	}
	needed := []acl.Capability{acl.SubmitJob, acl.EvaluateJob}
	if oldest := oldestOf(servers); oldest != nil && oldest.LessThan(nomad16) {
		needed = []acl.Capability{acl.ReadJob}
	}
	return c.may(ctx, rpcEvaluate, func(r *acl.Rights) bool { return r.InNamespace(namespace, needed...) })
}

// MayWriteRecords checks the right to write our Variables. Where there are none, it takes a management token.
func (c *Client) MayWriteRecords(ctx context.Context) error {
	if _, err := c.Variable(ctx, structs.PausePath); errors.Is(err, ErrUnsupported) {
		return c.MayManage(ctx)
	}
	return c.may(ctx, rpcSetVariable, func(r *acl.Rights) bool { return r.WritesVariable(structs.RecordNamespace, structs.PausePath) })
}

// MayWriteNodes checks the right to purge a node, and to set its eligibility.
func (c *Client) MayWriteNodes(ctx context.Context) error {
	return c.may(ctx, rpcPurgeNode, (*acl.Rights).WritesNodes)
}

// MayMarkNodes checks that Nomad would take MarkDown and RestartTimer from the token.
func (c *Client) MayMarkNodes(ctx context.Context) error {
	servers, err := c.regionServers(ctx)
	if err != nil {
		return err
	}
	oldest := oldestOf(servers)
	if slices.ContainsFunc(servers, func(m member) bool { return m.runsAtLeast(nomad201) }) {
		return &ServerError{Text: "from 2.0.1, Nomad takes a node's status only from the node", kind: ErrDenied}
	} else if oldest != nil && oldest.LessThan(nomad19) {
		return c.MayWriteNodes(ctx)
	}
	switch err := c.listTokens(ctx); {
	case errors.Is(err, errACLDisabled):
		return nil
	case errors.Is(err, ErrDenied), err == nil && (oldest == nil || oldest.GreaterThanOrEqual(nomad111)):
		return c.denial(rpcNodeStatus)
	default:
		return err
	}
}

func (c *Client) may(ctx context.Context, m method, allowed func(*acl.Rights) bool) error {
	if err := c.MayManage(ctx); !errors.Is(err, ErrDenied) {
		return err
	}
	rights, err := c.rights(ctx)
	if err == nil && !allowed(rights) || errors.Is(err, ErrDenied) && c.Token() == "" {
		return c.denial(m)
	}
	return err
}

// rights is for a token that is no management token, which would get every policy.
func (c *Client) rights(ctx context.Context) (*acl.Rights, error) {
	read := c.tokenPolicies
	if c.hasWorkloadIdentity() {
		read = c.identityPolicies
	}
	policies, err := read(ctx)
	if err != nil {
		return nil, err
	}
	rights, err := acl.Parse(policies)
	if err != nil {
		return nil, fmt.Errorf("%w: one of the token's policies cannot be read: %w", ErrDenied, err)
	}
	return rights, nil
}

func (c *Client) identityPolicies(ctx context.Context) (policies []string, err error) {
	reply, err := call[struct {
		Policies map[string]struct{ Rules string }
	}](ctx, c, rpcClaimPolicies, &Header{})
	for _, policy := range reply.Policies {
		policies = append(policies, policy.Rules)
	}
	return policies, err
}

func (c *Client) tokenPolicies(ctx context.Context) (policies []string, err error) {
	list, err := call[struct{ Policies []struct{ Name string } }](ctx, c, rpcPolicies, &Header{})
	for _, policy := range list.Policies {
		reply, err := call[struct{ Policy struct{ Rules string } }](ctx, c, rpcPolicy, &struct {
			Header
			Name string
		}{Name: policy.Name})
		if err != nil {
			return nil, err
		}
		policies = append(policies, reply.Policy.Rules)
	}
	return policies, err
}
