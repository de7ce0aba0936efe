package rpc

import (
	"context"
	"errors"
	"slices"

	"github.com/nomad-csi/nomad-csi/nomad/acl"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// MissingRights are those of the shipped policies that a watcher's token lacks.
type MissingRights struct {
	// Without those for Releases it cannot work. Those for Failover make that quick.
	Releases, Failover []string
}

// ErrNoToken means that the region has ACLs, and the client no token.
var ErrNoToken = errors.New("the cluster has ACLs, and the watcher has no token")

// MissingRights tries the token, and changes nothing.
func (c *Client) MissingRights(ctx context.Context) (missing MissingRights, err error) {
	if err := c.MayManage(ctx); !errors.Is(err, ErrDenied) {
		return missing, err
	} else if c.Token() == "" {
		return missing, ErrNoToken
	}
	namespaces, err := c.Namespaces(ctx)
	if err != nil {
		return missing, err
	}
	namespaces = append(slices.DeleteFunc(namespaces, func(name string) bool { return name == structs.RecordNamespace }), nothing)
	allows := func(right string, allowed func(*acl.Rights) bool) error {
		return c.may(ctx, method{right: right}, allowed)
	}
	releases := []error{c.MayReadNodes(ctx), c.MayReadPlugins(ctx), c.MayReadJobs(ctx, structs.RecordNamespace)}
	failover := []error{
		c.MayWriteNodes(ctx),
		allows(`agent { policy = "read" }`, func(r *acl.Rights) bool { return r.OnAgents(acl.Read, acl.Write) }),
		allows(`agent { policy = "write" }`, func(r *acl.Rights) bool { return r.OnAgents(acl.Write) }),
	}
	if _, err := c.Variables(ctx); !errors.Is(err, ErrUnsupported) {
		releases = append(releases, c.MayReadRecords(ctx), c.MayWriteRecords(ctx))
	}
	for _, namespace := range namespaces {
		has := func(m method, capability acl.Capability) error {
			return allows(m.right, func(r *acl.Rights) bool { return r.InNamespace(namespace, capability) })
		}
		releases = append(releases, c.MayReadJobs(ctx, namespace), has(rpcJobs, acl.ListJobs), c.MayRelease(ctx, namespace))
		failover = append(failover, has(rpcStopAlloc, acl.AllocLifecycle))
		if c.MayReadNodes(ctx) == nil { // the right differs by release, which takes this one to read
			failover = append(failover, c.MayEvaluate(ctx, namespace))
		}
	}
	if missing.Releases, err = lacks(releases); err == nil {
		missing.Failover, err = lacks(failover)
	}
	return missing, err
}

func lacks(outcomes []error) (rights []string, err error) {
	for _, err := range outcomes {
		switch denied, ok := errors.AsType[*ServerError](err); {
		case err == nil:
		case !ok || !errors.Is(err, ErrDenied):
			return nil, err
		case !slices.Contains(rights, denied.lack):
			rights = append(rights, denied.lack)
		}
	}
	return rights, nil
}
