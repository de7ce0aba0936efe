package command

import (
	"cmp"
	"context"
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
	PlanOutOfService(ctx context.Context, node string) (*api.OutOfService, error)
	UndoOutOfService(ctx context.Context, node string) (*api.OutOfService, error)
	Pause(context.Context) (*api.Pause, error)
	Resume(context.Context) (*api.Pause, error)
	Findings(context.Context) (*api.Report, error)
	Protection(ctx context.Context, node string) (*api.Protection, error)
	History(context.Context, api.HistoryFilter) (*api.History, error)
	Notify(ctx context.Context, name string) ([]api.Delivery, error)
	Fix(context.Context) (*api.Report, error)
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

// connect speaks to the watcher at the address or, if that is Nomad itself, does the work in this process.
func (m *meta) connect(ctx context.Context) (*session, error) {
	if m.session != nil {
		return m.session, nil
	}
	file, err := config.Load(cmp.Or(m.configPath, os.Getenv(configSetting)))
	if err != nil {
		return nil, err
	}
	connection := m.connectionWith(file.Nomad)
	nomad, err := rpc.New(connection)
	if err != nil {
		return nil, err
	}
	namespace := cmp.Or(m.namespace, os.Getenv("NOMAD_NAMESPACE"))
	watcher := &api.Client{
		Address: nomad.URL().String(), Token: nomad.Token(), Region: connection.Region, Namespace: namespace, DryRun: m.dryRun,
		HTTP: &http.Client{Transport: nomad.Transport()},
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	if health, err := watcher.Health(ctx); err == nil && health.Product == api.Product {
		return &session{watcher, &watcher.Namespace, nomad}, nil
	}
	operator := agent.OneOff(nomad, file)
	operator.Namespace, operator.DryRun = namespace, m.dryRun
	return &session{operator, &operator.Namespace, nomad}, nil
}

// connectionWith fills in from the config file, but never so that one command reaches two clusters.
// The stock binary knows only the flags and the environment.
func (m *meta) connectionWith(file rpc.Config) rpc.Config {
	given := m.connection.Or(rpc.FromEnvironment())
	if m.runsStock {
		given.Address, file.Region = cmp.Or(given.Address, rpc.DefaultAddress), ""
	}
	if given.Address != "" && file.Address != "" && strings.TrimRight(given.Address, "/") != strings.TrimRight(file.Address, "/") {
		file.RPCAddress, file.RPCTLS, file.Region = "", nil, ""
	}
	return given.Or(file)
}
