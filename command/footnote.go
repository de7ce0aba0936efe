package command

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nomad-csi/nomad-csi/command/stock"
	"github.com/nomad-csi/nomad-csi/version"
)

var (
	helpFlags    = []string{"-h", "-help", "--help"}
	versionWords = []string{"version", "-v", "-version", "--version"}
)

// footnote is what we add to a stock command that prints a version or a list of commands.
func footnote(ours map[string]command, args []string) (lines []string) {
	if len(args) == 1 && slices.Contains(versionWords, args[0]) {
		return version.Lines()
	}
	group := strings.Join(slices.DeleteFunc(slices.Clone(args), func(arg string) bool { return slices.Contains(helpFlags, arg) }), " ")
	for _, name := range slices.Sorted(maps.Keys(ours)) {
		if parent, _, _ := strings.Cut(name, " "); strings.Count(name, " ") == 1 && (group == "" || group == parent) {
			lines = append(lines, fmt.Sprintf("    %-20s %s", name, ours[name].Synopsis()))
		}
	}
	if len(lines) == 0 {
		return nil
	}
	return append([]string{"", "nomad-csi v" + version.Version + " adds or improves:"}, lines...)
}

// runWithFootnote leaves stdout and the exit code as stock has them, for scripts. With no stock binary, ours is all the output.
func runWithFootnote(ui *console, args, lines []string) int {
	if _, err := stock.Find(); errors.Is(err, stock.ErrMissing) {
		fmt.Fprintln(ui.out, strings.TrimSpace(strings.Join(lines, "\n")))
		ui.note("There is %v.", err)
		return 0
	}
	code, err := stock.Run(args, ui.in, ui.out, ui.err)
	if err == nil {
		fmt.Fprintln(ui.err, strings.Join(lines, "\n"))
	}
	return ui.exit(code, err)
}
