package mutant

import (
	"fmt"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Setting names the one part of the product that a binary from WithSwitches or WithoutOperands goes without.
const Setting = "MUTANT_WITHOUT"

// Switch is an edit that takes a safeguard out when it is chosen, and changes nothing otherwise.
type Switch struct {
	Name, File string
	// Text is in the file once. In Switched, OFF stands for whether this switch is the chosen one, and TEXT for the text.
	Text, Switched string
}

// WithSwitches builds the tests of the current directory once, so that any one switch can be chosen when they run.
func WithSwitches(t *testing.T, switches []Switch) string {
	edited := map[string]string{}
	for _, s := range switches {
		if _, read := edited[s.File]; !read {
			source, err := os.ReadFile(s.File)
			require.NoError(t, err)
			edited[s.File] = string(source)
			addSetting(t, edited, s.File)
		}
		require.Equal(t, 1, strings.Count(edited[s.File], s.Text), "the text of %q has moved", s.Name)
		switched := strings.NewReplacer("OFF", fmt.Sprintf("(without == %q)", s.Name), "TEXT", s.Text).Replace(s.Switched)
		edited[s.File] = strings.Replace(edited[s.File], s.Text, switched, 1)
	}
	return build(t, edited)
}

// addSetting gives the file's package the variable that holds the setting.
func addSetting(t *testing.T, edited map[string]string, path string) {
	file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.PackageClauseOnly)
	require.NoError(t, err)
	edited[filepath.Join(filepath.Dir(path), "without.go")] = fmt.Sprintf("package %s\nimport \"os\"\nvar without = os.Getenv(%q)\n", file.Name.Name, Setting)
}
