package rpc

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAGuardUsesTheAgentsOwnIdentity(t *testing.T) {
	token := func(claims string, expires int) string {
		encode := base64.RawURLEncoding.EncodeToString
		return encode([]byte(`{"alg":"RS256"}`)) + "." + encode(fmt.Appendf(nil, `{%s,"exp":%d}`, claims, expires)) + "." + strings.Repeat("s", 342)
	}
	const ours = `"nomad_node_id":"n1"`
	dir := t.TempDir()
	store := func(tokens ...string) {
		require.NoError(t, os.WriteFile(filepath.Join(dir, "state.db"), []byte("\x00\xda"+strings.Join(tokens, "next\x00\x01")), 0o600))
	}
	store(token(ours, 1), token(ours, 2), token(`"nomad_node_id":"n2"`, 9), token(`"nomad_task":"db"`, 9))
	var i identity
	i.borrow("n1", dir)
	require.Equal(t, token(ours, 2), i.token("n1"))

	i.keep("n1", "signed for the guard")
	i.borrow("n1", dir)
	require.Equal(t, "signed for the guard", i.token("n1"), "the agent's is near its end")

	store(token(ours, 3))
	afterDenials := func(n int) string {
		for range n {
			i.deny()
			i.borrow("n1", dir)
		}
		return i.token("n1")
	}
	require.Equal(t, token(ours, 3), afterDenials(mostDenials))
	require.Equal(t, token(ours, 3), afterDenials(mostDenials-1))
	require.Empty(t, afterDenials(1), "the secret is left")
	require.Equal(t, token(ours, 3), afterDenials(1))
}
