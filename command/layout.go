package command

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/mitchellh/go-wordwrap"
	"golang.org/x/term"

	"github.com/nomad-csi/nomad-csi/helper/text"
)

const (
	// pageWidth is for paragraphs that go to no terminal. Headings and tables are then left whole, for grep.
	pageWidth  = 100
	labelWidth = 9
	gutter     = 2
	// narrowest is the least that a column is squeezed to.
	narrowest = 12
)

// widthOf is 0 for what is no terminal.
func widthOf(to *os.File) int {
	width, _, _ := term.GetSize(int(to.Fd()))
	return width
}

// quotedCommand is one that a sentence gives for pasting.
var quotedCommand = regexp.MustCompile(`"(nomad|systemctl|journalctl)[^"]*"`)

// wrap breaks printable words into lines, but never a command. A width of 0 is no limit.
func wrap(words string, width int) []string {
	const glue = "\u00a0" // which printable text does not have
	if width <= 0 {
		return []string{words}
	}
	glued := quotedCommand.ReplaceAllStringFunc(words, func(command string) string { return strings.ReplaceAll(command, " ", glue) })
	return strings.Split(strings.ReplaceAll(wordwrap.WrapString(glued, uint(width)), glue, " "), "\n")
}

// hang prints words after a label that takes so many columns, with their other lines beneath the first.
func hang(to *os.File, label string, indent, width int, words string) {
	if width > 0 {
		width = max(width-indent, narrowest)
	}
	fmt.Fprintln(to, label+strings.Join(wrap(text.Printable(words), width), "\n"+strings.Repeat(" ", indent)))
}

// titled prints a line with a label in front, in line with the fields below it.
func (c *console) titled(s style, label, words string) {
	hang(c.out, c.paint(c.out, s, fmt.Sprintf("%-8s", label))+" ", labelWidth, widthOf(c.out), words)
}

// paragraph is say for a sentence that may be longer than the terminal is wide.
func (c *console) paragraph(words string) { hang(c.out, "", 0, widthOf(c.out), words) }

// field prints a labelled paragraph, wrapped and indented.
func (c *console) field(to *os.File, label, words string) {
	if words != "" {
		hang(to, fmt.Sprintf("  %-7s", label), labelWidth, cmp.Or(widthOf(to), pageWidth), words)
	}
}

// fix prints what helps. The command is never wrapped, so that it can be pasted.
func (c *console) fix(to *os.File, fix, line string) {
	c.field(to, "Fix", fix)
	if line != "" {
		fmt.Fprintf(to, "  %-7s%s\n", "Run", c.paint(to, cyan, text.Printable(line)))
	}
}

// table prints rows in columns, with Nomad's mark for an empty cell.
func (c *console) table(to *os.File, rows [][]string) {
	for _, line := range tabulate(rows, widthOf(to)) {
		fmt.Fprintln(to, line)
	}
}

// tabulate squeezes the widest columns until all fit, and wraps their cells. A width of 0 is no limit.
func tabulate(rows [][]string, width int) (lines []string) {
	widths, total := make([]int, len(rows[0])), -gutter
	cell := func(row []string, i int) string { return text.Printable(cmp.Or(row[i], "<none>")) }
	for i := range widths {
		for _, row := range rows {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell(row, i)))
		}
		total += widths[i] + gutter
	}
	for ; width > 0 && total > width && slices.Max(widths) > narrowest; total-- {
		widths[slices.Index(widths, slices.Max(widths))]--
	}
	for _, row := range rows {
		parts, height := make([][]string, len(row)), 0
		for i := range row {
			for _, line := range wrap(cell(row, i), widths[i]) {
				for piece := range slices.Chunk([]rune(line), widths[i]) {
					parts[i] = append(parts[i], string(piece))
				}
			}
			height = max(height, len(parts[i]))
		}
		for n := range height {
			var line strings.Builder
			for i := range row {
				fmt.Fprintf(&line, "%-*s", widths[i]+gutter, append(parts[i], make([]string, height)...)[n])
			}
			lines = append(lines, strings.TrimRight(line.String(), " "))
		}
	}
	return lines
}
