package e2e

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/command/agent"
	"github.com/nomad-csi/nomad-csi/command/agent/config"
	"github.com/nomad-csi/nomad-csi/e2e/checker"
	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
)

const (
	sampleEvery = 2 * time.Second
	// lieLasts is how long the status may disagree with the journals. An observer takes 10 s to call a mount hung.
	lieLasts = 20 * time.Second
)

// sample is what the status said at one moment.
type sample struct {
	at   time.Time
	jobs []api.JobHealth
}

// watchStatus asks the watcher or, where none serves plain HTTP, works as a command does. Its result gives the samples, and ends the asking.
func (c *lab) watchStatus() (end func() []sample) {
	connection := rpc.Config{Address: c.Address(0), Token: c.ManagementToken()}
	if strings.HasPrefix(connection.Address, "https") {
		connection.CAFile, connection.CertFile, connection.KeyFile = cluster.CAFile, cluster.CertFile("client"), cluster.KeyFile("client")
	}
	nomad, err := rpc.New(connection)
	c.NoError(err)
	command, watcher := agent.OneOff(nomad, &config.Config{}), &api.Client{Token: connection.Token}
	ctx, cancel := context.WithCancel(context.Background())
	var samples []sample
	var asking sync.WaitGroup
	asking.Go(func() {
		for tick := time.Tick(sampleEvery); ctx.Err() == nil; {
			status, err := watcher.Status(ctx, api.StatusOptions{Sparing: true})
			if err != nil {
				status, err = command.Status(ctx, api.StatusOptions{Sparing: true})
			}
			if err == nil && status.Blind == "" {
				samples = append(samples, sample{status.At, status.Jobs})
			}
			select {
			case <-tick:
			case <-ctx.Done():
			}
		}
	})
	return func() []sample {
		cancel()
		asking.Wait()
		return samples
	}
}

// lies holds the samples to the writers' own journals.
func (c *lab) lies(samples []sample) (lies []string) {
	journals := map[string][]checker.Line{}
	for _, journal := range c.Journals() {
		if len(journal) > 0 {
			journals[journal[0].Alloc] = append(journals[journal[0].Alloc], journal...)
		}
	}
	wrote := func(alloc string, at time.Time) bool {
		return slices.ContainsFunc(journals[alloc], func(l checker.Line) bool { return !l.Failed && l.Time.Sub(at).Abs() < sampleEvery })
	}
	since, allocs, last := map[string]time.Time{}, map[string][]string{}, time.Time{}
	for _, s := range samples {
		still := map[string]time.Time{}
		for _, job := range s.jobs {
			id, lie := job.Namespace+"/"+job.JobID+"/"+job.Group, ""
			for _, writer := range job.Writers {
				if !slices.Contains(allocs[id], writer.AllocID) {
					allocs[id] = append(allocs[id], writer.AllocID)
				}
				if job.State == api.JobWriting && len(journals[writer.AllocID]) > 0 && !wrote(writer.AllocID, s.at) {
					lie = id + " is said to write, and does not"
				}
			}
			// Nobody can know that a task writes on a node that is cut off, and its job is rightly taken for down.
			writesInSight := func(alloc string) bool { return wrote(alloc, s.at) && !c.WasOut(journals[alloc][0].Node, s.at) }
			if job.State != api.JobWriting && job.Wanted == 1 && slices.ContainsFunc(allocs[id], writesInSight) {
				lie = fmt.Sprintf("%s is said to be %s (%s), and writes", id, job.State, job.Cause)
			}
			if still[lie] = since[lie]; still[lie].IsZero() || s.at.Sub(last) > lieLasts/2 {
				still[lie] = s.at
			}
			if lie != "" && s.at.Sub(still[lie]) > lieLasts && !slices.Contains(lies, lie) {
				lies = append(lies, lie)
			}
		}
		since, last = still, s.at
	}
	return lies
}
