package mutant

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Operand is one side of a && or ||.
type Operand struct{ ID, Text string }

// WithoutOperands builds the tests of the current directory once, so that any one operand in the
// packages can be taken out when they run.
func WithoutOperands(t *testing.T, packages ...string) (binary string, all []Operand) {
	edited := map[string]string{}
	for _, dir := range packages {
		files, err := filepath.Glob(dir + "/*.go")
		require.NoError(t, err)
		for _, path := range files {
			if !strings.HasSuffix(path, "_test.go") {
				text, operands := instrument(t, path)
				edited[path], all = text, append(all, operands...)
				addSetting(t, edited, path)
			}
		}
	}
	return build(t, edited), all
}

func instrument(t *testing.T, path string) (text string, operands []Operand) {
	source, err := os.ReadFile(path)
	require.NoError(t, err)
	positions := token.NewFileSet()
	file, err := parser.ParseFile(positions, path, source, 0)
	require.NoError(t, err)
	before := map[int]string{}
	ast.Inspect(file, func(node ast.Node) bool {
		if !isLogical(node) {
			return true
		}
		both := node.(*ast.BinaryExpr)
		for _, side := range []ast.Expr{both.X, both.Y} {
			if isLogical(ast.Unparen(side)) {
				continue
			}
			start, end := positions.Position(side.Pos()), positions.Position(side.End()).Offset
			operands = append(operands, Operand{start.String(), string(source[start.Offset:end])})
			// It takes the value that leaves the other side to decide.
			before[start.Offset] += fmt.Sprintf(map[token.Token]string{token.LAND: "(without == %q || ", token.LOR: "(without != %q && "}[both.Op], start.String())
			before[end] += ")"
		}
		return true
	})
	var out strings.Builder
	for i, b := range source {
		out.WriteString(before[i])
		out.WriteByte(b)
	}
	return out.String(), operands
}

func isLogical(node ast.Node) bool {
	both, ok := node.(*ast.BinaryExpr)
	return ok && (both.Op == token.LAND || both.Op == token.LOR)
}
