package command

import (
	"cmp"
	"flag"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/nomad-csi/nomad-csi/nomad/rpc"
)

const generalHelp = `
General Options:

  -address=<addr>
    The address of Nomad, or of a nomad-csi watcher. Overrides NOMAD_ADDR.
    Default = http://127.0.0.1:4646

  -region=<region>
    The region to work in. Overrides NOMAD_REGION.

  -namespace=<namespace>
    The namespace to work in. Overrides NOMAD_NAMESPACE.

  -token=<secret ID>
    The ACL token to use. Overrides NOMAD_TOKEN.

  -config=<path>
    The nomad-csi config file. Overrides NOMAD_CSI_CONFIG. For what it does not
    set, a command goes by the rules that the watcher has stored in the cluster.
    Default = /etc/nomad-csi/config.hcl

  -ca-cert=<path>, -ca-path=<path>, -client-cert=<path>, -client-key=<path>,
  -tls-server-name=<name>, -tls-skip-verify
    TLS settings, as in Nomad and with the same variables. Nomad's RPC port takes
    no cli certificate, so with one the command finds a watcher to do its work.

  -no-color, -force-color
    Turn colour off, or on where the output is not a terminal.
`

// meta is the general options, and the way from them to a cluster.
type meta struct {
	ui         *console
	connection rpc.Config
	namespace  string
	configPath string
	dryRun     bool
	// runsStock marks a command that hands its work to the stock binary.
	runsStock bool
	// quiet leaves out which config is read.
	quiet bool
	// session, if set, is used in place of a new one.
	session *session
}

func (m *meta) flagSet() *flag.FlagSet {
	flags := m.ui.flagSet()
	for name, value := range map[string]*string{
		"address": &m.connection.Address, "region": &m.connection.Region, "token": &m.connection.Token,
		"ca-cert": &m.connection.CAFile, "ca-path": &m.connection.CAPath, "tls-server-name": &m.connection.ServerName,
		"client-cert": &m.connection.CertFile, "client-key": &m.connection.KeyFile, "namespace": &m.namespace, "config": &m.configPath,
	} {
		flags.StringVar(value, name, "", "")
	}
	flags.BoolVar(&m.connection.SkipVerify, "tls-skip-verify", false, "")
	flags.BoolVar(&m.connection.SkipVerify, "insecure", false, "")
	return flags
}

// flagSet has the flags that every command takes.
func (c *console) flagSet() *flag.FlagSet {
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.BoolVar(&c.noColor, "no-color", false, "")
	flags.BoolVar(&c.forceColor, "force-color", false, "")
	return flags
}

const (
	dryRunFlag = "dry-run"
	dryRunHelp = `
  -dry-run
    Say what the command would do, and change nothing.
`
	dryRunDone = "This was a dry run: nothing was changed."
)

// writerFlagSet is for a command that writes.
func (m *meta) writerFlagSet() *flag.FlagSet {
	flags := m.flagSet()
	flags.BoolVar(&m.dryRun, dryRunFlag, false, "")
	return flags
}

func namesOf(flags *flag.FlagSet) []string {
	var names []string
	flags.VisitAll(func(f *flag.Flag) { names = append(names, "-"+f.Name) })
	return names
}

// parse reads the flags, and checks the number of arguments after them.
func parse(flags *flag.FlagSet, args []string, name, usage string, least, most int) ([]string, error) {
	err := flags.Parse(args)
	rest := flags.Args()
	isFlag := func(arg string) bool { return len(arg) > 1 && arg[0] == '-' }
	switch {
	case err != nil:
	case !slices.Contains(args, "--") && slices.ContainsFunc(rest, isFlag):
		err = fmt.Errorf("flags go before %s", cmp.Or(usage, "any argument"))
	case len(rest) < least || len(rest) > most || slices.Contains(rest, ""):
		err = fmt.Errorf("this command takes %s", cmp.Or(usage, "no arguments"))
	default:
		return rest, nil
	}
	return nil, fmt.Errorf(`%w. See "nomad-csi %s -help"`, err, name)
}

// help puts what is particular to a command first.
func help(about, options string, examples ...string) string {
	return ownHelp(about, options, examples...) + "\n" + strings.TrimRight(generalHelp, "\n")
}

// ownHelp takes each example without the program's name, unless it begins with sudo.
func ownHelp(about, options string, examples ...string) string {
	about += "\nExamples:\n\n"
	for _, example := range examples {
		about += "  $ " + map[bool]string{false: "nomad-csi "}[strings.HasPrefix(example, "sudo ")] + example + "\n"
	}
	if options != "" {
		about += "\nOptions:\n" + options
	}
	return strings.TrimSpace(about)
}
