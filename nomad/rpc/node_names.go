package rpc

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

var idPrefix = regexp.MustCompile(`^[0-9a-fA-F-]+$`)

// NodeNamed is empty for a word that Nomad takes for an ID. Of several nodes with one name, it takes the one that is not down.
func (c *Client) NodeNamed(ctx context.Context, name string) (structs.NodeID, error) {
	if idPrefix.MatchString(name) && len(name) == len(nothing) {
		return "", nil
	}
	api, err := c.API()
	if err != nil {
		return "", err
	}
	nodes, _, err := api.Nodes().List(new(nomad.QueryOptions).WithContext(ctx))
	if err != nil {
		return "", err
	}
	return nodeNamed(nodes, name)
}

func nodeNamed(nodes []*nomad.NodeListStub, name string) (structs.NodeID, error) {
	var names, all, up []string
	for _, node := range nodes {
		if names = append(names, node.Name); node.Name != name {
			continue
		}
		if all = append(all, node.ID); node.Status != nomad.NodeStatusDown {
			up = append(up, node.ID)
		}
	}
	if len(up) > 0 {
		all = up
	}
	other := slices.IndexFunc(nodes, func(n *nomad.NodeListStub) bool { return n.Name != name && strings.HasPrefix(n.ID, name) })
	switch {
	case len(all) == 0 && (idPrefix.MatchString(name) || len(names) == 0):
		return "", nil
	case len(all) == 0:
		return "", fmt.Errorf("%w: %q. The nearest are %s", ErrNoSuchNode, name, text.List(slices.Compact(text.ByLikeness(name, names))))
	case len(all) > 1:
		return "", fmt.Errorf("%w: %q is the name of %s. Give one's ID", ErrNoSuchNode, name, text.List(all))
	case other >= 0:
		return "", fmt.Errorf("%w: %q is the name of %q, and the start of %q. Give one's ID", ErrNoSuchNode, name, all[0], nodes[other].ID)
	}
	return structs.NodeID(all[0]), nil
}
