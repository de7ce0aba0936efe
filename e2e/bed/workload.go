//go:build linux

package bed

import (
	"bufio"
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/deploy"
	"github.com/nomad-csi/nomad-csi/e2e/checker"
	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/jobs"
	"github.com/nomad-csi/nomad-csi/e2e/storage"
)

// Kind is a kind of storage. It is also the name of its plugin, and of the job that uses it.
type Kind string

// The kinds. Share and Disk are the test plugin, in Docker, and neither stops a writer that is cut off unless it is detached.
const (
	Share Kind = "share"
	Disk  Kind = "disk"
	EBS   Kind = "ebs"
)

// RunPlugins runs two controllers of each kind, and gives each a volume of its name.
func (b *Bed) RunPlugins(kinds ...Kind) {
	b.t.Helper()
	for _, kind := range kinds {
		if kind == EBS {
			b.runEBS()
		} else {
			b.runTestPlugin(kind)
		}
	}
	for _, kind := range kinds {
		b.AwaitPlugin(string(kind), 2, len(b.Machines))
		if kind == EBS {
			b.createEBSVolume()
		} else {
			b.Register(cluster.Volume{ID: string(kind), Plugin: string(kind)})
		}
	}
}

// runTestPlugin uses the shipped jobs, each pair in a namespace of its own.
func (b *Bed) runTestPlugin(kind Kind) {
	b.AddNamespace(string(kind))
	profile := map[Kind]storage.Profile{Share: storage.Share, Disk: storage.Instant}[kind]
	variables := fmt.Sprintf(`plugin_id = %q
		image = %q
		args = ["-array", "/run/lab/array", "-host", "$${meta.storage_id}", "-host-dir", "/local/csi", %q]
		volumes = ["/run/lab/array:/run/lab/array"]
		`, kind, jobs.ImageOf("testplugin"), profile.Flag())
	// A privileged container needs every capability, which these machines lack.
	for role, own := range map[string]string{"controller": "", "node": `capabilities = ["sys_admin"]`} {
		result := b.Stock("job", "run", "-detach", "-namespace", string(kind), "-var-file", b.WriteFile("plugin.vars.hcl", variables+own), b.WriteFile("plugin.nomad.hcl", deploy.Text("plugin-"+role+".nomad.hcl")))
		require.Zero(b.t, result.Code, result.Output())
	}
}

// RunJobs starts a Docker job on each kind's volume, and waits until Nomad knows them to run on the machine.
func (b *Bed) RunJobs(on *Machine, like jobs.Writer, kinds ...Kind) {
	b.t.Helper()
	for _, kind := range kinds {
		job := like
		job.Name, job.Volume, job.Prefer, job.Docker, job.Durable, job.RescheduleDelay = string(kind), string(kind), on.Name, true, kind == EBS, cmp.Or(like.RescheduleDelay, 30*time.Second)
		b.Submit(job)
	}
	for _, kind := range kinds {
		require.Equal(b.t, on.Name, b.AwaitAlloc(string(kind), nomad.AllocClientStatusRunning).NodeName)
	}
}

// Journals are what each allocation of a job has written, by its own account, in the order in which they began.
func (b *Bed) Journals(kind Kind) (all [][]checker.Line) {
	for path := range b.firstLines(kind) {
		lines, err := checker.ReadLines(path)
		require.NoError(b.t, err)
		all = append(all, lines)
	}
	slices.SortFunc(all, func(x, y []checker.Line) int { return x[0].Time.Compare(y[0].Time) })
	return all
}

func (b *Bed) firstLines(kind Kind) map[string]checker.Line {
	first := map[string]checker.Line{}
	paths, _ := filepath.Glob(cluster.JournalDir + "/*") // the pattern is valid
	for _, path := range paths {
		file, err := os.Open(path)
		require.NoError(b.t, err)
		text, _ := bufio.NewReader(file).ReadString('\n') // one that is being written is no line
		file.Close()
		if line, err := checker.ParseLine(text); err == nil && line.Disk == string(kind) {
			first[path] = line
		}
	}
	return first
}

// Moved is the first write of a job on another machine than this one, if there has been one.
func (b *Bed) Moved(kind Kind, from *Machine) (earliest checker.Line, moved bool) {
	for _, line := range b.firstLines(kind) {
		if line.Node != from.Name && !line.Failed && (!moved || line.Time.Before(earliest.Time)) {
			earliest, moved = line, true
		}
	}
	return earliest, moved
}

// Overlap is how long a job's first allocation wrote on after another had begun.
func (b *Bed) Overlap(kind Kind) (overlap time.Duration) {
	journals := b.Journals(kind)
	for _, line := range journals[0] {
		if len(journals) > 1 && !line.Failed {
			overlap = max(0, line.Time.Sub(journals[1][0].Time))
		}
	}
	return overlap
}

// LongestGap is the longest time in which a job has not written.
func (b *Bed) LongestGap(kind Kind) (gap time.Duration) {
	lines := slices.DeleteFunc(slices.Concat(b.Journals(kind)...), func(line checker.Line) bool { return line.Failed })
	for i, line := range lines[1:] {
		gap = max(gap, line.Time.Sub(lines[i].Time))
	}
	return max(gap, time.Since(lines[len(lines)-1].Time))
}

// VolumeFile is one for a volume with no files on it.
func VolumeFile(id string, kind Kind) string {
	return fmt.Sprintf(`id        = %[1]q
name      = %[1]q
type      = "csi"
plugin_id = %[2]q
capability {
  access_mode     = "single-node-writer"
  attachment_mode = "file-system"
}
parameters {
  blank = "true"
}
`, id, kind)
}
