// Package guest runs a Nomad client under qemu, with a kernel, a systemd and a watchdog of its own.
// It is the only machine that a test may have reset.
package guest

import (
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/debian"
	"github.com/nomad-csi/nomad-csi/e2e/sandbox"
	"github.com/nomad-csi/nomad-csi/e2e/storage"
)

var (
	//go:embed image.sh
	imageScript string
	//go:embed init.sh
	initScript string
)

// Name is the guest's as a node.
const Name = "guest"

const (
	shell = "127.0.0.1:2222"
	// seed is what the guest's own disk starts with.
	seed = sandbox.Dir + "/guest-disk"
	qmp  = sandbox.Dir + "/qmp"
)

// Build puts the guest's image beside the tools. It runs outside the sandbox.
func Build(tools cluster.Tools, deployDir string) error {
	// The cloud kernel has no watchdog driver.
	depends, err := exec.Command("apt-cache", "depends", "linux-image-amd64").Output()
	if err == nil {
		err = debian.Unpack("guest", "busybox-static", regexp.MustCompile(`linux-image-\d\S+`).FindString(string(depends)))
	}
	if err != nil {
		return err
	}
	if out, err := exec.Command("bash", "-c", imageScript, "image", tools.Dir, debian.Dir("guest"), tools.Dir, tools.Nomad, deployDir, initScript, debian.Dir("docker")).CombinedOutput(); err != nil {
		return fmt.Errorf("building the guest's image: %w\n%s", err, out)
	}
	return nil
}

// Options shape a guest.
type Options struct {
	// NoDevice leaves out the hardware watchdog.
	NoDevice bool
	// Q35 has Intel's watchdog in its place, which never fires, as in a Proxmox guest.
	Q35 bool
	// Docker starts an engine. Servers is how many the cluster has: one unless set.
	Docker  bool
	Servers int
	Disks   map[string]storage.Remote
}

// Guest is a running machine.
type Guest struct {
	// Link is its way to the server. Its way to the storage is another.
	Link *cluster.Relay
	// Console has all that its kernel and services say.
	Console *cluster.Process

	t     cluster.T
	mu    sync.Mutex
	fired []time.Time
	// off counts the times that it has switched itself off.
	off     int
	monitor net.Conn
	replies chan json.RawMessage
}

const agentConfig = `
name     = "` + Name + `"
data_dir = "/data/nomad"
log_level = "error"
# An emulated processor has little to spare for figures that nobody reads.
telemetry { collection_interval = "20s" }
client {
  enabled                 = true
  servers                 = ["127.0.0.1:4647"]
  cpu_total_compute       = 100000
  memory_total_mb         = 200000
  gc_disk_usage_threshold = 100
  chroot_env {
    "/opt/bin/writer" = "/writer"
    "/etc/passwd"     = "/etc/passwd"
  }
  host_volume "journal" { path = "/data/journal" }
  meta {
    storage_id = "host-guest"
    data_dir   = "/data/nomad"
  }
}
`

const dockerConfig = `
client {
  options = { "driver.allowlist" = "raw_exec,exec,docker" }
}
plugin "docker" {
  config {
    disable_log_collection = true
    gc { image = false }
  }
}
`

// ext4Speed is the most that the second disk takes in a second.
const ext4Speed = 12_500_000

// Start boots a guest, which joins the cluster in this sandbox. Its guard is installed, and not enabled.
func Start(t cluster.T, options Options) *Guest {
	t.Helper()
	require.True(t, sandbox.Inside(), "a guest runs only inside a sandbox")
	g := &Guest{t: t, replies: make(chan json.RawMessage, 1)}
	for _, dir := range []string{"units", "nomad.d", "journal"} {
		require.NoError(t, errors.Join(os.MkdirAll(filepath.Join(seed, dir), 0o755), os.Chmod(filepath.Join(seed, dir), 0o777)))
	}
	require.NoError(t, errors.Join(os.WriteFile(seed+"/nomad.d/loopback.hcl", []byte(cluster.Loopback), 0o644), os.WriteFile(seed+"/nomad.d/client.hcl", []byte(agentConfig), 0o644)))
	if options.Docker {
		require.NoError(t, os.WriteFile(seed+"/nomad.d/zz-docker.hcl", []byte(dockerConfig), 0o644))
	}
	for disk, remote := range options.Disks {
		require.NoError(t, storage.Array(seed+"/array").CreateRemote(disk, remote))
	}
	makeExt4(t, seed+".img", seed, "2G")
	makeExt4(t, Ext4Image, newShare(t, "ext4"), "256M")

	routes := map[string]string{}
	for i := range max(1, options.Servers) {
		routes[strings.Replace(cluster.RPCAddress(i), ":", ":1", 1)] = cluster.RPCAddress(i)
	}
	var err error
	g.Link, err = cluster.NewRelay(routes)
	require.NoError(t, err)
	// The guest's network is made by qemu, inside the sandbox's, so it leads nowhere else.
	// With fixed addresses, qemu need not translate a program again at each of its starts.
	argv := []string{"qemu-system-x86_64", "-accel", "tcg", "-smp", "1", "-m", "1536", "-nodefaults", "-display", "none", "-serial", "stdio", "-no-shutdown",
		"-qmp", "unix:" + qmp + ",server=on,wait=on", "-kernel", cluster.BinDir + "/vmlinuz", "-initrd", cluster.BinDir + "/initrd",
		"-append", fmt.Sprintf("console=ttyS0 quiet mitigations=off tsc=reliable norandmaps nokaslr apparmor=0 no_timer_check panic=-1 testguest=1 docker=%t", options.Docker),
		"-drive", "if=virtio,format=raw,file=" + seed + ".img",
		"-drive", fmt.Sprintf("if=virtio,id=ext4,format=raw,throttling.bps-write=%d,file=%s", ext4Speed, Ext4Image),
		"-netdev", "user,id=net,hostfwd=tcp:" + shell + "-:22", "-device", "virtio-net-pci,netdev=net,romfile=", "-action", "watchdog=reset"}
	switch {
	case options.Q35:
		argv = append(argv, "-M", "q35", "-global", "ICH9-LPC.noreboot=true")
	case !options.NoDevice:
		argv = append(argv, "-device", "i6300esb")
	}
	g.Console, err = cluster.Spawn(Name, nil, argv...)
	require.NoError(t, err)
	g.followEvents()
	return g
}

func makeExt4(t cluster.T, image, from, size string) {
	out, err := exec.Command("mkfs.ext4", "-q", "-d", from, image, size).CombinedOutput()
	require.NoError(t, err, string(out))
}

// Try runs a line of shell in the guest, and reports whether it succeeded.
func (g *Guest) Try(line string) (string, bool) {
	conn, err := net.Dial("tcp", shell)
	if err != nil {
		return err.Error(), false
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Minute)) // a TCP connection takes one
	fmt.Fprintln(conn, line)
	output, _ := io.ReadAll(conn) // output that is cut short lacks its last line
	return strings.CutSuffix(string(output), "exit 0\n")
}

// Run is Try for a line that must succeed.
func (g *Guest) Run(line string) string {
	g.t.Helper()
	output, ok := g.Try(line)
	g.t.Logf("guest$ %s\n%.2000s", line, output)
	require.True(g.t, ok, "in the guest: %s", line)
	return output
}
