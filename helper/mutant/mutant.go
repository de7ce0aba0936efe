// Package mutant lets a test show that other tests fail without some part of the product.
package mutant

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Build builds the tests of the current directory with edits to one file of the product: each text, then its replacement.
func Build(t *testing.T, file string, edits ...string) string {
	source, err := os.ReadFile(file)
	require.NoError(t, err)
	for i := 0; i < len(edits); i += 2 {
		require.Equal(t, 1, strings.Count(string(source), edits[i]), "the text has moved")
	}
	return build(t, map[string]string{file: strings.NewReplacer(edits...).Replace(string(source))})
}

// build takes the texts that stand in for files.
func build(t *testing.T, texts map[string]string) string {
	dir, standIns := t.TempDir(), map[string]string{}
	for file, text := range texts {
		path, err := filepath.Abs(file)
		require.NoError(t, err)
		standIns[path] = filepath.Join(dir, fmt.Sprint(len(standIns), ".go"))
		require.NoError(t, os.WriteFile(standIns[path], []byte(text), 0o600))
	}
	overlay, binary := filepath.Join(dir, "overlay.json"), filepath.Join(dir, "mutant.test")
	replacements, err := json.Marshal(map[string]map[string]string{"Replace": standIns})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(overlay, replacements, 0o600))
	out, err := exec.Command("go", "test", "-c", "-vet=off", "-overlay", overlay, "-o", binary, ".").CombinedOutput()
	require.NoError(t, err, string(out))
	return binary
}
