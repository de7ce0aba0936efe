//go:build linux

// Package bed is the cluster that people run: three machines that are each server and client, with
// systemd, Docker, ACLs and mutual TLS, and nomad-csi from its package with the shipped policies.
package bed

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/debian"
	"github.com/nomad-csi/nomad-csi/e2e/sandbox"
)

const (
	// hub is the sandbox's own address, where the power switch and the cloud are. No route leads further.
	hub         = "10.77.0.1"
	powerSwitch = hub + ":4690"
	tlsDir      = sandbox.Dir + "/tls"
)

// Options shape a bed.
type Options struct {
	// Stock leaves nomad-csi and its settings for Nomad out.
	Stock bool
	// Plain installs the package, and sets nothing up.
	Plain bool
	// Package is the name of a .deb among the tools, if that is not to be today's.
	Package string
	// Fenced gives the watchers a fence, and Guarded each machine a guard with the settings for that.
	Fenced, Guarded bool
	// Config is added to nomad-csi's, and AgentConfig to Nomad's.
	Config, AgentConfig string
}

// Bed is running. Its API has a management token, which only the test itself uses.
type Bed struct {
	*cluster.Cluster
	Machines []*Machine
	// Looker and Operator are people's tokens, with the shipped policies. Manager is a management token.
	Looker, Operator, Manager string

	t       cluster.T
	options Options
}

// Start starts a bed in this sandbox. GetPackage must have run.
func Start(t cluster.T, tools cluster.Tools, options Options) *Bed {
	t.Helper()
	b := &Bed{Cluster: cluster.New(t, tools, cluster.Options{}), t: t, options: options}
	b.ip("link", "add", "lan", "address", "02:00:00:00:01:01", "up", "type", "bridge")
	b.ip("address", "add", hub+"/24", "dev", "lan")
	b.WriteFile("boot.sh", bootScript)
	require.NoError(t, os.Mkdir(sandbox.Dir+"/opt", 0o755))
	for name, dir := range map[string]string{"stock": filepath.Dir(filepath.Dir(tools.Nomad)), "docker": debian.Dir("docker"), "tools": tools.Dir} {
		require.NoError(t, os.Symlink(dir, sandbox.Dir+"/opt/"+name))
	}
	b.shell("mkdir " + tlsDir + " && cd " + tlsDir + " && nomad tls ca create && nomad tls cert create -server && nomad tls cert create -cli")
	for i := 1; i <= 3; i++ {
		b.Machines = append(b.Machines, &Machine{Name: fmt.Sprint("m", i), Address: fmt.Sprint("10.77.0.1", i), bed: b, number: i})
	}
	b.servePowerSwitch()
	for _, m := range b.Machines {
		m.PowerOn()
		m.install()
	}
	b.secure()
	for _, m := range b.Machines {
		m.loadImages()
	}
	b.AwaitWell()
	return b
}

func (b *Bed) shell(line string) {
	b.t.Helper()
	result := cluster.Command{Argv: []string{"sh", "-ec", line}}.Run()
	require.Zero(b.t, result.Code, "%s\n%s", line, result.Output())
}

func (b *Bed) ip(args ...string) { b.shell("ip " + strings.Join(args, " ")) }

// use points API and Env at a machine.
func (b *Bed) use(m *Machine) {
	tls := &nomad.TLSConfig{
		CACert: tlsDir + "/nomad-agent-ca.pem", ClientCert: tlsDir + "/global-cli-nomad.pem", ClientKey: tlsDir + "/global-cli-nomad-key.pem", TLSServerName: "server.global.nomad",
	}
	config := &nomad.Config{Address: "https://" + m.Address + ":4646", SecretID: b.Manager, TLSConfig: tls}
	b.Env = []string{"NOMAD_ADDR=" + config.Address, "NOMAD_TOKEN=" + b.Manager, "NOMAD_CACERT=" + tls.CACert, "NOMAD_CLIENT_CERT=" + tls.ClientCert,
		"NOMAD_CLIENT_KEY=" + tls.ClientKey, "NOMAD_TLS_SERVER_NAME=" + tls.TLSServerName}
	var err error
	b.API, err = nomad.NewClient(config)
	require.NoError(b.t, err)
}

// Leader waits for a machine that can be reached to lead.
func (b *Bed) Leader() (leader *Machine) {
	b.t.Helper()
	b.use(b.Machines[slices.IndexFunc(b.Machines, (*Machine).reachable)])
	b.Await("a leader", func() bool {
		var address string
		_, _ = b.API.Raw().Query("/v1/status/leader", &address, &nomad.QueryOptions{AllowStale: true}) // no answer names no machine
		for _, m := range b.Machines {
			if address == m.Address+":4647" && m.reachable() {
				leader = m
			}
		}
		return leader != nil
	})
	b.use(leader)
	return leader
}

// Named is the machine with that name.
func (b *Bed) Named(name string) *Machine {
	return b.Machines[slices.IndexFunc(b.Machines, func(m *Machine) bool { return m.Name == name })]
}

// Others are the machines beside this one.
func (b *Bed) Others(m *Machine) []*Machine {
	return slices.DeleteFunc(slices.Clone(b.Machines), func(other *Machine) bool { return other == m })
}

// Node is nil while Nomad has none for the machine.
func (b *Bed) Node(m *Machine) *nomad.NodeListStub {
	nodes, _, _ := b.API.Nodes().List(nil) // in an election there is no answer
	if i := slices.IndexFunc(nodes, func(n *nomad.NodeListStub) bool { return n.Name == m.Name }); i >= 0 {
		return nodes[i]
	}
	return nil
}

// AwaitWell waits until each machine votes and can run a Docker task, so that any one can be spared.
func (b *Bed) AwaitWell() {
	b.t.Helper()
	b.Leader()
	b.Await("three voters and ready nodes", func() bool {
		raft, err := b.API.Operator().RaftGetConfiguration(nil)
		if err != nil || len(raft.Servers) < len(b.Machines) || slices.ContainsFunc(raft.Servers, func(s *nomad.RaftServer) bool { return !s.Voter }) {
			return false
		}
		return !slices.ContainsFunc(b.Machines, func(m *Machine) bool {
			node := b.Node(m)
			return node == nil || node.Status != nomad.NodeStatusReady || node.Drivers["docker"] == nil || !node.Drivers["docker"].Healthy
		})
	})
}

func (b *Bed) serve(address string, handler http.Handler) {
	listener, err := net.Listen("tcp", address)
	require.NoError(b.t, err)
	go func() { _ = http.Serve(listener, handler) }() // it ends with the sandbox
}

// name has the machines know the sandbox by a host name.
func (b *Bed) name(host string) {
	for _, m := range b.Machines {
		m.Do("echo " + hub + " " + host + " >>/etc/hosts")
	}
}

// ServeAs answers the machines' plain HTTP to a host name.
func (b *Bed) ServeAs(host string, handler http.Handler) {
	b.name(host)
	b.serve(hub+":80", handler)
}

// servePowerSwitch answers fence_dev.
func (b *Bed) servePowerSwitch() {
	mux := http.NewServeMux()
	for _, m := range b.Machines {
		mux.HandleFunc("POST /"+m.Name+"/{action}", func(w http.ResponseWriter, r *http.Request) {
			if r.PathValue("action") == "off" {
				m.PowerOff()
			} else if r.PathValue("action") == "on" && !m.On() {
				m.PowerOn()
			}
			fmt.Fprint(w, map[bool]string{true: "ON", false: "OFF"}[m.On()])
		})
	}
	b.serve(powerSwitch, mux)
}
