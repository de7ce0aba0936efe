package operations

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// findVolume looks a volume up with the caller's token, so that the candidates in an error are
// ones that it may see.
func (r *request) findVolume(id string, byPrefix bool) (structs.Key, error) {
	key := structs.Key{Namespace: cmp.Or(r.Namespace, structs.DefaultNamespace), ID: id}
	if key.Namespace != "*" {
		if volume, err := r.Caller.Volume(r.ctx, key); volume != nil || err != nil {
			return key, err
		}
	}
	stubs, err := r.Caller.VolumesIn(r.ctx, key.Namespace)
	if err != nil {
		return key, err
	}
	var names []string
	var exact, prefixed []structs.Key
	for _, stub := range stubs {
		if !r.viewer.Volumes(stub.Namespace) {
			continue
		}
		names = append(names, stub.ID)
		if stub.ID == key.ID {
			exact = append(exact, stub.Key)
		} else if byPrefix && strings.HasPrefix(stub.ID, key.ID) {
			prefixed = append(prefixed, stub.Key)
		}
	}
	found := exact
	if len(found) == 0 {
		found = prefixed
	}
	switch {
	case len(found) == 1:
		return found[0], nil
	case len(found) > 1:
		return key, refuse(http.StatusBadRequest, "%q fits several volumes: %s. Give a whole ID and its namespace", key.ID, text.List(volumeNames(found, key.Namespace == "*")))
	case len(names) == 0:
		return key, refuse(http.StatusNotFound, "no volume %q: namespace %q has no volumes. Check -namespace", key.ID, key.Namespace)
	}
	return key, refuse(http.StatusNotFound, "no volume %q in namespace %q. The nearest are %s", key.ID, key.Namespace, text.List(text.ByLikeness(key.ID, names)))
}

func volumeNames(keys []structs.Key, withNamespace bool) []string {
	var names []string
	for _, key := range keys {
		if withNamespace {
			key.ID = key.Namespace + "/" + key.ID
		}
		names = append(names, key.ID)
	}
	return names
}

// findNode takes an ID, then a name, then a prefix of either. Among several of one name, as on a
// reinstalled host, each preference in turn narrows the choice, if any node meets it.
func findNode(nodes []*structs.Node, word string, preferences ...func(*structs.Node) bool) (*structs.Node, error) {
	only := func(among []*structs.Node, keep func(*structs.Node) bool) []*structs.Node {
		return slices.DeleteFunc(slices.Clone(among), func(n *structs.Node) bool { return !keep(n) })
	}
	var found []*structs.Node
	for _, fits := range []func(*structs.Node) bool{
		func(n *structs.Node) bool { return string(n.ID) == word },
		func(n *structs.Node) bool { return n.Name == word },
		func(n *structs.Node) bool {
			return strings.HasPrefix(string(n.ID), word) || strings.HasPrefix(n.Name, word)
		},
	} {
		if found = only(nodes, fits); len(found) > 0 {
			break
		}
	}
	if len(found) == 0 {
		var names []string
		for _, node := range nodes {
			names = append(names, node.Label())
		}
		if len(names) == 0 {
			return nil, refuse(http.StatusNotFound, "no node %q that this token can see", word)
		}
		return nil, refuse(http.StatusNotFound, "no node %q. The nearest are %s", word, text.List(slices.Compact(text.ByLikeness(word, names))))
	}
	if !slices.ContainsFunc(found, func(n *structs.Node) bool { return n.Name != found[0].Name }) {
		for _, prefer := range preferences {
			if preferred := only(found, prefer); len(preferred) > 0 {
				found = preferred
			}
		}
	}
	if len(found) > 1 {
		var names []string
		for _, node := range found {
			names = append(names, fmt.Sprintf("%s (%s)", node.Name, structs.ShortID(node.ID)))
		}
		return nil, refuse(http.StatusBadRequest, "%q fits several nodes: %s. Give one's ID", word, text.List(names))
	}
	return found[0], nil
}
