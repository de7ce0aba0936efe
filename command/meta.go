package command

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/command/agent"
	"github.com/nomad-csi/nomad-csi/command/agent/config"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
)

// configSetting names the config file where no flag does.
const configSetting = "NOMAD_CSI_CONFIG"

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
    The nomad-csi config file. Overrides NOMAD_CSI_CONFIG. Without one, a command
    goes by the rules that the watcher has stored in the cluster.

  -ca-cert=<path>, -ca-path=<path>, -client-cert=<path>, -client-key=<path>,
  -tls-server-name=<name>, -tls-skip-verify
    TLS settings, as in Nomad and with the same variables. Nomad's RPC port takes
    a client certificate, and not a cli one.

  -no-color, -force-color
    Turn colour off, or on where the output is not a terminal.
`

// meta is the general options, and the way from them to a cluster.
type meta struct {
	ui         *console
	connection rpc.Config
	namespace  string
	configPath string
}

func (m *meta) flagSet() *flag.FlagSet {
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	for name, value := range map[string]*string{
		"address": &m.connection.Address, "region": &m.connection.Region, "token": &m.connection.Token,
		"ca-cert": &m.connection.CAFile, "ca-path": &m.connection.CAPath, "tls-server-name": &m.connection.ServerName,
		"client-cert": &m.connection.CertFile, "client-key": &m.connection.KeyFile, "namespace": &m.namespace, "config": &m.configPath,
	} {
		flags.StringVar(value, name, "", "")
	}
	for name, value := range map[string]*bool{
		"tls-skip-verify": &m.connection.SkipVerify, "insecure": &m.connection.SkipVerify,
		"no-color": &m.ui.noColor, "force-color": &m.ui.forceColor,
	} {
		flags.BoolVar(value, name, false, "")
	}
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

// session is a command's way to a cluster.
type session struct {
	*api.Client
	// nomad goes through the watcher for HTTP, if the address is a watcher's.
	nomad *rpc.Client
}

const probeTimeout = 5 * time.Second

// connect speaks to the watcher at the address or, if that is Nomad itself, to the same handler in this process.
func (m *meta) connect(ctx context.Context) (*session, error) {
	path := cmp.Or(m.configPath, os.Getenv(configSetting))
	file, err := config.Load(path)
	if err != nil {
		return nil, err
	}
	connection := m.connection.Or(rpc.FromEnvironment()).Or(file.Nomad)
	nomad, err := rpc.New(connection)
	if err != nil {
		return nil, err
	}
	s := &session{nomad: nomad, Client: &api.Client{
		Address: nomad.URL().String(), Token: nomad.Token(), Region: connection.Region,
		Namespace: cmp.Or(m.namespace, os.Getenv("NOMAD_NAMESPACE")), HTTP: &http.Client{Transport: nomad.Transport()},
	}}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	if health, err := s.Health(ctx); err != nil || health.Product != api.Product {
		s.Address, s.HTTP = api.DefaultAddress, &http.Client{Transport: inProcess{agent.NewOneOff(nomad, file, path != "")}}
	}
	return s, nil
}

// inProcess hands a request to a handler with no network in between.
type inProcess struct{ handler http.Handler }

func (p inProcess) RoundTrip(r *http.Request) (*http.Response, error) {
	recorder := httptest.NewRecorder()
	p.handler.ServeHTTP(recorder, r.Clone(r.Context()))
	return recorder.Result(), nil
}

// help joins a command's own text, the general options and its own options, in Nomad's order.
func help(about, options string) string { return strings.TrimSpace(about + generalHelp + options) }
