package acl

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEachWayToWriteARule(t *testing.T) {
	for policy, namespace := range map[string]string{
		`namespace "team" { policy = "write" }`:          "team",
		`namespace { policy = "write" }`:                 "default",
		`{"namespace": {"t*": {"policy": "write"}}}`:     "team",
		`{"namespace": [{"t*": [{"policy": "write"}]}]}`: "team",
	} {
		rights, err := Parse([]string{policy})
		require.NoError(t, err, policy)
		require.True(t, rights.InNamespace(namespace, MountVolume), policy)
		require.False(t, rights.InNamespace("other", MountVolume), policy)
	}
}

func TestTheClosestRuleAloneCounts(t *testing.T) {
	rights, err := Parse([]string{`namespace "*" { policy = "write" }`, `namespace "te*" { policy = "read" }`, `namespace "tea" { policy = "deny" }`})
	require.NoError(t, err)
	require.True(t, rights.InNamespace("other", SubmitJob))
	require.False(t, rights.InNamespace("team", SubmitJob))
	require.False(t, rights.InNamespace("tea", ReadJob))
}
