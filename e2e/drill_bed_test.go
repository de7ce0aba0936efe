//go:build bed

package e2e

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/drill"
	"github.com/nomad-csi/nomad-csi/e2e/bed"
	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/jobs"
)

func (b ward) drill(code int, result cluster.Result) (report drill.Report) {
	b.Equal(code, result.Code, result.Output())
	b.NotContains(result.Stderr, "Error")
	b.NoError(json.Unmarshal([]byte(result.Stdout), &report))
	return report
}

func TestBedDrillFindsTwoWritersOnAShareWithNoGuard(t *testing.T) {
	onBed(t, bed.Options{Plain: true}, func(b ward) {
		b.RunPlugins(bed.Share)
		b.onEach(t, setUp+" -guard=off")
		victim, here := b.follower(), b.Leader()
		b.Register(cluster.Volume{ID: "scratch", Plugin: string(bed.Share), Blank: true})
		line := "nomad-csi csi drill -volume scratch -fault partition -timeout 70s -node " + victim.Name

		b.RunJobs(victim, jobs.Writer{}, bed.Share)
		says(t, 1, here.Operate(b.Operator, line+" -yes"), `could give volume "share" two writers`)
		says(t, 0, here.Operate(b.Operator, "nomad-csi node drain -enable -yes -ignore-system "+b.Node(victim).ID))

		// Any write to a volume makes Nomad free a lost claim.
		done := make(chan cluster.Result)
		go func() { done <- here.Operate(b.Operator, line+" -yes -json") }()
		var result cluster.Result
		for busy := true; busy; {
			select {
			case result = <-done:
				busy = false
			case <-time.After(2 * time.Second):
				b.Register(cluster.Volume{ID: "unrelated", Plugin: string(bed.Share)})
			}
		}
		report := b.drill(2, result)
		b.Greater(report.OverlapSeconds, 1.0)
		b.Equal(api.OutcomeTwoWriters, report.Forecast.Outcome)
		b.Equal(api.DetachNoStep, report.Detach)
		says(t, 2, here.Operate(b.Looker, "nomad-csi csi protection"), "partition two writers for")
		says(t, 0, here.Operate(b.Looker, "nomad-csi csi history"), "Drill: partition")
		b.Equal(nomad.NodeSchedulingIneligible, b.Node(victim).SchedulingEligibility, "a node that was drained stays so")
		files, err := os.ReadDir(b.Storage.SharePath("scratch"))
		b.NoError(err)
		b.Empty(files)
		b.requireNoDrill("share", "scratch", "unrelated")
	})
}

func TestBedDrillMeasuresADetachAndOutlastsAKill(t *testing.T) {
	onBed(t, bed.Options{}, func(b ward) {
		b.RunPlugins(bed.Disk)
		victim, here := b.follower(), b.Leader()
		here.Put("/home/operator/db.hcl", 0o644, bed.VolumeFile("disk", bed.Disk))
		line := "nomad-csi csi drill -volume-file /home/operator/db.hcl -fault partition -yes -node " + victim.Name
		b.Await("the observer's first report", func() bool { return here.Operate(b.Operator, line+" -dry-run").Code == 0 })

		here.Do("("+line+" -timeout 15s >/run/said 2>&1 &)", bed.OperatorEnv(b.Operator)...)
		b.Await("the cut", func() bool { return here.Try("grep -q 'is cut off' /run/said").Code == 0 })
		says(t, 1, here.Operate(b.Operator, line), "a drill on "+here.Name, "is under way")
		here.Do("pkill -9 -f '^nomad-csi csi drill -volume'")
		b.Await("the cut to end by itself", func() bool { return victim.Try("nomad node status -self", bed.OperatorEnv(b.Looker)...).Code == 0 })

		result := here.Operate(b.Operator, line+" -timeout 100s -json")
		b.Contains(result.Stderr, "An earlier drill")
		// If the replacement's claim happens to go to the server that is cut off, that write has Nomad free the volume.
		forced := strings.Contains(result.Stderr, "the drill forces its detach")
		report := b.drill(map[bool]int{true: 2}[forced], result)
		b.Equal(!forced, report.Moved)
		b.Zero(report.OverlapSeconds)
		b.Zero(report.LostWrites)
		b.Equal(api.DetachStopsWriter, report.Detach)
		b.requireNoDrill("disk")
	})
}
