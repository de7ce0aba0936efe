package version

import (
	"runtime/debug"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheCommitIsKnownHoweverItWasBuilt(t *testing.T) {
	const revision = "3093baf0123456789abcdef0123456789abcdef0"
	for want, build := range map[string]debug.BuildInfo{
		"3093baf01234":               {Settings: []debug.BuildSetting{{Key: "vcs.revision", Value: revision}, {Key: "vcs.modified", Value: "false"}}},
		"3093baf01234, with changes": {Settings: []debug.BuildSetting{{Key: "vcs.revision", Value: revision}, {Key: "vcs.modified", Value: "true"}}},
		"c96d48601234":               {Main: debug.Module{Version: "v0.0.0-20261201000000-c96d48601234"}},
		"tagged v0.3.0":              {Main: debug.Module{Version: "v0.3.0"}},
		"":                           {Main: debug.Module{Version: "(devel)"}},
	} {
		require.Equal(t, want, commitOf(&build))
	}
}
