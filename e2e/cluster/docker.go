package cluster

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/e2e/debian"
	"github.com/nomad-csi/nomad-csi/e2e/jobs"
	"github.com/nomad-csi/nomad-csi/e2e/sandbox"
)

// GetDocker must run outside the sandbox, before a cluster with Docker starts.
func GetDocker() error { return debian.Unpack("docker", "docker.io", "containerd", "runc", "tini") }

// GetPodman must run outside the sandbox too.
func GetPodman() error {
	return debian.Unpack("podman", "podman", "conmon", "libsubid4", "libgpgme11", "libassuan0", "libdevmapper1.02.1")
}

// Podman is the command that runs the writer in a container on a worker, with these mounts. Debian has no Nomad driver for it.
func (c *Cluster) Podman(name string, binds []string, args ...string) []string {
	root, dir := debian.Dir("podman"), sandbox.Dir+"/"+name+"-podman"
	writer, err := filepath.EvalSymlinks(BinDir + "/writer")
	c.must(errors.Join(err, os.MkdirAll(dir+"/rootfs", 0o755)))
	// Its locks and its cache are in fixed places.
	require.Zero(c.t, Command{Argv: c.On(name, "sh", "-c", "mount -t tmpfs tmpfs /dev/shm && mount -t tmpfs tmpfs /var/lib")}.Run().Code)
	config := c.WriteFile(name+"-containers.conf", "[containers]\ndefault_ulimits = []\n[engine]\nevents_logger = \"none\"\n")
	libraries, _ := filepath.Glob(root + "/*lib/*-linux-gnu") // the pattern is valid
	more, _ := filepath.Glob(root + "/usr/lib/*-linux-gnu")
	argv := []string{"env", "CONTAINERS_CONF=" + config, "LD_LIBRARY_PATH=" + strings.Join(append(libraries, more...), ":"), root + "/usr/bin/podman",
		"--root", dir + "/root", "--runroot", dir + "/run", "--tmpdir", dir + "/tmp", "--storage-driver", "vfs", "--cgroup-manager", "cgroupfs",
		"--conmon", root + "/usr/bin/conmon", "--runtime", debian.Dir("docker") + "/usr/sbin/runc",
		"run", "--network", "none", "--security-opt", "seccomp=unconfined", "--env", "NOMAD_TASK_NAME=podman", "--volume", writer + ":/writer:ro"}
	for _, bind := range binds {
		argv = append(argv, "--volume", bind)
	}
	return c.On(name, slices.Concat(argv, []string{"--rootfs", dir + "/rootfs", "/writer"}, args)...)
}

func (w *worker) dockerSocket() string { return "unix://" + w.dataDir() + "-docker/sock" }

func (w *worker) dockerConfig() string {
	return fmt.Sprintf(`
client {
  options = { "driver.allowlist" = "raw_exec,exec,docker" }
}
plugin "docker" {
  config {
    endpoint = %q
    allow_caps = ["all"]
    volumes { enabled = true }
    gc { image = false }
  }
}
`, w.dockerSocket())
}

// startDocker runs an engine of the worker's own, with no network, and gives it the images.
func (c *Cluster) startDocker(w *worker) {
	c.must(os.MkdirAll(w.dataDir()+"-docker", 0o755))
	// containerd keeps its sockets in one fixed place.
	// runc cuts off the mount that holds a container's root, so a plugin's mounts reach the host only if that is another.
	const mounts = `mkdir -p /run/containerd /run/docker && mount -t tmpfs tmpfs /run/containerd && mount -t tmpfs tmpfs /run/docker &&
		mkdir -p "$1" && mount -t tmpfs tmpfs "$1" && mount --make-rshared /`
	require.Zero(c.t, Command{Argv: w.enter("sh", "-c", mounts, "mounts", w.dataDir()+"-docker/data")}.Run().Code)
	c.startEngine(w)
	for _, program := range append([]string{"writer"}, c.options.Images...) {
		path, err := filepath.EvalSymlinks(BinDir + "/" + program)
		c.must(err)
		load := Command{Argv: []string{"sh", "-c", `tar -C "$1" -c "$2" | "$3" -H "$4" import -c "$5" - "$6"`, "import", filepath.Dir(path), program,
			debian.Dir("docker") + "/usr/bin/docker", w.dockerSocket(), fmt.Sprintf(`ENTRYPOINT ["/%s"]`, program), jobs.ImageOf(program)}}
		c.Await("the Docker engine of "+w.name, func() bool { return load.Run().Code == 0 })
	}
}

func (c *Cluster) startEngine(w *worker) {
	dir, root := w.dataDir()+"-docker", debian.Dir("docker")
	env := []string{"PATH=" + strings.Join([]string{root + "/usr/bin", root + "/usr/sbin", os.Getenv("PATH")}, ":")}
	config := c.WriteFile(w.name+"-docker.json", fmt.Sprintf(`{"deprecated-key-path": %q}`, dir+"/key.json"))
	var err error
	w.engine, err = Spawn(w.name+"-docker", env, w.enter(root+"/usr/sbin/dockerd", "--config-file", config, "-H", w.dockerSocket(),
		"--data-root", dir+"/data", "--exec-root", dir+"/x", "--pidfile", dir+"/pid", "--storage-driver", "vfs",
		"--bridge", "none", "--iptables=false", "--ip-forward=false", "--ip-masq=false")...)
	c.must(err)
}

// KillContainer has a worker's engine kill an allocation's task, as Nomad does on a failed check.
func (c *Cluster) KillContainer(name, task, allocID string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	result := Command{Argv: []string{debian.Dir("docker") + "/usr/bin/docker", "-H", c.workers[name].dockerSocket(), "kill", task + "-" + allocID}}.Run()
	require.Zero(c.t, result.Code, result.Output())
}

// KillEngine kills a worker's Docker engine. Its containers run on.
func (c *Cluster) KillEngine(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.t.Logf("killing the Docker engine of %s", name)
	c.must(syscall.Kill(Children(c.workers[name].engine.Pid())[0], syscall.SIGKILL))
}
