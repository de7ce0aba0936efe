//go:build linux

package bed

import (
	_ "embed"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/sandbox"
)

//go:embed boot.sh
var bootScript string

// Machine is a Nomad server and client, with systemd and Docker.
type Machine struct {
	Name, Address string

	bed    *Bed
	number int

	mu      sync.Mutex
	boots   int
	process *cluster.Process
	// first is its systemd.
	first  int
	cutOff bool
}

// boot names the network, the link and the cgroups of its present time up.
func (m *Machine) boot() string { return fmt.Sprint(m.Name, "-", m.boots) }

func (m *Machine) mac() string { return fmt.Sprintf("02:00:00:00:00:%02x", m.number) }

// PowerOn returns once systemd answers.
func (m *Machine) PowerOn() {
	m.mu.Lock()
	m.boots++
	process, err := cluster.Spawn(m.Name, []string{
		"NAME=" + m.Name, "BOOT=" + m.boot(), "DISK=" + sandbox.Dir + "/" + m.Name, "ADDRESS=" + m.Address, "MAC=" + m.mac(),
	}, "sh", sandbox.Dir+"/boot.sh")
	m.process, m.cutOff = process, false
	m.mu.Unlock()
	require.NoError(m.bed.t, err)
	m.bed.Await(m.Name+" to boot", func() bool {
		require.True(m.bed.t, process.Running(), process.Log())
		for _, child := range cluster.Children(process.Pid()) {
			// Until then, its root may still be this machine's.
			if name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", child)); string(name) == "systemd\n" {
				m.mu.Lock()
				m.first = child
				m.mu.Unlock()
				return m.Try("systemctl show -p Version").Code == 0
			}
		}
		return false
	})
	m.bed.EndOutage(m.Name)
}

// PowerOff takes the link away first, so that no other machine hears of it.
func (m *Machine) PowerOff() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.process.Running() {
		return
	}
	m.bed.t.Logf("powering off %s", m.Name)
	m.bed.BeginOutage(m.Name)
	m.bed.ip("link", "set", m.boot(), "nomaster")
	require.NoError(m.bed.t, syscall.Kill(m.first, syscall.SIGKILL))
	m.bed.Await(m.Name+" to end", func() bool {
		sandbox.ThawKilled()
		return !m.process.Running()
	})
	require.NoError(m.bed.t, m.bed.Storage.DropMounts(cluster.Host(m.Name)))
}

// CutOff drops the machine's packets. It runs on, and keeps its storage.
func (m *Machine) CutOff() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.bed.t.Logf("cutting off %s", m.Name)
	m.bed.BeginOutage(m.Name)
	m.cutOff = true
	m.bed.ip("link", "set", m.boot(), "nomaster")
}

// Heal ends CutOff.
func (m *Machine) Heal() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.cutOff = false
	m.bed.ip("link", "set", m.boot(), "master", "lan")
}

// On reports whether it has power.
func (m *Machine) On() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.process.Running()
}

func (m *Machine) reachable() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.process.Running() && !m.cutOff
}

// Log is all that its services have written.
func (m *Machine) Log() string { return m.process.Log() }

func (m *Machine) pid() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.first
}

// Path is where one of the machine's files is seen from outside.
func (m *Machine) Path(path string) string { return fmt.Sprintf("/proc/%d/root%s", m.pid(), path) }

// Put writes one of its files.
func (m *Machine) Put(path string, mode os.FileMode, text string) {
	require.NoError(m.bed.t, os.MkdirAll(filepath.Dir(m.Path(path)), 0o755))
	require.NoError(m.bed.t, os.WriteFile(m.Path(path), []byte(text), mode))
}

const searchPath = "PATH=/opt/docker/usr/bin:/opt/docker/usr/sbin:/usr/sbin:/usr/bin:/sbin:/bin"

func (m *Machine) enter(line string, env []string) []string {
	enter := []string{"nsenter", "--target", fmt.Sprint(m.pid()), "--mount", "--uts", "--ipc", "--net", "--pid", "--cgroup", "env", "-i", searchPath}
	return slices.Concat(enter, env, []string{"sh", "-ec", line})
}

// Try runs a shell line on the machine as root, with no more environment than is given.
func (m *Machine) Try(line string, env ...string) cluster.Result {
	return cluster.Command{Argv: m.enter(line, env), Patience: 3 * cluster.Patience}.Run()
}

// Show is Try that passes the output on as it comes, and gives the exit code.
func (m *Machine) Show(to io.Writer, line string, env ...string) int {
	argv := m.enter(line, env)
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdout, cmd.Stderr = to, to
	_ = cmd.Run() // the code tells
	return cmd.ProcessState.ExitCode()
}

// Do is Try for a line that must succeed.
func (m *Machine) Do(line string, env ...string) string {
	m.bed.t.Helper()
	result := m.Try(line, env...)
	require.Zero(m.bed.t, result.Code, "%s# %s\n%s", m.Name, line, result.Output())
	return result.Stdout
}

// OperatorEnv is that of a person with the cli certificate and a token.
func OperatorEnv(token string) []string {
	return []string{
		"NOMAD_ADDR=https://127.0.0.1:4646", "NOMAD_TOKEN=" + token, "NOMAD_CACERT=/home/operator/nomad-agent-ca.pem",
		"NOMAD_CLIENT_CERT=/home/operator/global-cli-nomad.pem", "NOMAD_CLIENT_KEY=/home/operator/global-cli-nomad-key.pem",
	}
}

// Operate runs a command line as such a person, who is not root.
func (m *Machine) Operate(token, line string) cluster.Result {
	m.bed.t.Helper()
	result := m.Try("exec setpriv --reuid 65534 --regid 65534 --clear-groups "+line, OperatorEnv(token)...)
	m.bed.t.Logf("%s$ %s: exit %d\n%s", m.Name, line, result.Code, result.Output())
	return result
}

// Administer runs a command line as root, with a management token and no other setting of Nomad's.
func (m *Machine) Administer(line string) cluster.Result {
	m.bed.t.Helper()
	result := m.Try(line, "NOMAD_TOKEN="+m.bed.Manager)
	m.bed.t.Logf("%s# %s: exit %d\n%s", m.Name, line, result.Code, result.Output())
	return result
}

// Strays counts the packets that were for an address outside the bed, such as a cloud's metadata.
func (m *Machine) Strays() string {
	counters, err := os.ReadFile(fmt.Sprintf("/proc/%d/net/snmp", m.pid()))
	require.NoError(m.bed.t, err)
	lines := strings.Split(string(counters), "\n")
	return strings.Fields(lines[1])[slices.Index(strings.Fields(lines[0]), "OutNoRoutes")]
}
