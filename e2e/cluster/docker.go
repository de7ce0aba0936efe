package cluster

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/e2e/debian"
	"github.com/nomad-csi/nomad-csi/e2e/jobs"
)

// GetDocker must run outside the sandbox, before a cluster with Docker starts.
func GetDocker() error { return debian.Unpack("docker", "docker.io", "containerd", "runc", "tini") }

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

// KillEngine kills a worker's Docker engine. Its containers run on.
func (c *Cluster) KillEngine(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.t.Logf("killing the Docker engine of %s", name)
	c.must(syscall.Kill(Children(c.workers[name].engine.Pid())[0], syscall.SIGKILL))
}
