package command

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"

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
	fmt.Fprintln(c.out, text.Printable(text.Sprintf(format, args...)))
}

func (c *console) heading(title string) {
	fmt.Fprintf(c.out, "\n%s\n", c.paint(c.out, bold, text.Printable(title)))
}

func printJSON[T any](c *console, value T) error {
	encoder := json.NewEncoder(c.out)
	encoder.SetIndent("", "    ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// note prints a line of progress, which stays out of the command's output.
func (c *console) note(format string, args ...any) {
	fmt.Fprintln(c.err, text.Printable(text.Sprintf(format, args...)))
}

func (c *console) warn(format string, args ...any) {
	fmt.Fprintln(c.err, c.paint(c.err, yellow, text.Printable(text.Sprintf(format, args...))))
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
