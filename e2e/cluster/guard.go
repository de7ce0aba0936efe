package cluster

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/nomad-csi/nomad-csi/e2e/sandbox"
)

// markDir stands in for a worker's own /run/nomad-csi.
func markDir(name string) string { return sandbox.Dir + "/" + name + ".run" }

// MarkPath is where a worker's guard puts its mark.
func MarkPath(name string) string { return markDir(name) + "/guard.hcl" }

// GuardConfig writes a worker's guard config, and returns its path. A worker shares this machine's
// kernel, so its guard never has a watchdog.
func (c *Cluster) GuardConfig(name, settings string) string {
	return c.WriteFile(name+"-guard.hcl", fmt.Sprintf("guard {\n  watchdog = \"none\"\n  mark = %q\n  agent_config = [%q, %q]\n%s\n}\n",
		MarkPath(name), filepath.Join(sandbox.Dir, name+"-loopback.hcl"), filepath.Join(sandbox.Dir, name+".hcl"), settings))
}

// On is the command that runs a program on a worker.
func (c *Cluster) On(name string, argv ...string) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.workers[name].enter(argv...)
}

func (w *worker) enter(argv ...string) []string {
	return append([]string{"nsenter", "--target", strconv.Itoa(w.init()), "--mount", "--pid", "--net", "--cgroup"}, argv...)
}

// StartGuard starts a worker's guard with these settings, and waits until it guards.
func (c *Cluster) StartGuard(name, settings string) {
	c.t.Helper()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.startGuard(c.workers[name], settings)
}

func (c *Cluster) startGuard(w *worker, settings string) {
	c.t.Helper()
	const ready = "guarding this node"
	earlier := strings.Count(c.GuardLog(w.name), ready)
	var err error
	w.guard, err = Spawn(w.name+"-guard", nil, w.enter(Product, "csi", "guard", "-config", c.GuardConfig(w.name, settings))...)
	c.must(err)
	c.Await("the guard of "+w.name, func() bool { return strings.Count(c.GuardLog(w.name), ready) > earlier })
}

// GuardServer starts a guard beside a server that is also a client. The agent does not get its mark.
func (c *Cluster) GuardServer(i int) *Process {
	name := fmt.Sprintf("server-%d", i+1)
	guard, err := Spawn(name+"-guard", nil, Product, "csi", "guard", "-config", c.GuardConfig(name, ""))
	c.must(err)
	return guard
}

// GuardLog is all that a worker's guards have logged.
func (c *Cluster) GuardLog(name string) string {
	return (&Process{log: LogDir + "/" + name + "-guard.log"}).Log()
}

// AwaitGuardLog waits until a worker's guards have logged the text.
func (c *Cluster) AwaitGuardLog(name, text string) {
	c.t.Helper()
	c.AwaitLog(&Process{log: LogDir + "/" + name + "-guard.log"}, text)
}

// GuardPid is the process of the guard that was last started on a worker.
func (c *Cluster) GuardPid(name string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return Children(c.workers[name].guard.Pid())[0]
}

// EndGuard signals that guard, and returns its exit code.
func (c *Cluster) EndGuard(name string, signal syscall.Signal) int {
	c.t.Helper()
	c.t.Logf("the guard of %s is %s", name, signal)
	c.must(syscall.Kill(c.GuardPid(name), signal))
	c.mu.Lock()
	guard := c.workers[name].guard
	c.mu.Unlock()
	c.Await("the guard to end", func() bool { return !guard.Running() })
	return guard.Wait()
}

// Guards counts the guard processes on a worker, those in the background too.
func (c *Cluster) Guards(name string) (n int) {
	lines, _ := filepath.Glob("/proc/[0-9]*/cmdline") // the pattern is valid
	for _, path := range lines {
		if line, _ := os.ReadFile(path); strings.HasPrefix(string(line), Product+"\x00csi\x00guard") && strings.Contains(string(line), name) {
			n++
		}
	}
	return n
}
