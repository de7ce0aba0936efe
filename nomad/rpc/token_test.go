package rpc

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var errPermission = errors.New("Permission denied") //nolint:staticcheck // Nomad's text

func TestADenialSaysWhatIsWrongWithWhoseToken(t *testing.T) {
	tokens := map[string]any{"watcher": fields{}, "weak": fields{}, "old": fields{"ExpirationTime": time.Now().Add(-time.Hour)}}
	s := &server{judgesTokens: true, answer: func(method string, request fields) (fields, error) {
		if method == rpcResolveToken.name {
			return fields{"Token": tokens[request["SecretID"].(string)]}, nil
		}
		return nil, errPermission
	}}
	c := s.start(t)
	c.config.Watcher = true
	for token, says := range map[string]string{
		"": "you gave no token", "weak": ": the token needs node", "old": "your token has expired", "typo": "your token is unknown to Nomad",
	} {
		err := c.As(token).MayReadNodes(t.Context())
		require.ErrorContains(t, err, says)
		require.Equal(t, token == "" || token == "weak", errors.Is(err, ErrDenied), "only a missing right may be worked round")
	}
	require.ErrorContains(t, c.MayReadNodes(t.Context()), "the watcher's token needs node")
	s.mu.Lock()
	delete(tokens, "watcher")
	s.mu.Unlock()
	require.ErrorContains(t, c.MayReadNodes(t.Context()), "the watcher's token has been deleted")
}

func TestAServerThatIsStartingDeniesNothing(t *testing.T) {
	denials := 0
	c := (&server{answer: func(method string, _ fields) (fields, error) {
		if denials++; denials == 1 || method == rpcMembers.name {
			return nil, errPermission
		}
		return nil, nil
	}}).start(t)
	require.NoError(t, c.MayReadNodes(t.Context()), "it judged the token before it had a leader")
	_, err := c.Region(t.Context())
	require.ErrorIs(t, err, ErrNoLeader)
}

func TestWithoutACLsTheMarkCarriesNoToken(t *testing.T) {
	build := "2.0.0"
	c := (&server{answer: func(method string, request fields) (fields, error) {
		switch {
		case method == rpcTokens.name:
			return nil, errors.New("ACL support disabled")
		case method == rpcMembers.name:
			return fields{"Members": []fields{{"Tags": fields{"region": "global", "build": build}}}}, nil
		case method == rpcNodeStatus.name && (request["AuthToken"] != "" || build == "2.0.1"):
			return nil, errPermission
		}
		return nil, nil
	}}).start(t).As("workload.identity.token")
	require.NoError(t, c.MayMarkNodes(t.Context()))
	require.NoError(t, c.MarkDown(t.Context(), "n1", "off"))

	build = "2.0.1"
	require.ErrorIs(t, c.MayMarkNodes(t.Context()), ErrDenied)
	require.ErrorIs(t, c.MarkDown(t.Context(), "n1", "off"), ErrDenied, "a purge stands in only for this error")
	require.NoError(t, c.MayWriteNodes(t.Context()))
}
