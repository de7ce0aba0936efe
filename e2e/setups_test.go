package e2e

import (
	"encoding/json"
	"slices"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"google.golang.org/grpc/codes"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/jobs"
	"github.com/nomad-csi/nomad-csi/e2e/storage"
)

// The steps that scenarios share, with the watcher on and off. Unless a scenario says otherwise,
// the controller is on the survivor and the job "db" starts on the victim.
const (
	survivor = "worker-1"
	victim   = "worker-2"

	detachFences = `plugin "san" { detach_fences = true }` + "\n"
	watcherURL   = api.DefaultAddress
	// plantedSecret is in db's volume secrets, mount flags and environment.
	plantedSecret = "hunter2-planted"
	// quiet is how long a scenario watches for something that must not happen.
	quiet = 6 * time.Second
)

var (
	twoWorkers   = cluster.Options{Workers: 2}
	observed     = cluster.Options{Workers: 2, Observed: true}
	threeWorkers = cluster.Options{Workers: 3}

	db       = jobs.Writer{Name: "db", Volume: "db", Prefer: victim, Secret: plantedSecret}
	strictDB = jobs.Writer{Name: "db", Volume: "db", Prefer: victim, Strict: true}

	storageRefuses = storage.Fault{Code: codes.Aborted}
)

// run registers a job's volume, submits the job and waits until it writes.
func (c *lab) run(job jobs.Writer) {
	c.Register(cluster.Volume{ID: job.Volume, Secret: job.Secret})
	c.Submit(job)
	c.AwaitWriter(job.Volume, job.Prefer)
	// A task can write before the servers hear that it runs, and a pending allocation is lost even if it is strict.
	c.AwaitAlloc(job.Name, "running")
}

func (c *lab) start(job jobs.Writer, pluginArgs ...string) {
	c.RunPlugin(survivor, pluginArgs...)
	c.run(job)
}

// killVictim powers it off, and waits until Nomad has lost the job's allocation.
func (c *lab) killVictim(job string) {
	c.PowerOff(victim)
	c.AwaitAlloc(job, "lost")
}

// collectWhileStorageRefuses leaves db's claim to an allocation that is gone, and db blocked on it.
func (c *lab) collectWhileStorageRefuses() {
	c.Inject(storage.Detach, storageRefuses)
	c.PurgeJob("db")
	c.Await("a refused detach", func() bool { return len(c.Calls(storage.Detach, "db")) > 0 })
	c.collect("db")
	c.Submit(db)
	c.AwaitBlocked("db")
}

// recoverOnceClientsAreQuiet ends the storage's refusal. A late update from a client would unblock a job by chance.
func (c *lab) recoverOnceClientsAreQuiet() {
	time.Sleep(15 * time.Second)
	c.Inject(storage.Detach, storage.Fault{})
}

// collect waits until Nomad has no allocation of a job.
func (c *lab) collect(job string) {
	c.Await("the allocations of "+job+" to be collected", func() bool {
		allocs, _, err := c.API.Allocations().List(nil)
		c.NoError(err)
		left := slices.ContainsFunc(allocs, func(a *nomad.AllocationListStub) bool { return a.JobID == job })
		if left {
			c.NoError(c.API.System().GarbageCollect())
		}
		return !left
	})
}

func (c *lab) startWithControllerOnVictim(pluginArgs ...string) {
	c.Submit(jobs.Plugin{Name: "san-node", ID: cluster.Plugin, Type: jobs.Node, Args: pluginArgs})
	c.Submit(jobs.Plugin{Name: "san-controller", ID: cluster.Plugin, Type: jobs.Controller, Only: victim, Args: pluginArgs})
	c.AwaitPlugin(cluster.Plugin, 1, 2)
	c.run(db)
}

// stir writes to an unrelated volume, as a busy cluster does all the time.
func (c *lab) stir() { c.Register(cluster.Volume{ID: "unrelated"}) }

// staysQuiet checks that no volume is written for a while.
func (c *lab) staysQuiet() {
	before := c.VolumeIndex()
	c.False(cluster.Within(quiet, func() bool { return c.VolumeIndex() != before }), "a volume was written")
}

// succeeds checks a command's exit code and output.
func (c *lab) succeeds(result cluster.Result, says ...string) { c.exits(0, result, says...) }

func (c *lab) fails(result cluster.Result, says ...string) { c.exits(1, result, says...) }

func (c *lab) exits(code int, result cluster.Result, says ...string) {
	c.Equal(code, result.Code, result.Output())
	unwrapped := strings.Join(strings.Fields(result.Output()), " ")
	for _, words := range says {
		c.Contains(unwrapped, words)
	}
	c.NotContains(unwrapped, plantedSecret)
	if code == 0 {
		c.NotRegexp(`JSON|\{"`, result.Stderr, "a success reads as an error")
	}
}

// viaWatcher runs a program with NOMAD_ADDR pointed at the watcher.
func (c *lab) viaWatcher(argv ...string) cluster.Result {
	return c.Run(cluster.Command{Argv: argv, Env: []string{"NOMAD_ADDR=" + watcherURL}})
}

// shell runs a command line that the product printed.
func (c *lab) shell(line string) cluster.Result {
	return c.Run(cluster.Command{Argv: []string{"bash", "-c", line}})
}

func (c *lab) doctor(flags ...string) api.Report {
	result := c.Ours(append([]string{"csi", "doctor", "-json"}, flags...)...)
	var report api.Report
	c.NoError(json.Unmarshal([]byte(result.Stdout), &report), result.Output())
	c.exits(map[bool]int{true: 0, false: 2}[report.Healthy()], result)
	return report
}

// finding returns the doctor's first finding of a kind.
func (c *lab) finding(kind api.Kind, flags ...string) api.Finding {
	var found api.Finding
	c.Await("the doctor to find "+string(kind), func() bool {
		for _, found = range c.doctor(flags...).Findings {
			if found.Kind == kind {
				return true
			}
		}
		time.Sleep(time.Second)
		return false
	})
	return found
}

func kinds(report api.Report) []api.Kind {
	var all []api.Kind
	for _, finding := range report.Findings {
		all = append(all, finding.Kind)
	}
	return all
}

func (c *lab) hasVariables() bool { return c.AtLeast("1.4.0") }

// purgeDeletesRunningAllocs is true of the releases where a purged job's allocations vanish at once.
func (c *lab) purgeDeletesRunningAllocs() bool { return c.AtLeast("1.7.5") }
