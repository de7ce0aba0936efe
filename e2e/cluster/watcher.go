package cluster

import (
	"fmt"
	"slices"
	"strings"
)

// WatcherListen is the API address of the watcher beside a server. The first is the default one.
func WatcherListen(server int) string { return fmt.Sprintf("127.0.0.1:%d", httpPort(server)+3) }

// Watch starts "nomad-csi csi watch" with a config, and waits until it has read the cluster.
func (c *Cluster) Watch(config string, flags ...string) *Process {
	c.t.Helper()
	const ready = "watching the region"
	earlier := strings.Count((&Process{log: LogDir + "/watcher.log"}).Log(), ready)
	watcher, err := Spawn("watcher", c.Env,
		slices.Concat([]string{Product, "csi", "watch", "-config", c.WriteFile("watcher.hcl", config)}, flags)...)
	c.must(err)
	c.Await("the watcher to start", func() bool { return strings.Count(watcher.Log(), ready) > earlier })
	return watcher
}

// AwaitLog waits until a process has logged the text.
func (c *Cluster) AwaitLog(p *Process, text string) {
	c.t.Helper()
	c.Await(fmt.Sprintf("%q in the log", text), func() bool { return strings.Contains(p.Log(), text) })
}
