package command

import (
	"flag"
	"slices"
	"strconv"
	"strings"

	"github.com/nomad-csi/nomad-csi/command/stock"
)

// stockValueFlags are the flags of the wrapped stock commands that take a value.
var stockValueFlags = []string{"t", "type", "secret", "id", "node", "node-id", "log-level", "unset", "node-pool", "filter", "page-token", "per-page", "eval-priority", "deadline", "m", "meta",
	"var", "var-file", "check-index", "consul-token", "consul-namespace", "vault-token", "vault-namespace"}

// stockLine is the command line of a stock command that we wrap. Its flags differ from release to
// release, so unknown ones are left for the stock binary to judge.
type stockLine struct {
	// flags are as typed, less those that are ours alone.
	flags  []string
	values map[string]string
	// given has every flag in order, also one that is repeated.
	given []givenFlag
	args  []string
}

type givenFlag struct{ name, value string }

// readStockLine sets the flags that known has, and keeps those named in oursAlone from the stock binary.
func readStockLine(known *flag.FlagSet, args []string, oursAlone ...string) stockLine {
	line := stockLine{values: map[string]string{}}
	for len(args) > 0 && len(args[0]) > 1 && args[0][0] == '-' {
		if args[0] == "--" {
			args = args[1:]
			break
		}
		name, value, hasValue := strings.Cut(strings.TrimLeft(args[0], "-"), "=")
		words := 1
		if !hasValue {
			if value = "true"; takesValue(known, name) && len(args) > 1 {
				value, words = args[1], 2
			}
		}
		line.values[name], line.given = value, append(line.given, givenFlag{name, value})
		if known.Lookup(name) != nil {
			_ = known.Set(name, value) // the stock binary reports a bad value
		}
		// The stock binary refuses a dry run that reaches it, so no path through a command can write in one.
		dry, err := strconv.ParseBool(value)
		if name != "config" && !slices.Contains(oursAlone, name) && (name != dryRunFlag || dry || err != nil) {
			line.flags = append(line.flags, args[:words]...)
		}
		args = args[words:]
	}
	line.args = args
	return line
}

func takesValue(known *flag.FlagSet, name string) bool {
	f := known.Lookup(name)
	if f == nil {
		return slices.Contains(stockValueFlags, name)
	}
	_, isBool := f.Value.(interface{ IsBoolFlag() bool })
	return !isBool
}

// with is the whole line for the stock binary, with these arguments.
func (l stockLine) with(name string, args ...string) []string {
	words := append(strings.Fields(name), l.flags...)
	if len(args) > 0 && len(args[0]) > 1 && args[0][0] == '-' {
		words = append(words, "--")
	}
	return append(words, args...)
}

// isSet reads a switch. The stock binary reports a bad value.
func (l stockLine) isSet(name string) bool {
	set, _ := strconv.ParseBool(l.values[name])
	return set
}

// machineReadable reports whether the output is for a program, and so must stay as stock has it.
func (l stockLine) machineReadable() bool {
	return l.isSet("json") || l.values["t"] != ""
}

// isCSI reports whether -type leaves the command to be about CSI.
func (l stockLine) isCSI() bool {
	return l.values["type"] == "" || strings.EqualFold(l.values["type"], "csi")
}

// stocksPart heads the stock command's own help.
const stocksPart = "\n\nNomad's own help:\n\n"

// stockHelp is what we add, and then the stock command's help.
func stockHelp(name, about, options string, examples ...string) string {
	var theirs strings.Builder
	if _, err := stock.Run(append(strings.Fields(name), "-help"), nil, &theirs, &theirs); err != nil {
		theirs.WriteString("  It cannot be shown: " + err.Error())
	}
	return ownHelp("Usage: nomad-csi "+name+" [options] [args]\n"+about, options, examples...) + stocksPart + strings.TrimRight(theirs.String(), "\n")
}
