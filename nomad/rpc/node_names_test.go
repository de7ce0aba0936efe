package rpc

import (
	"testing"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"
)

func TestANameNeverLeadsToAnotherNode(t *testing.T) {
	nodes := []*nomad.NodeListStub{
		{ID: "1100", Name: "worker", Status: "down"}, {ID: "2200", Name: "worker", Status: "ready"}, {ID: "db00", Name: "twin"}, {ID: "4400", Name: "twin"},
		{ID: "5500", Name: "db"}, {ID: "6600", Name: "a1"}, {ID: "b200", Name: "b2"},
	}
	for name, want := range map[string]string{"worker": "2200", "a1": "6600", "b2": "b200", "44": "", "99": ""} {
		id, err := nodeNamed(nodes, name)
		require.NoError(t, err)
		require.EqualValues(t, want, id, name)
	}
	for name, says := range map[string]string{"wroker": `nearest are "worker"`, "twin": `"db00", "4400"`, "db": `the start of "db00"`} {
		_, err := nodeNamed(nodes, name)
		require.ErrorIs(t, err, ErrNoSuchNode)
		require.ErrorContains(t, err, says)
	}
}
