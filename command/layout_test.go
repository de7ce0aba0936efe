package command

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestATableFitsItsTerminalAndLosesNothing(t *testing.T) {
	rows := [][]string{{"Volume", "Power cut"}, {strings.Repeat("x", 66), "would move in about 25s"}}
	require.Len(t, tabulate(rows, 0), 2)
	lines := tabulate(rows, 40)
	for _, line := range lines {
		require.LessOrEqual(t, len(line), 40)
	}
	require.Equal(t, 66, strings.Count(strings.Join(lines, ""), "x"))
}

func TestACommandIsNeverBroken(t *testing.T) {
	require.Equal(t, []string{"Then run", `"nomad-csi csi doctor -fix"`, "again."}, wrap(`Then run "nomad-csi csi doctor -fix" again.`, 20))
}
