package command

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/mitchellh/go-wordwrap"
	"golang.org/x/term"

	"github.com/nomad-csi/nomad-csi/helper/text"
)

// style is an ANSI code.
type style string

const (
	bold   style = "1"
	red    style = "31"
	green  style = "32"
	yellow style = "33"
	cyan   style = "36"
)

const pageWidth = 100

// console is the user's terminal, or whatever stands in for it. All that it prints is made printable first.
type console struct {
	in       *os.File
	out, err *os.File
	// noColor and forceColor are the flags.
	noColor, forceColor bool
}

func newConsole() *console { return &console{in: os.Stdin, out: os.Stdout, err: os.Stderr} }

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

func (c *console) paint(to *os.File, s style, words string) string {
	off := c.noColor || os.Getenv("NOMAD_CLI_NO_COLOR") != "" || os.Getenv("NO_COLOR") != ""
	if off || !isTerminal(to) && !c.forceColor && os.Getenv("NOMAD_CLI_FORCE_COLOR") == "" {
		return words
	}
	return "\x1b[" + string(s) + "m" + words + "\x1b[0m"
}

// say prints one line.
func (c *console) say(format string, args ...any) {
	fmt.Fprintln(c.out, text.Printable(fmt.Sprintf(format, args...)))
}

func (c *console) heading(title string) {
	fmt.Fprintf(c.out, "\n%s\n", c.paint(c.out, bold, text.Printable(title)))
}

// titled prints a line with a label in front, in line with the fields below it.
func (c *console) titled(s style, label, words string) {
	fmt.Fprintln(c.out, c.paint(c.out, s, fmt.Sprintf("%-8s", label)), text.Printable(words))
}

// field prints a labelled paragraph, wrapped and indented.
func (c *console) field(to io.Writer, label, words string) {
	const indent = "         "
	if words != "" {
		wrapped := wordwrap.WrapString(text.Printable(words), uint(pageWidth-len(indent)))
		fmt.Fprintf(to, "  %-7s%s\n", label, strings.ReplaceAll(wrapped, "\n", "\n"+indent))
	}
}

// cure prints what helps. The command is never wrapped, so that it can be pasted.
func (c *console) cure(to *os.File, cure, line string) {
	c.field(to, "Cure", cure)
	if line != "" {
		fmt.Fprintf(to, "  %-7s%s\n", "Run", c.paint(to, cyan, text.Printable(line)))
	}
}

// table prints rows in columns, with Nomad's mark for an empty cell.
func (c *console) table(to io.Writer, rows [][]string) {
	columns := tabwriter.NewWriter(to, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			if cells[i] = text.Printable(cell); cell == "" {
				cells[i] = "<none>"
			}
		}
		fmt.Fprintln(columns, strings.Join(cells, "\t"))
	}
	_ = columns.Flush() // like every print here, it has nowhere to report to
}

func printJSON[T any](c *console, value T) error {
	encoder := json.NewEncoder(c.out)
	encoder.SetIndent("", "    ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// note prints a line of progress, which stays out of the command's output.
func (c *console) note(format string, args ...any) {
	fmt.Fprintln(c.err, text.Printable(fmt.Sprintf(format, args...)))
}

func (c *console) warn(format string, args ...any) {
	fmt.Fprintln(c.err, c.paint(c.err, yellow, text.Printable(fmt.Sprintf(format, args...))))
}

// fail prints an error and returns the exit code for it.
func (c *console) fail(err error) int {
	all := []error{err}
	if joined, ok := err.(interface{ Unwrap() []error }); ok && errors.Join(joined.Unwrap()...).Error() == err.Error() {
		all = joined.Unwrap()
	}
	for _, one := range all {
		fmt.Fprintln(c.err, c.paint(c.err, red, "Error: "+text.Printable(one.Error())))
	}
	return 1
}

func (c *console) exit(code int, err error) int {
	if err != nil {
		return c.fail(err)
	}
	return code
}

// confirm asks a question, unless -yes has answered it.
func (c *console) confirm(question string, yes bool) error {
	if yes {
		return nil
	}
	if !isTerminal(c.in) {
		return errors.New("nothing was changed: this needs a confirmation and there is no terminal to ask on. Add -yes")
	}
	return c.ask(question)
}

// ask also takes its answer from a pipe, as the stock binary does.
func (c *console) ask(question string) error {
	fmt.Fprintf(c.err, "%s [y/N] ", text.Printable(question))
	answer, _ := bufio.NewReader(c.in).ReadString('\n') // no answer is a no
	if answer = strings.ToLower(strings.TrimSpace(answer)); answer != "y" && answer != "yes" {
		return errors.New("cancelled: nothing was changed")
	}
	return nil
}
