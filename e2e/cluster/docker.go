package cluster

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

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
    gc { image = false }
  }
}
`, w.dockerSocket())
}

// startDocker runs an engine of the worker's own, with no network, and gives it an image of the writer.
func (c *Cluster) startDocker(w *worker) {
	dir, root := w.dataDir()+"-docker", debian.Dir("docker")
	c.must(os.MkdirAll(dir, 0o755))
	env := []string{"PATH=" + strings.Join([]string{root + "/usr/bin", root + "/usr/sbin", os.Getenv("PATH")}, ":")}
	config := c.WriteFile(w.name+"-docker.json", fmt.Sprintf(`{"deprecated-key-path": %q}`, dir+"/key.json"))
	// containerd keeps its sockets in one fixed place.
	const private = `mkdir -p /run/containerd /run/docker && mount -t tmpfs tmpfs /run/containerd && mount -t tmpfs tmpfs /run/docker && mount --make-rshared / && exec "$@"`
	_, err := Spawn(w.name+"-docker", env, w.enter("sh", "-c", private, "docker", root+"/usr/sbin/dockerd", "--config-file", config, "-H", w.dockerSocket(),
		"--data-root", dir+"/data", "--exec-root", dir+"/x", "--pidfile", dir+"/pid", "--storage-driver", "vfs",
		"--bridge", "none", "--iptables=false", "--ip-forward=false", "--ip-masq=false")...)
	c.must(err)
	writer, err := filepath.EvalSymlinks(BinDir + "/writer")
	c.must(err)
	load := Command{Env: env, Argv: []string{"sh", "-c", `tar -C "$1" -c writer | "$2" -H "$3" import - "$4"`,
		"import", filepath.Dir(writer), root + "/usr/bin/docker", w.dockerSocket(), jobs.Image}}
	c.Await("the Docker engine of "+w.name, func() bool { return load.Run().Code == 0 })
}
