package cluster

import (
	"fmt"
	"regexp"
	"strings"
	"syscall"

	"github.com/stretchr/testify/require"
)

// A machine that loses power closes no connection and refuses none, so others wait for their timeouts.

// Vanish is PowerOff with no word to the servers.
func (c *Cluster) Vanish(name string) {
	c.mu.Lock()
	c.workers[name].link.vanish()
	c.mu.Unlock()
	c.PowerOff(name)
}

// VanishServer is KillServer with all its packets dropped from then on. The server cannot be started again.
func (c *Cluster) VanishServer(i int) {
	c.t.Helper()
	c.servers[i].Signal(syscall.SIGSTOP)
	own := regexp.MustCompile(fmt.Sprintf(`(?m)127\.0\.0\.1:(\d+) .*pid=%d,`, c.servers[i].Pid()))
	var ports []string
	for _, match := range own.FindAllStringSubmatch(Command{Argv: []string{"ss", "-Htuanp"}}.Run().Stdout, -1) {
		ports = append(ports, match[1])
	}
	require.NotEmpty(c.t, ports, "ss shows no socket of the server: install iproute2")
	c.drop(nil, ports...)
	for name := range c.workers {
		if c.PoweredOn(name) {
			c.drop(c.On(name), fmt.Sprint(httpPort(i)+1))
		}
	}
	c.KillServer(i)
}

func (c *Cluster) drop(where []string, ports ...string) {
	c.t.Helper()
	const rules = "table inet vanished {\nchain in {\ntype filter hook input priority 0\nth sport { %[1]s } drop\nth dport { %[1]s } drop\n}\n}\n"
	result := Command{Argv: append(where, "nft", "-f", "-"), Stdin: fmt.Sprintf(rules, strings.Join(ports, ", "))}.Run()
	require.Zero(c.t, result.Code, "this needs nftables: %s", result.Output())
}
