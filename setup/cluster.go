//go:build linux

package setup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/go-version"
	nomad "github.com/hashicorp/nomad/api"

	"github.com/nomad-csi/nomad-csi/helper/backoff"
	"github.com/nomad-csi/nomad-csi/nomad/mirror"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/varstore"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

func atLeast(release *version.Version, least string) bool {
	return release.GreaterThanOrEqual(version.Must(version.NewVersion(least)))
}

// cluster is what the servers say.
type cluster struct {
	rpc   *rpc.Client
	api   *nomad.Client
	store varstore.Store

	acls, manages bool
	// tokenFault says why the watcher's stored token does not serve. It is nil without ACLs.
	tokenFault error
	oldest     *version.Version
	view       *state.View
	// quorum is known only on a server, and node only on a client.
	quorum structs.Quorum
	node   *structs.Node
	// tasks counts the node's allocations that run.
	tasks    int
	policies []policy
	// stage is this server's as stored, and ownsToken means that Nomad has a token that setup has made for it.
	stage     structs.SetupStage
	ownsToken bool
}

var errNoToken = errors.New(`this cluster has ACLs, and setup needs a management token: put it in NOMAD_TOKEN, and run "sudo --preserve-env=NOMAD_TOKEN nomad-csi csi setup"`)

// electionPatience covers another machine's turn to restart.
const electionPatience = time.Minute

// patiently waits out an election, and no other fault.
func patiently(ctx context.Context, try func() error) (err error) {
	began := time.Now()
	_ = backoff.Until(ctx, electionPatience, time.Second, func() error {
		err = try()
		if errors.Is(err, rpc.ErrNoLeader) || errors.Is(err, rpc.ErrUnreachable) || errors.As(err, new(nomad.UnexpectedResponseError)) && !rpc.IsDeniedFor(err, time.Since(began)) {
			return err
		}
		return nil
	})
	return err
}

// connect goes to this very agent, with its own certificate, whatever NOMAD_ADDR says.
func connect(ctx context.Context, m *machine, token func() string) (*cluster, error) {
	connection, err := m.agent.Connection()
	if err != nil {
		return nil, err
	}
	if !m.agent.IsServer() {
		connection.RPCAddress = m.config.Nomad.RPCAddress
	}
	c := &cluster{}
	if c.rpc, err = rpc.New(connection); err != nil {
		return nil, err
	}
	if err := patiently(ctx, func() (err error) { c.acls, err = c.rpc.HasACLs(ctx); return err }); err != nil {
		return nil, err
	}
	if c.manages = !c.acls; c.acls {
		if err := patiently(ctx, func() error { return c.chooseToken(ctx, m, connection, token) }); err != nil {
			return nil, err
		}
	}
	c.api, err = c.rpc.API()
	c.store = varstore.Store{API: c.api}
	return c, err
}

// chooseToken takes the operator's, or else the watcher's.
func (c *cluster) chooseToken(ctx context.Context, m *machine, connection rpc.Config, token func() string) error {
	connection.TokenFile, connection.Token, connection.Watcher = m.config.Nomad.TokenFile, m.envToken, true
	watcher, err := rpc.New(connection)
	if err == nil && watcher.Token() == "" {
		err = rpc.ErrNoToken
	} else if err == nil {
		if err = watcher.CheckToken(ctx); err != nil && !errors.As(err, new(*rpc.TokenError)) {
			return err
		}
	}
	c.tokenFault = err
	given := token()
	switch {
	case given != "":
		c.rpc = c.rpc.As(given)
	case c.tokenFault == nil:
		c.rpc = watcher
	default:
		return errNoToken
	}
	err = c.rpc.MayManage(ctx)
	if c.manages = err == nil; errors.Is(err, rpc.ErrDenied) {
		return nil
	}
	return err
}

func (c *cluster) survey(ctx context.Context, m *machine) (err error) {
	if c.oldest, err = c.rpc.OldestServer(ctx); err != nil {
		return err
	}
	if c.view, err = mirror.New(c.rpc).Read(ctx, mirror.Region|mirror.Records|mirror.Nodes|mirror.Plugins|mirror.Volumes); err != nil {
		return err
	}
	if m.agent.IsServer() {
		if c.quorum, err = c.rpc.Quorum(ctx); err != nil {
			return err
		}
	}
	if c.acls && c.manages && m.agent.IsServer() {
		if c.policies, err = c.readPolicies(ctx); err != nil {
			return err
		}
		own, err := c.ownToken(ctx)
		if c.ownsToken = own != nil; err != nil {
			return err
		}
	}
	if m.agent.IsServer() && c.hasVariables() {
		record, _, _ := varstore.Read[structs.SetupRecord](ctx, c.store, structs.SetupRecord{Server: c.server()}.Path()) // it is then written anew
		c.stage = record.Stage
	}
	if !m.agent.IsClient() {
		return nil
	}
	stateDir, _ := m.agent.ClientDirs("")
	credential, err := rpc.CredentialIn(stateDir)
	if c.node = c.view.Nodes[credential.ID]; err != nil || c.node == nil || c.node.Status != structs.NodeReady {
		return cmp.Or(err, errors.New(`the servers do not have this client as ready: see "nomad node status -self", and run this again once they do`))
	}
	allocs, err := c.rpc.NodeAllocs(ctx, c.node.ID)
	c.tasks = len(slices.DeleteFunc(allocs, func(a *structs.Alloc) bool { return !a.Status.Active() }))
	return err
}

func (c *cluster) hasVariables() bool { return atLeast(c.oldest, "1.4.0") }

// server is this machine's name among the servers, or empty.
func (c *cluster) server() string {
	for _, voter := range c.quorum {
		if voter.Asked {
			return voter.Name
		}
	}
	return ""
}

func (c *cluster) holdsVolume() bool {
	return slices.ContainsFunc(c.view.Volumes, func(v *structs.Volume) bool {
		return slices.ContainsFunc(v.Claims, func(claim structs.Claim) bool { return claim.NodeID == c.node.ID })
	})
}

// plugins lists those that run somewhere and whose storage is so.
func (c *cluster) plugins(rules decide.Config, is func(*structs.Plugin, decide.Storage) bool) (ids []string) {
	for _, plugin := range c.view.SortedPlugins() {
		if len(plugin.Nodes) > 0 && is(plugin, decide.StorageOf(c.view, rules, plugin.ID)) {
			ids = append(ids, plugin.ID)
		}
	}
	return ids
}

// unguarded names the other clients that have no guard.
func (c *cluster) unguarded() (names []string) {
	for _, node := range c.view.SortedNodes() {
		if node != c.node && !node.Silent() && node.Guard.Mode == "" {
			names = append(names, node.Label())
		}
	}
	return names
}

// setStage tells the other machines how far this server is.
func (c *cluster) setStage(ctx context.Context, stage structs.SetupStage) error {
	record := structs.SetupRecord{Server: c.server(), Stage: stage}
	if record.Server == "" || !c.hasVariables() || c.stage == stage {
		return nil
	}
	if err := patiently(ctx, func() error { return cmp.Or(c.store.Prepare(ctx), c.store.Write(ctx, record)) }); err != nil {
		return fmt.Errorf("noting this server's setup in Variables: %w", err)
	}
	return nil
}

// serversAt names those whose setup is at a stage.
func (c *cluster) serversAt(ctx context.Context, stage structs.SetupStage) (names []string, err error) {
	if !c.hasVariables() {
		return nil, nil
	}
	all, err := varstore.List[structs.SetupRecord](ctx, c.store, structs.SetupPrefix)
	for _, record := range all {
		if record.Stage == stage {
			names = append(names, record.Server)
		}
	}
	return names, err
}
