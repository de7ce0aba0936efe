package operations

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

func TestFindNode(t *testing.T) {
	nodes := []*structs.Node{{ID: "aa1", Name: "web"}, {ID: "aa2", Name: "web-2"}, {ID: "bb1", Name: "db"}, {ID: "bb2", Name: "db"}, {ID: "db3", Name: "cache"}}
	holdsClaim := func(n *structs.Node) bool { return n.ID == "bb2" || n.ID == "aa2" }
	for word, want := range map[string]structs.NodeID{"web": "aa1", "web-": "aa2", "bb1": "bb1", "db": "bb2", "ca": "db3"} {
		node, err := findNode(nodes, word, holdsClaim)
		require.NoError(t, err, word)
		require.Equal(t, want, node.ID, word)
	}
	_, err := findNode(nodes, "aa", holdsClaim)
	require.ErrorContains(t, err, `"web (aa1)", "web-2 (aa2)"`, "a claim decides only between nodes of one name")
	_, err = findNode(nodes, "db")
	require.ErrorContains(t, err, "several nodes")
	_, err = findNode(nodes, "cahce")
	require.ErrorContains(t, err, `nearest are "cache"`)
}
