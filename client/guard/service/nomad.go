//go:build linux

package service

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"

	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// connection is the local agent, and the servers with the node's own credential.
type connection struct {
	*rpc.Self
	client   *rpc.Client
	settings Settings
}

func newConnection(settings Settings) (*connection, error) {
	client, err := rpc.New(settings.Connection)
	if err != nil {
		return nil, err
	}
	return &connection{client.AsNode(settings.StateDir), client, settings}, nil
}

// nomad follows the agent through changes of its config.
type nomad struct {
	current atomic.Pointer[connection]
	away    atomic.Bool
	log     hclog.Logger
	// moved is told of each.
	moved func(Settings)
}

const startTimeout = 3 * time.Second

func connect(settings Settings, log hclog.Logger) (*nomad, error) {
	c, err := newConnection(settings)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	// A node has no credential before its agent's first start.
	if _, err := rpc.CredentialIn(settings.StateDir); err != nil && c.client.AgentAnswers(ctx) == nil {
		return nil, fmt.Errorf("the agent runs, but %s has no client-id and secret-id that can be read: set data_dir in the guard block to the agent's", settings.StateDir)
	}
	n := &nomad{log: log, moved: func(Settings) {}}
	n.current.Store(c)
	return n, nil
}

func (n *nomad) stateDir() string { return n.current.Load().settings.StateDir }

// windows is empty where the servers cannot be reached, as at a boot, or the token may not read their settings.
func (n *nomad) windows() structs.Windows {
	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	windows, _ := n.current.Load().client.Windows(ctx)
	return windows
}

// AgentAnswers reads the agent's config again whenever the agent is away, since that is when a change takes effect.
// The new one is kept only once the agent answers by it.
func (n *nomad) AgentAnswers(ctx context.Context) (isServer bool, err error) {
	old := n.current.Load()
	err = old.client.AgentAnswers(ctx)
	if wasAway := n.away.Swap(err != nil); err == nil && !wasAway {
		return old.settings.AgentIsServer, nil
	}
	settings, readErr := old.settings.Reread(agentArgs(old.settings.StateDir))
	if readErr != nil || reachesAlike(settings, old.settings) {
		return old.settings.AgentIsServer, err
	}
	next, readErr := newConnection(settings)
	if readErr != nil || next.client.AgentAnswers(ctx) != nil {
		return old.settings.AgentIsServer, err
	}
	n.current.Store(next)
	n.log.Info("following the agent's new config", "address", next.client.URL().Redacted())
	n.moved(settings)
	return settings.AgentIsServer, nil
}

// agentArgs is the command line of the agent that has the client's database locked, or nil. Its flags may say more than its files.
func agentArgs(stateDir string) []string {
	var database unix.Stat_t
	locks, err := os.ReadFile("/proc/locks")
	if err != nil || unix.Stat(filepath.Join(stateDir, "state.db"), &database) != nil {
		return nil
	}
	for line := range strings.Lines(string(locks)) {
		// The fields are a number, the kind, two modes, the process, and the file's device and inode.
		if fields := strings.Fields(line); len(fields) > 5 && strings.HasSuffix(fields[5], fmt.Sprint(":", database.Ino)) {
			command, _ := os.ReadFile("/proc/" + fields[4] + "/cmdline") // one that has ended has none
			if args := strings.Split(string(command), "\x00"); len(args) > 2 && args[1] == "agent" {
				return args[2:]
			}
		}
	}
	return nil
}

func reachesAlike(a, b Settings) bool {
	return reflect.DeepEqual(a.Connection, b.Connection) && a.StateDir == b.StateDir && a.AllocDir == b.AllocDir && a.AgentIsServer == b.AgentIsServer
}

func (n *nomad) AgentReaches(ctx context.Context) error {
	_, err := n.current.Load().client.Peers(ctx)
	return err
}

func (n *nomad) FindServers(ctx context.Context) ([]string, error) {
	return n.current.Load().FindServers(ctx)
}

func (n *nomad) Heartbeat(ctx context.Context, server string) (rpc.Beat, error) {
	return n.current.Load().Heartbeat(ctx, server)
}

func (n *nomad) Poll(ctx context.Context, server string) (rpc.Ballot, error) {
	return n.current.Load().Poll(ctx, server)
}

func (n *nomad) Node(ctx context.Context, server string, after uint64, wait time.Duration) (*structs.Node, error) {
	return n.current.Load().Node(ctx, server, after, wait)
}

func (n *nomad) Standing(ctx context.Context, server, allocID, volumeID string) (rpc.Standing, error) {
	return n.current.Load().Standing(ctx, server, allocID, volumeID)
}

func (n *nomad) Allocs(ctx context.Context, server string, after uint64, wait time.Duration) ([]string, uint64, error) {
	return n.current.Load().Allocs(ctx, server, after, wait)
}

func (n *nomad) ReadAllocs(ctx context.Context, server string, ids []string, after uint64, wait time.Duration) ([]*structs.Alloc, uint64, error) {
	return n.current.Load().ReadAllocs(ctx, server, ids, after, wait)
}

func (n *nomad) Announce(ctx context.Context, server string, at time.Time, message string, duty structs.Duty) error {
	return n.current.Load().Announce(ctx, server, at, message, duty)
}
