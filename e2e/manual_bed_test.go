//go:build bed

package e2e

import (
	"cmp"
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/e2e/bed"
	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/jobs"
	"github.com/nomad-csi/nomad-csi/e2e/storage"
	"github.com/nomad-csi/nomad-csi/version"
)

// A block of commands runs on m1 and must succeed, unless a comment before it says otherwise:
//
//	<!-- on: m1 m2 m3; exit: 2; given: a state of the bed -->
//
// In a console block, the output must have the first two words of the last line that is shown.
var commandBlock = regexp.MustCompile("(?s)(?:<!-- ([^\n]*) -->\n)?```(sh|console)\n(.*?)```")

// reader is a person with sudo, the cli certificate and a management token, who answers yes to each question.
type reader struct {
	ward
	t     *testing.T
	given map[string]func()
}

func newReader(t *testing.T, b ward, kind bed.Kind) reader {
	for _, m := range b.Machines {
		m.Do("usermod -d /home/operator -s /bin/bash nobody && echo 'nobody ALL=(ALL) NOPASSWD:ALL' >/etc/sudoers.d/nobody")
		m.Do(fmt.Sprintf("cp /opt/tools/nomad-csi.deb /home/operator/nomad-csi_%s_amd64.deb", version.Version))
		m.Put("/home/operator/db.hcl", 0o644, bed.VolumeFile("db", kind))
		m.Put("/home/operator/.settings", 0o666, "export "+strings.Join(bed.OperatorEnv(b.Manager), " ")+"\n")
		m.Do("chown -R nobody /home/operator")
	}
	return reader{b, t, map[string]func(){"": func() {}}}
}

// commandsIn ends a command where the shell would.
func commandsIn(kind, block string) (commands, shown []string) {
	open := ""
	for line := range strings.Lines(block) {
		rest, prompted := strings.CutPrefix(line, "$ ")
		if open == "" && kind == "console" && !prompted {
			shown[len(shown)-1] = cmp.Or(strings.TrimSpace(line), shown[len(shown)-1])
			continue
		}
		if open += rest; !strings.HasSuffix(line, "\\\n") && (cluster.Command{Argv: []string{"bash", "-n"}, Stdin: open}).Run().Output() == "" {
			commands, shown, open = append(commands, open), append(shown, ""), ""
		}
	}
	return commands, shown
}

func (r reader) follow(page string) {
	for _, block := range commandBlock.FindAllStringSubmatch(textOf(r.t, "../docs/"+page), -1) {
		notes := map[string]string{}
		for note := range strings.SplitSeq(block[1], "; ") {
			key, value, _ := strings.Cut(note, ": ")
			notes[key] = value
		}
		r.given[notes["given"]]()
		code, _ := strconv.Atoi(notes["exit"])
		commands, shown := commandsIn(block[2], block[3])
		for name := range strings.FieldsSeq(cmp.Or(notes["on"], "m1")) {
			m := r.Named(name)
			for i, command := range commands {
				m.Put("/run/typed", 0o644, ". ~/.settings; cd; set -eo pipefail\n"+command+"export -p >~/.settings\n")
				result := m.Try(`(sleep 1; echo y) | setpriv --reuid 65534 --regid 65534 --clear-groups script -qec 'stty cols 100; bash /run/typed' /dev/null`, "HOME=/home/operator", "NO_COLOR=1")
				r.t.Logf("%s, %s$ %s%s", page, name, command, result.Output())
				words := strings.Fields(shown[i])
				says(r.t, code, result, strings.Join(words[:min(2, len(words))], " "))
			}
		}
	}
}

func TestBedManualTutorial(t *testing.T) {
	onBed(t, bed.Options{Stock: true}, func(b ward) {
		b.RunPlugins(bed.Share)
		b.RunJobs(b.Machines[0], jobs.Writer{}, bed.Share)
		newReader(t, b, bed.Share).follow("tutorial.md")
		b.requireUnbroken(bed.Share)
		b.requireNoDrill("share")
	})
}

// Each list is read in turn on one bed, of which the first two are set up as in the tutorial.
var howTos = map[string][]string{
	"storage": {"smb-and-nfs.md", "ceph-and-linstor.md", "cloud-disks.md", "alerts.md", "acls-and-tls.md", "upgrade.md"},
	"nodes":   {"strict-jobs.md", "drain.md", "dead-node.md", "fence.md"},
	"by hand": {"by-hand.md"},
}

func TestBedManualHowTos(t *testing.T) {
	t.Parallel()
	var read []string
	for name, pages := range howTos {
		for _, page := range pages {
			read = append(read, "../docs/how-to/"+page)
		}
		t.Run(name, func(t *testing.T) {
			onBed(t, bed.Options{Plain: true}, func(b ward) {
				b.ServeProxmox(false)
				b.RunPlugins(bed.Share)
				r := newReader(t, b, bed.Share)
				r.furnish()
				if name != "by hand" {
					b.onEach(t, setUp)
				}
				for _, page := range pages {
					r.follow("how-to/" + page)
				}
			})
		})
	}
	all, _ := filepath.Glob("../docs/how-to/*")
	require.ElementsMatch(t, all, read)
}

// furnish gives the reader what the pages take to be their own.
func (r reader) furnish() {
	m1, m3 := r.Machines[0], r.Machines[2]
	r.ServeAs("ntfy.example.org", http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	m1.Put("/home/operator/driver.vars.hcl", 0o644, fmt.Sprintf(`plugin_id = "disks"
		image = %q
		args = ["-array", "/run/lab/array", "-host", "$${meta.storage_id}", "-host-dir", "/local/csi", %q]
		volumes = ["/run/lab/array:/run/lab/array"]
		`, jobs.ImageOf("testplugin"), storage.Instant.Flag()))
	for _, m := range r.Machines {
		m.Put("/root/pve-password", 0o600, bed.ProxmoxPassword+"\n")
		m.Do("docker tag " + jobs.ImageOf("writer") + " my-app:1.0")
	}
	r.given["a machine with no watchdog"] = func() {
		for _, m := range r.Machines {
			m.Do(`echo 'guard { watchdog = "none" }' >>` + bed.ConfigPath)
		}
	}
	r.given["the volume db"] = func() { r.Register(cluster.Volume{ID: "db", Plugin: string(bed.Share)}) }
	r.given["all is well"] = func() {
		for _, m := range r.Machines {
			r.awaitAgent(m)
		}
		r.AwaitPlugin(string(bed.Share), 2, 3)
	}
	r.given["m3 has died under a job"] = func() {
		r.given["all is well"]()
		r.RunJobs(m3, jobs.Writer{Strict: true}, bed.Share)
		m3.PowerOff()
		r.Leader()
	}
	r.given["m3 is back"] = func() {
		r.awaitMove(bed.Share, m3)
		m3.PowerOn()
		r.given["all is well"]()
		r.Await("its old allocation to end", func() bool { return len(r.Allocs(string(bed.Share), nomad.AllocClientStatusRunning)) == 1 })
	}
}
