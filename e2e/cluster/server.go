package cluster

import (
	_ "embed"
	"fmt"
	"slices"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/nomad-csi/nomad-csi/e2e/sandbox"
)

// Loopback is the config that every agent starts with.
//
//go:embed loopback.hcl
var Loopback string

func httpPort(server int) int { return 4646 + 10*server }

// RPCAddress is the RPC address of a server, counted from 0.
func RPCAddress(server int) string { return fmt.Sprintf("127.0.0.1:%d", httpPort(server)+1) }

// Address is the HTTP address of a server, counted from 0.
func (c *Cluster) Address(server int) string {
	scheme := "http"
	if c.options.Secure {
		scheme = "https"
	}
	return fmt.Sprintf("%s://127.0.0.1:%d", scheme, httpPort(server))
}

func (c *Cluster) startServers() {
	if c.options.Secure {
		c.IssueCertificates()
	}
	if c.options.BeforeServers != nil {
		c.options.BeforeServers(c)
	}
	c.servers = make([]*Process, c.options.Servers)
	for i := range c.servers {
		c.StartServer(i)
	}
	c.Use(0)
	c.Leader()
	if c.options.ACLs {
		c.token = c.bootstrapACL()
		c.Use(0)
	}
}

// Use points API and Env at a server.
func (c *Cluster) Use(server int) {
	config := &nomad.Config{Address: c.Address(server), SecretID: c.token, TLSConfig: &nomad.TLSConfig{}}
	c.Env = []string{"NOMAD_ADDR=" + config.Address}
	if c.options.ACLs {
		c.Env = append(c.Env, "NOMAD_TOKEN="+c.token)
	}
	if c.options.Secure {
		config.TLSConfig = &nomad.TLSConfig{CACert: CAFile, ClientCert: CertFile("client"), ClientKey: KeyFile("client")}
		c.Env = append(c.Env, "NOMAD_CACERT="+CAFile,
			"NOMAD_CLIENT_CERT="+CertFile("client"), "NOMAD_CLIENT_KEY="+KeyFile("client"))
	}
	var err error
	c.API, err = nomad.NewClient(config)
	c.must(err)
}

// StartServer starts a server, with the data that it had.
func (c *Cluster) StartServer(i int) {
	name := fmt.Sprintf("server-%d", i+1)
	var peers []string
	for peer := range c.options.Servers {
		if peer != i {
			peers = append(peers, fmt.Sprintf(`"127.0.0.1:%d"`, httpPort(peer)+2))
		}
	}
	config := fmt.Sprintf(`
name     = %q
data_dir = %q
ports {
  http = %d
  rpc  = %d
  serf = %d
}
server {
  enabled           = true
  bootstrap_expect  = %d
  min_heartbeat_ttl = "%s"
  heartbeat_grace   = "%s"
  server_join {
    retry_join     = [%s]
    retry_interval = "1s"
  }
}
`, name, ServerDir(i), httpPort(i), httpPort(i)+1, httpPort(i)+2, c.options.Servers, c.options.Heartbeats[0], c.options.Heartbeats[1], strings.Join(peers, ", "))

	if c.options.ServerIsClient {
		config += c.clientBlock(name, ServerDir(i), nil)
	}

	argv := []string{Nomad, "agent"}
	if c.options.DropIn != "" {
		argv = []string{Product, "agent", "-csi-config", c.WriteFile(name+"-csi.hcl",
			fmt.Sprintf("api { listen = %q }\n%s", WatcherListen(i), c.options.DropIn))}
	}
	argv = slices.Concat(argv, c.configFlags(name, "server", config),
		[]string{"-config", c.WriteFile(name+"-extra.hcl", c.options.ServerConfig+"\n")})
	var err error
	c.servers[i], err = Spawn(name, nil, argv...)
	c.must(err)
}

// SetServerConfig replaces the option of that name, for the servers that start from now on.
func (c *Cluster) SetServerConfig(config string) { c.options.ServerConfig = config }

// ServerDir is the data directory of a server.
func ServerDir(i int) string { return fmt.Sprintf("%s/server-%d", sandbox.Dir, i+1) }

func (c *Cluster) configFlags(name, role, config string) []string {
	// Collecting figures each second is most of what an idle agent does.
	config += fmt.Sprintf("telemetry { collection_interval = \"30s\" }\nregion = %q\n%s\n", c.options.Region, c.options.ExtraConfig)
	if c.options.ACLs {
		config += "acl { enabled = true }\n"
	}
	if c.options.Secure {
		config += TLSConfig(role)
	}
	return []string{"-config", c.WriteFile(name+"-loopback.hcl", Loopback), "-config", c.WriteFile(name+".hcl", config)}
}

// Server is the process of a server.
func (c *Cluster) Server(i int) *Process { return c.servers[i] }

// Leader waits for a running server to lead, and returns its number.
func (c *Cluster) Leader() int {
	c.t.Helper()
	leader := -1
	c.Await("a leader", func() bool {
		address, _ := c.API.Status().Leader() // no answer names no server
		for i, server := range c.servers {
			if address == RPCAddress(i) && server.Running() {
				leader = i
			}
		}
		return leader >= 0
	})
	return leader
}

// KillServer kills a server, and points API and Env at the next one.
func (c *Cluster) KillServer(i int) {
	c.t.Logf("killing server-%d", i+1)
	c.servers[i].Kill()
	c.Use((i + 1) % len(c.servers))
}
