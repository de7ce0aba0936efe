package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/nomad-csi/nomad-csi/command/stock"
	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// jobStop is "job stop", and its alias "stop".
type jobStop struct {
	meta
	name string
}

func (*jobStop) Synopsis() string    { return "Stop a job, and purge it only once its writers have ended" }
func (*jobStop) flagNames() []string { return []string{"-" + dryRunFlag} }

func (c *jobStop) Help() string {
	return stockHelp(c.name, `
  With -purge, a job that has CSI volumes is stopped first, and purged once the
  tasks that hold them have ended or their node is down. Nomad by itself frees a
  purged job's volumes while its tasks still write. -detach does not skip this.
`, dryRunHelp, "job stop -purge db")
}

func (c *jobStop) Run(args []string) int {
	line := readStockLine(c.writerFlagSet(), args)
	if !line.isSet("purge") && !c.dryRun || len(line.args) == 0 {
		return c.ui.exit(stock.Become(line.with(c.name, line.args...)))
	}
	ctx := context.Background()
	client, err := rpc.New(c.connectionWith(rpc.Config{}))
	if err != nil {
		return c.ui.fail(err)
	}
	jobs, writers, err := c.findWriters(ctx, client, line.args)
	switch {
	case c.dryRun && err == nil:
		c.sayWould(jobs, writers, line.isSet("purge"))
		return 0
	case c.dryRun:
		return c.ui.fail(err)
	case errors.Is(err, rpc.ErrNoSuchJob):
		// The stock binary has the words for that, but it would purge the other jobs.
		if writers > 0 {
			return c.ui.fail(fmt.Errorf("nothing was stopped: %w", err))
		}
	case err != nil:
		return c.ui.fail(fmt.Errorf("nothing was stopped, since the job's allocations cannot be read: %w", err))
	case writers > 0:
		return c.stopThenPurge(ctx, client, line, jobs)
	}
	return c.ui.exit(stock.Become(line.with(c.name, line.args...)))
}

func (c *jobStop) sayWould(jobs []structs.Key, writers int, purge bool) {
	for _, job := range jobs {
		c.ui.say("Would stop job %q.", job.ID)
	}
	if purge {
		c.ui.say("Would then wait for %s with CSI volumes to end, and purge.", text.Count(writers, "allocation"))
	}
	c.ui.say(dryRunDone)
}

func (c *jobStop) findWriters(ctx context.Context, client *rpc.Client, prefixes []string) (jobs []structs.Key, writers int, missing error) {
	namespace := cmp.Or(c.namespace, os.Getenv("NOMAD_NAMESPACE"))
	for _, prefix := range prefixes {
		job, err := client.FindJob(ctx, namespace, strings.TrimSpace(prefix))
		if errors.Is(err, rpc.ErrNoSuchJob) {
			missing = err
			continue
		} else if err != nil {
			return nil, 0, err
		}
		use, err := client.VolumeUse(ctx, job, 0)
		if err != nil {
			return nil, 0, err
		}
		jobs, writers = append(jobs, job), writers+len(use.Allocs)
	}
	return jobs, writers, missing
}

func (c *jobStop) stopThenPurge(ctx context.Context, client *rpc.Client, line stockLine, jobs []structs.Key) int {
	// The stock binary asks its questions here. Only the purge's output goes to a script that reads it.
	stop := line
	stop.flags = slices.Concat(line.flags, []string{"-purge=false", "-detach"})
	if code, err := stock.Run(stop.with(c.name, line.args...), c.ui.in, c.ui.err, c.ui.err); code != 0 || err != nil {
		return c.ui.exit(code, err)
	}
	var stopped []string
	for _, job := range jobs {
		ended, err := c.awaitWriters(ctx, client, job)
		if err != nil {
			return c.ui.fail(fmt.Errorf("job %q is stopped and not purged: %w. Run the command again", job.ID, err))
		}
		if ended {
			stopped = append(stopped, job.ID)
		} else {
			c.ui.note("Job %q is not stopped, so it is not purged.", job.ID)
		}
	}
	if len(stopped) == 0 {
		return 0
	}
	line.flags = append(line.flags, "-yes")
	return c.ui.exit(stock.Become(line.with(c.name, stopped...)))
}

// awaitWriters gives false for a job that was not stopped after all, or has been run again.
func (c *jobStop) awaitWriters(ctx context.Context, client *rpc.Client, job structs.Key) (bool, error) {
	var use rpc.VolumeUse
	for said := false; ; said = true {
		var err error
		if use, err = client.VolumeUse(ctx, job, use.Index); err != nil || !use.Stopped || len(use.Allocs) == 0 {
			return use.Stopped, err
		}
		if !said {
			c.ui.note("Job %q is stopped. It is purged once the tasks that hold its volumes have ended, in %s. Ctrl-C leaves it stopped.",
				job.ID, text.Count(len(use.Allocs), "allocation"))
		}
	}
}
