package command

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/command/agent"
	"github.com/nomad-csi/nomad-csi/command/agent/config"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
)

// service is what a command can ask for, of a watcher or of its own process.
type service interface {
	FindClaims(ctx context.Context, prefix string) (*api.VolumeClaims, error)
	Blockers(context.Context) ([]api.Hold, error)
	Detach(ctx context.Context, id string, options api.DetachOptions) (*api.Release, error)
	Plugins(ctx context.Context, prefix string) ([]api.Plugin, error)
	DeregisterPlugin(ctx context.Context, id string) (*api.PluginRemoval, error)
	NodeUse(ctx context.Context, id string) (*api.NodeUse, error)
	MarkOutOfService(ctx context.Context, node string) (*api.OutOfService, error)
	ConfirmOutOfService(ctx context.Context, node string, consent []string) (*api.OutOfService, error)
	PlanOutOfService(ctx context.Context, node string) (*api.OutOfService, error)
	UndoOutOfService(ctx context.Context, node string) (*api.OutOfService, error)
	Pause(context.Context) (*api.Pause, error)
	Resume(context.Context) (*api.Pause, error)
	Status(context.Context, api.StatusOptions) (*api.JobsStatus, error)
	Overview(context.Context) (*api.Overview, error)
	Findings(context.Context) (*api.Report, error)
	Protection(ctx context.Context, node string) (*api.Protection, error)
	History(context.Context, api.HistoryFilter) (*api.History, error)
	Notify(ctx context.Context, name string) ([]api.Delivery, error)
	Fix(context.Context) (*api.Report, error)
	CheckDrill(ctx context.Context, node string, fault api.DrillFault) (*api.DrillTarget, error)
	RecordDrill(ctx context.Context, node string, result api.DrillResult) (*api.DrillResult, error)
}

// session is a command's way to a cluster.
type session struct {
	service
	// namespace is the service's own setting.
	namespace *string
	// nomad goes through the watcher for HTTP, if the address is a watcher's.
	nomad *rpc.Client
}

const probeTimeout = 5 * time.Second

// connect speaks to the watcher at the address or, if that is Nomad itself, does the work in this
// process. Where the RPC port would not let that in, it finds a watcher.
func (m *meta) connect(ctx context.Context) (*session, error) {
	if m.session != nil {
		return m.session, nil
	}
	file, err := m.loadConfig()
	if err != nil {
		return nil, err
	}
	connection := m.connectionWith(file.Nomad)
	if connection.Address == "" {
		connection = connection.Or(localAgent(file))
	}
	nomad, err := rpc.New(connection)
	if err != nil {
		return nil, err
	}
	namespace := cmp.Or(m.namespace, os.Getenv("NOMAD_NAMESPACE"))
	through := func(at rpc.Watcher) *session {
		watcher := &api.Client{
			Address: at.URL.String(), Token: nomad.Token(), Region: connection.Region, Namespace: namespace, DryRun: m.dryRun,
			HTTP: &http.Client{Transport: at.Transport},
		}
		ctx, cancel := context.WithTimeout(ctx, probeTimeout)
		defer cancel()
		if health, err := watcher.Health(ctx); err != nil || health.Product != api.Product {
			return nil
		}
		return &session{watcher, &watcher.Namespace, nomad}
	}
	if s := through(rpc.Watcher{URL: nomad.URL(), Transport: nomad.Transport()}); s != nil {
		return s, nil
	}
	if nomad.NeedsWatcher(ctx) {
		if found, ok := nomad.FindWatcher(ctx, file.API.Listen); ok {
			if s := through(found); s != nil {
				return s, nil
			}
		}
		nomad = cmp.Or(withAgentsCertificate(ctx, file, connection), nomad)
	}
	operator := agent.OneOff(nomad, file)
	operator.Namespace, operator.DryRun = namespace, m.dryRun
	return &session{operator, &operator.Namespace, nomad}, nil
}

// localAgent is the way to this machine's agent, for a user who may read its config and its certificate.
func localAgent(file *config.Config) rpc.Config {
	local, _ := file.LocalAgent() // what cannot be read is no agent
	own, err := local.Connection()
	if _, unusable := rpc.New(own); err != nil || unusable != nil || !local.IsServer() && !local.IsClient() {
		return rpc.Config{}
	}
	own.RPCAddress = "" // any server will do, and this one may be down
	return own
}

// withAgentsCertificate is nil unless this machine's agent has one that may be read, and that the cluster takes.
func withAgentsCertificate(ctx context.Context, file *config.Config, connection rpc.Config) *rpc.Client {
	local, _ := file.LocalAgent() // with no agent there is no certificate
	own, _ := local.Connection()
	connection.CertFile, connection.KeyFile = own.CertFile, own.KeyFile
	if nomad, err := rpc.New(connection); own.CertFile != "" && err == nil && nomad.HTTPAnswers(ctx) {
		return nomad
	}
	return nil
}

// loadConfig does without a config that nobody named and the user may not read, since the watcher has stored its rules.
func (m *meta) loadConfig() (*config.Config, error) {
	path, unnamed := config.Find(m.configPath)
	file, err := config.Load(path)
	switch {
	case !unnamed:
		return file, err
	case errors.Is(err, fs.ErrPermission):
		m.noteOnce("Going without %s, which this user may not read.", path)
		return config.Load("")
	case err != nil:
		return nil, err
	}
	m.noteOnce("Using the config %s.", path)
	// Its token and certificates are for this machine's cluster, and the operator may be at work on another.
	if address := m.connection.Or(rpc.FromEnvironment()).Address; !isLoopback(address) && !sameAddress(address, file.Nomad.Address) {
		file.Nomad = rpc.Config{}
	}
	return file, nil
}

func (m *meta) noteOnce(format, path string) {
	if !m.quiet {
		m.ui.note(format, path)
	}
	m.quiet = true
}

func isLoopback(address string) bool {
	parsed, err := rpc.ParseAddress(address)
	return err == nil && (parsed.Hostname() == "localhost" || net.ParseIP(parsed.Hostname()).IsLoopback())
}

func sameAddress(a, b string) bool { return strings.TrimRight(a, "/") == strings.TrimRight(b, "/") }

// connectionWith fills in from the config file, but never so that one command reaches two clusters.
// The stock binary knows only the flags and the environment.
func (m *meta) connectionWith(file rpc.Config) rpc.Config {
	given := m.connection.Or(rpc.FromEnvironment())
	if m.runsStock {
		given.Address, file.Region = cmp.Or(given.Address, rpc.DefaultAddress), ""
	}
	if given.Address != "" && file.Address != "" && !sameAddress(given.Address, file.Address) {
		file.RPCAddress, file.RPCTLS, file.Region = "", nil, ""
	}
	return given.Or(file)
}
