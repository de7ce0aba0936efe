package e2e

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/command/agent/config"
	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/storage"
)

// The real agents run against devices of our own, with the examples of the docs as their config.

func docExamples(t *testing.T) (examples []string) {
	for _, page := range pagesIn(t, "..") {
		text, err := os.ReadFile(page)
		require.NoError(t, err)
		for _, match := range regexp.MustCompile("(?s)```hcl\n(.*?)```").FindAllStringSubmatch(string(text), -1) {
			if regexp.MustCompile(`(?m)^(fence|failover|guard|plugin|api|nomad|notify) `).MatchString(match[1]) {
				examples = append(examples, match[1])
			}
		}
	}
	require.NotEmpty(t, examples)
	return examples
}

func TestEachConfigInTheDocsIsSound(t *testing.T) {
	isolated(t, func() {
		for _, example := range docExamples(t) {
			path := filepath.Join(t.TempDir(), "config.hcl")
			put(t, path, example)
			loaded, err := config.Load(path)
			require.NoError(t, err, example)
			require.NoError(t, loaded.CheckFences(t.Context()), example)
			for _, agent := range loaded.Fences {
				require.Empty(t, agent.Doubts(t.Context(), "101"), example)
			}
		}
	})
}

// serveDevices answers as a Proxmox host, and as each worker's Redfish controller, under the names in the docs.
func (c *lab) serveDevices() {
	reply := func(w http.ResponseWriter, body any) { c.NoError(json.NewEncoder(w).Encode(body)) }
	type object = map[string]any
	mux := http.NewServeMux()

	vm := func(r *http.Request) string { return "worker-" + strings.TrimPrefix(r.PathValue("vm"), "10") }
	mux.HandleFunc("POST /api2/json/access/ticket", func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("password") == plantedSecret {
			reply(w, object{"data": object{"ticket": "t", "CSRFPreventionToken": "c"}})
		}
	})
	mux.HandleFunc("GET /api2/json/nodes", func(w http.ResponseWriter, _ *http.Request) { reply(w, object{"data": []object{{"node": "pve1"}}}) })
	mux.HandleFunc("GET /api2/json/nodes/pve1/qemu/{vm}/status/current", func(w http.ResponseWriter, r *http.Request) {
		reply(w, object{"data": object{"status": map[bool]string{true: "running", false: "stopped"}[c.PoweredOn(vm(r))]}})
	})
	mux.HandleFunc("POST /api2/json/nodes/pve1/qemu/{vm}/status/stop", func(w http.ResponseWriter, r *http.Request) {
		c.PowerOff(vm(r))
		reply(w, object{"data": "task"})
	})

	machine := func(r *http.Request) string { return "worker-" + r.Host[len("bmc-"):][:1] }
	mux.HandleFunc("GET /redfish/v1", func(w http.ResponseWriter, _ *http.Request) {
		reply(w, object{"Systems": object{"@odata.id": "/systems"}})
	})
	mux.HandleFunc("GET /systems", func(w http.ResponseWriter, _ *http.Request) {
		reply(w, object{"Members": []object{{"@odata.id": "/systems/1"}}})
	})
	mux.HandleFunc("GET /systems/1", func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password == plantedSecret {
			reply(w, object{"PowerState": map[bool]string{true: "On", false: "Off"}[c.PoweredOn(machine(r))],
				"Actions": object{"#ComputerSystem.Reset": object{"target": "/systems/1/reset"}}})
		}
	})
	mux.HandleFunc("POST /systems/1/reset", func(_ http.ResponseWriter, r *http.Request) { c.PowerOff(machine(r)) })

	for _, port := range []string{"443", "8006"} {
		server := httptest.NewUnstartedServer(mux)
		var err error
		server.Listener, err = net.Listen("tcp", "127.0.0.1:"+port)
		c.NoError(err)
		server.StartTLS()
	}
	hosts := c.WriteFile("hosts", "127.0.0.1 localhost pve.example.com bmc-1.example.com bmc-2.example.com\n")
	c.NoError(syscall.Mount(hosts, "/etc/hosts", "", syscall.MS_BIND, ""))
}

func TestRealFenceAgents(t *testing.T) {
	t.Parallel()
	for name, cause := range map[string]string{"proxmox": "Unable to connect/login", "bmc": "send_get_request"} {
		t.Run(name, func(t *testing.T) {
			scenario(t, twoWorkers, func(c *lab) {
				for _, proxy := range []string{"https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"} {
					c.NoError(os.Unsetenv(proxy))
				}
				c.serveDevices()
				c.start(db, storage.Fuse.Flag())
				example := regexp.MustCompile(`(?ms)^fence "` + name + `" \{.*?^\}\n`).FindString(strings.Join(docExamples(t), ""))
				fence := func(password, more string) string {
					return strings.Replace(example, `"..."`, fmt.Sprintf(`%q, ssl_insecure = "1"%s`, password, more), 1)
				}
				report := c.Ours("csi", "doctor", "-verbose", "-config", c.WriteFile("mistakes.hcl", fence("wrong-"+plantedSecret, `, verbos = "1", quiet = "0"`)))
				c.exits(2, report, cause, `has no option "verbos"`, `The nearest is "verbose"`, `can take the switch "quiet" for set`)
				c.NotContains(report.Output(), "'-h'")
				c.NotContains(kinds(c.doctor("-config", c.WriteFile("sound.hcl", fence(plantedSecret, "")))), api.KindFence)

				watcher := c.Watch(fence(plantedSecret, ""))
				c.Cut(victim, cluster.Silent)
				c.AwaitWriter("db", survivor)
				c.False(c.PoweredOn(victim))
				c.Contains(watcher.Log(), "evidence=power")
				c.NotContains(watcher.Log(), plantedSecret)
			})
		})
	}
}
