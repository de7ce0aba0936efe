// Package cluster runs stock Nomad servers and clients inside a sandbox, with verbs to break them.
package cluster

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/hashicorp/go-version"
	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/e2e/checker"
	"github.com/nomad-csi/nomad-csi/e2e/sandbox"
	"github.com/nomad-csi/nomad-csi/e2e/storage"
)

// Paths inside the sandbox.
const (
	BinDir     = sandbox.Dir + "/bin"
	LogDir     = sandbox.Dir + "/logs"
	Nomad      = BinDir + "/nomad"
	Product    = BinDir + "/nomad-csi"
	JournalDir = sandbox.Dir + "/journal"
)

// Patience is how long Await waits. It is generous, since clusters share a few cores.
const Patience = 120 * time.Second

// T is the part of testing.T that a cluster needs.
type T interface {
	require.TestingT
	Helper()
	Logf(format string, args ...any)
}

// Options shape a cluster.
type Options struct {
	// Servers is 1 unless set.
	Servers int
	Workers int
	// ServerIsClient has an only server run tasks too, in the sandbox's own namespaces.
	ServerIsClient bool
	// Secure turns on ACLs and mutual TLS, and ACLs only the first.
	Secure, ACLs bool
	// DropIn starts the servers through "nomad-csi agent" with this config, if it is not empty.
	DropIn string
	// Region is "global" unless set.
	Region string
	// ServerConfig is added to each server's config, and ExtraConfig to every agent's.
	ServerConfig, ExtraConfig string
	// Heartbeats are the servers' min_heartbeat_ttl and heartbeat_grace: 2 s and 3 s unless set.
	Heartbeats [2]time.Duration
	// Guarded starts a guard on each worker before its agent, with any GuardSettings in its block.
	Guarded       bool
	GuardSettings string
	// Observed starts an observer on each worker. A guard brings its own.
	Observed bool
	// GuardWindow is what the guards assume: the servers' window unless set.
	GuardWindow time.Duration
	// Docker gives each worker an engine. GetDocker must have run.
	Docker bool
	// Images are the programs that each engine has an image of, beside the writer.
	Images []string
	// BeforeServers, if set, can put files in place once the certificates exist.
	BeforeServers func(*Cluster)
}

// Cluster is a running Nomad region.
type Cluster struct {
	// API reaches Nomad with every right.
	API     *nomad.Client
	Storage storage.Array
	Release *version.Version
	// Env is what a command needs to reach Nomad with every right.
	Env []string

	t       T
	options Options
	servers []*Process
	token   string
	ca      *x509.Certificate
	caKey   *ecdsa.PrivateKey

	mu      sync.Mutex
	workers map[string]*worker
	outages []checker.Outage
	shared  map[string]bool
	// agentKilled is when each worker's agent first was.
	agentKilled map[string]time.Time
}

// New furnishes this sandbox for a cluster, and starts no agent.
func New(t T, tools Tools, options Options) *Cluster {
	t.Helper()
	require.True(t, sandbox.Inside(), "Nomad agents run only inside a sandbox")
	options.Servers = max(options.Servers, 1)
	options.Heartbeats = cmp.Or(options.Heartbeats, [2]time.Duration{2 * time.Second, 3 * time.Second})
	options.ACLs = options.ACLs || options.Secure
	if options.Region == "" {
		options.Region = "global"
	}
	c := &Cluster{
		Storage: sandbox.Dir + "/array", Release: version.Must(version.NewVersion(tools.Release)),
		t: t, options: options, workers: map[string]*worker{}, shared: map[string]bool{}, agentKilled: map[string]time.Time{},
	}
	for _, dir := range []string{LogDir, string(c.Storage), JournalDir} {
		c.must(os.MkdirAll(dir, 0o755))
	}
	c.must(os.Chmod(JournalDir, 0o777))
	c.must(tools.Install())
	return c
}

// Start starts a cluster in this sandbox, and waits until all its nodes are ready.
func Start(t T, tools Tools, options Options) *Cluster {
	t.Helper()
	c := New(t, tools, options)
	c.startServers()
	c.servePowerSwitch()
	for i := range options.Workers {
		name := fmt.Sprintf("worker-%d", i+1)
		c.workers[name] = &worker{name: name}
		c.PowerOn(name)
	}
	for name := range c.workers {
		c.AwaitNode(name, nomad.NodeStatusReady)
	}
	return c
}

// Window is the least time from a node's heartbeat to its being marked down.
func (c *Cluster) Window() time.Duration { return c.options.Heartbeats[0] + c.options.Heartbeats[1] }

// AtLeast reports whether the cluster runs this release or a later one.
func (c *Cluster) AtLeast(release string) bool {
	return c.Release.GreaterThanOrEqual(version.Must(version.NewVersion(release)))
}

// Await polls until the condition holds.
func (c *Cluster) Await(what string, holds func() bool) {
	c.t.Helper()
	require.True(c.t, Within(Patience, holds), "gave up waiting: %s", what)
}

// Within reports whether the condition comes to hold in the given time.
func Within(limit time.Duration, holds func() bool) bool {
	for deadline := time.Now().Add(limit); !holds(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

// WriteFile saves a file in the sandbox and returns its path.
func (c *Cluster) WriteFile(name, text string) string {
	c.t.Helper()
	path := filepath.Join(sandbox.Dir, name)
	c.must(os.WriteFile(path, []byte(text), 0o700))
	return path
}

func (c *Cluster) must(err error) {
	c.t.Helper()
	require.NoError(c.t, err)
}
