//go:build bed && upgrade

package e2e

import (
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/e2e/bed"
	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/jobs"
	"github.com/nomad-csi/nomad-csi/e2e/sandbox"
)

// records has each Variable but those that stand for a process.
func (b ward) records() map[string]string {
	all, query := map[string]string{}, &nomad.QueryOptions{Namespace: "nomad-csi"}
	listed, _, err := b.API.Variables().List(query)
	b.NoError(err)
	for _, stub := range listed {
		if stored, _, err := b.API.Variables().Read(stub.Path, query); err == nil && !strings.HasPrefix(stub.Path, "watcher/") {
			all[stub.Path] = stored.Items["record"]
		}
	}
	return all
}

// Each package is installed as its own manual said. The first release had no guard and no history.
func TestUpgrade(t *testing.T) {
	t.Parallel()
	for commit, guarded := range map[string]bool{"c96d486": false, "3093baf": true} {
		t.Run(commit, func(t *testing.T) {
			if !sandbox.Inside() {
				require.Zero(t, cluster.Command{Argv: []string{"cp", "../bin/" + commit + ".deb", tools.Dir}}.Run().Code, `run "make test-upgrade"`)
			}
			onBed(t, bed.Options{Plain: true, Package: commit + ".deb"}, func(b ward) {
				b.RunPlugins(bed.Share, bed.Disk)
				first, manager := b.Machines[0], bed.OperatorEnv(b.Manager)
				token := first.Do(`cd /usr/share/nomad-csi/policy && nomad namespace apply nomad-csi >&2 && nomad acl policy apply nomad-csi nomad-1.11.2.hcl >&2
					policies=-policy=nomad-csi
					[ ! -e failover.hcl ] || { nomad acl policy apply nomad-csi-failover failover.hcl >&2; policies="$policies -policy=nomad-csi-failover"; }
					nomad acl token create -name nomad-csi $policies -t '{{.SecretID}}'`, manager...)
				for _, m := range b.Machines {
					m.Put("/etc/nomad-csi/token", 0o600, token)
					m.Put(bed.ConfigPath, 0o640, "nomad { token_file = \"token\" }\n"+map[bool]string{true: "guard { watchdog = \"none\" }\n"}[guarded])
					m.Do("install -D -m 644 /usr/share/nomad-csi/nomad-csi.conf /etc/systemd/system/nomad.service.d/nomad-csi.conf && systemctl daemon-reload")
					m.Do(map[bool]string{true: "systemctl enable --now nomad-csi-guard && "}[guarded] + "systemctl restart nomad")
					b.awaitAgent(m)
				}
				b.AwaitPlugin(string(bed.Share), 2, 3)
				b.AwaitPlugin(string(bed.Disk), 2, 3)
				b.RunJobs(b.Machines[0], jobs.Writer{}, bed.Share)
				b.RunJobs(b.Machines[1], jobs.Writer{}, bed.Disk)
				viaWatcher := func(m *bed.Machine, line string) cluster.Result {
					return m.Try(line+" -address https://127.0.0.1:4649", manager...)
				}
				b.Await("the records", func() bool { return len(b.records()) >= 5 })
				says(t, 0, viaWatcher(first, "nomad-csi csi pause"))
				before := b.records()
				b.Contains(before, "pause")

				for _, m := range b.Machines {
					m.Do("dpkg --force-confold -i /opt/tools/nomad-csi.deb")
					says(t, 0, m.Administer(setUp))
				}
				b.Leader()
				after := b.records()
				for path, record := range before {
					b.Equal(record, after[path], path)
				}
				says(t, 0, viaWatcher(first, "nomad-csi csi resume"))
				says(t, 0, viaWatcher(first, "nomad-csi csi doctor"))
				b.Await("protection", func() bool { return viaWatcher(first, "nomad-csi csi protection").Code == 0 })
				b.Equal(guarded, strings.Contains(viaWatcher(first, "nomad-csi csi history").Stdout, "paused the watchers"))
				b.requireUnbroken(bed.Share, bed.Disk)
				for _, m := range b.Machines {
					b.NotContains(m.Log(), saysPaused)
				}
			})
		})
	}
}
