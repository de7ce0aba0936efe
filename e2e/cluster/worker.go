package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/e2e/checker"
	"github.com/nomad-csi/nomad-csi/e2e/sandbox"
)

// worker is a machine that runs a Nomad client, in namespaces of its own.
type worker struct {
	name                   string
	installs, powerAsks    int
	process, guard, engine *Process
	link                   *Relay
}

// init is the machine's first process.
func (w *worker) init() int { return Children(w.process.Pid())[0] }

// agentHold is a file that keeps the agent from starting.
func (w *worker) agentHold() string { return sandbox.Dir + "/" + w.name + ".hold" }

func (w *worker) dataDir() string { return fmt.Sprintf("%s/%s.%d", sandbox.Dir, w.name, w.installs) }

// Host is the storage-side ID of a worker.
func Host(name string) string { return "host-" + name }

// keepRunning is a worker's first process. It shares the mounts, as systemd does. It starts the agent again when that is killed, and the tasks run on.
const keepRunning = `mount --make-rshared /; while :; do [ -e "$0" ] || "$@"; sleep 0.2; done`

// PowerOn starts a worker that is off.
func (c *Cluster) PowerOn(name string) {
	c.t.Helper()
	c.mu.Lock()
	defer c.mu.Unlock()
	w := c.workers[name]
	if w.process != nil && w.process.Running() {
		return
	}
	var servers []string
	routes := map[string]string{}
	for i := range c.servers {
		servers = append(servers, strconv.Quote(RPCAddress(i)))
		routes[RPCAddress(i)] = RPCAddress(i)
	}
	flags := c.configFlags(name, "client", fmt.Sprintf("name = %q\ndata_dir = %q\nports { http = 4600 }\n", name, w.dataDir())+c.clientBlock(name, w.dataDir(), servers))
	flags = append(flags, "-config", markDir(name))
	if c.options.Docker {
		flags = append(flags, "-config", c.WriteFile(name+"-docker.hcl", w.dockerConfig()))
	}
	c.must(errors.Join(os.RemoveAll(markDir(name)), os.Mkdir(markDir(name), 0o755), os.WriteFile(w.agentHold(), nil, 0o644)))

	c.must(sandbox.InNewNetwork(func() (err error) {
		if w.link, err = NewRelay(routes); err != nil {
			return err
		}
		w.process, err = Spawn(name, nil, append(sandbox.Machine("sh", "-c", keepRunning, w.agentHold(), Nomad, "agent"), flags...)...)
		return err
	}))
	c.Await(name+" to boot", func() bool {
		first := Children(w.process.Pid())
		return len(first) > 0 && len(Children(first[0])) > 0
	})
	if c.options.Docker {
		c.startDocker(w)
	}
	if c.options.Guarded {
		c.startGuard(w, fmt.Sprintf("window = %q\n%s", cmp.Or(c.options.GuardWindow, c.Window()).String(), c.options.GuardSettings))
	}
	if c.options.Observed {
		_, err := Spawn(name+"-observer", nil, w.enter(Product, "csi", "observe", "-config", c.GuardConfig(name, ""))...)
		c.must(err)
	}
	c.must(os.Remove(w.agentHold()))
	c.closeOutage(name)
}

func (c *Cluster) clientBlock(name, dataDir string, servers []string) string {
	writer, err := filepath.EvalSymlinks(BinDir + "/writer")
	c.must(err)
	return fmt.Sprintf(`
client {
  enabled                 = true
  servers                 = [%[3]s]
  cpu_total_compute       = 100000
  memory_total_mb         = 200000
  gc_disk_usage_threshold = 100
  cgroup_parent           = "nomad-csi-%[1]s.slice"
  chroot_env {
    %[4]q         = "/writer"
    "/etc/passwd" = "/etc/passwd"
  }
  host_volume "journal" { path = %[5]q }
  meta {
    storage_id = %[6]q
    data_dir   = %[2]q
  }
}
`, name, dataDir, strings.Join(servers, ", "), writer, JournalDir, Host(name))
}

// Reconfigure changes a text in a worker's config, for its agent's next start.
func (c *Cluster) Reconfigure(name, old, replacement string) {
	config, err := os.ReadFile(filepath.Join(sandbox.Dir, name+".hcl"))
	c.must(err)
	require.Contains(c.t, string(config), old)
	c.WriteFile(name+".hcl", strings.Replace(string(config), old, replacement, 1))
}

// WorkerLog is all that a worker's agents have logged.
func (c *Cluster) WorkerLog(name string) string {
	return (&Process{log: LogDir + "/" + name + ".log"}).Log()
}

// PowerOff kills a worker with all its tasks, and returns when they are gone.
func (c *Cluster) PowerOff(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	w := c.workers[name]
	if !w.process.Running() {
		return
	}
	c.t.Logf("powering off %s", name)
	c.outages = append(c.outages, checker.Outage{Node: name, Start: time.Now()})
	w.link.close()
	// The kernel kills a pid namespace with its first process, and unshare ends once all are gone.
	Within(Patience, func() bool {
		for _, first := range Children(w.process.Pid()) {
			_ = syscall.Kill(first, syscall.SIGKILL) // it may be dying already
		}
		sandbox.ThawKilled()
		return !w.process.Running()
	})
	c.must(c.Storage.DropMounts(Host(name)))
}

// RestartAgent kills a worker's Nomad agent and leaves its tasks.
func (c *Cluster) RestartAgent(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.t.Logf("restarting the agent of %s", name)
	c.agentKilled[name] = cmp.Or(c.agentKilled[name], time.Now())
	for _, pid := range Children(c.workers[name].init()) {
		if line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)); strings.HasPrefix(string(line), Nomad+"\x00agent") {
			c.must(syscall.Kill(pid, syscall.SIGKILL))
		}
	}
}

// StopAgent kills it until the returned function is called.
func (c *Cluster) StopAgent(name string) (start func()) {
	c.mu.Lock()
	hold := c.workers[name].agentHold()
	c.mu.Unlock()
	c.must(os.WriteFile(hold, nil, 0o644))
	c.RestartAgent(name)
	return func() { c.must(os.Remove(hold)) }
}

// Children lists the processes that a process started.
func Children(parent int) []int {
	var children []int
	stats, _ := filepath.Glob("/proc/[0-9]*/stat") // the pattern is valid
	for _, path := range stats {
		stat, err := os.ReadFile(path)
		if err != nil {
			continue
		}
		fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
		if pid, err := strconv.Atoi(filepath.Base(filepath.Dir(path))); err == nil && fields[0] != "Z" && fields[1] == strconv.Itoa(parent) {
			children = append(children, pid)
		}
	}
	return children
}

// PoweredOn reports whether a worker runs.
func (c *Cluster) PoweredOn(name string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.workers[name].process.Running()
}

// Partition cuts a worker off from the servers. Its tasks go on writing.
func (c *Cluster) Partition(name string) { c.Cut(name, Refusing) }

// Cut is a partition of the given kind.
func (c *Cluster) Cut(name string, link Link) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.t.Logf("cutting off %s: %s", name, link)
	c.outages = append(c.outages, checker.Outage{Node: name, Start: time.Now()})
	c.workers[name].link.Set(link)
}

// Heal ends a partition.
func (c *Cluster) Heal(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.t.Logf("healing %s", name)
	c.workers[name].link.Set(Up)
	c.closeOutage(name)
}

func (c *Cluster) closeOutage(name string) {
	for i, outage := range c.outages {
		if outage.Node == name && outage.End.IsZero() {
			c.outages[i].End = time.Now()
		}
	}
}

// Reinstall wipes a worker and starts it again: same name and storage ID, new Nomad ID.
func (c *Cluster) Reinstall(name string) {
	c.t.Helper()
	c.PowerOff(name)
	c.mu.Lock()
	c.workers[name].installs++
	c.mu.Unlock()
	c.PowerOn(name)
	c.AwaitNode(name, nomad.NodeStatusReady)
}

// NodeID is the Nomad ID of a worker's present installation, or empty while it starts.
func (c *Cluster) NodeID(name string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	id, _ := os.ReadFile(filepath.Join(c.workers[name].dataDir(), "client", "client-id"))
	return string(id)
}

// AwaitNode waits for a worker to have a status.
func (c *Cluster) AwaitNode(name, status string) {
	c.t.Helper()
	c.Await(name+" to be "+status, func() bool {
		node, _, err := c.API.Nodes().Info(c.NodeID(name), nil)
		return err == nil && node.Status == status
	})
}

// AwaitSilent returns the moment at which Nomad stops counting a node as ready.
func (c *Cluster) AwaitSilent(nodeID string) time.Time {
	c.t.Helper()
	// A new leader gives each node five minutes.
	for query, start := (&nomad.QueryOptions{WaitTime: time.Second}), time.Now(); time.Since(start) < 5*time.Minute+Patience; {
		node, meta, err := c.API.Nodes().Info(nodeID, query)
		c.must(err)
		if node.Status != nomad.NodeStatusReady {
			break
		}
		query.WaitIndex = meta.LastIndex
	}
	return time.Now()
}

// Purge makes Nomad forget a worker, as its node GC would.
func (c *Cluster) Purge(name string) {
	c.t.Helper()
	c.t.Logf("purging %s", name)
	_, _, err := c.API.Nodes().Purge(c.NodeID(name), nil)
	c.must(err)
}
