// Package mutant lets a test show that other tests fail without some part of the product.
package mutant

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Build builds the tests of the current directory with edits to one file of the product: each text, then its replacement.
func Build(t *testing.T, file string, edits ...string) string {
	path, err := filepath.Abs(file)
	require.NoError(t, err)
	source, err := os.ReadFile(path)
	require.NoError(t, err)
	for i := 0; i < len(edits); i += 2 {
		require.Equal(t, 1, strings.Count(string(source), edits[i]), "the text has moved")
	}

	dir := t.TempDir()
	edited, overlay, binary := filepath.Join(dir, "edited.go"), filepath.Join(dir, "overlay.json"), filepath.Join(dir, "sim.test")
	require.NoError(t, os.WriteFile(edited, []byte(strings.NewReplacer(edits...).Replace(string(source))), 0o600))
	replacements, err := json.Marshal(map[string]map[string]string{"Replace": {path: edited}})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(overlay, replacements, 0o600))
	out, err := exec.Command("go", "test", "-c", "-vet=off", "-overlay", overlay, "-o", binary, ".").CombinedOutput()
	require.NoError(t, err, string(out))
	return binary
}
