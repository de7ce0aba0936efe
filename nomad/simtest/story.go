package simtest

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/operations"
)

// Story is a world in which a test causes the faults.
type Story struct {
	*World
	*require.Assertions
	// Watcher is the last that StartWatcher started.
	Watcher        *Watcher
	Victim, Second *Host
}

// Tell runs a story on the old and the new Nomad, and fails it if an invariant breaks.
func Tell(t *testing.T, name string, options Options, plot func(s *Story)) {
	for _, options.Old = range []bool{false, true} {
		t.Run(fmt.Sprintf("%s/old=%t", name, options.Old), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := &Story{World: New(options), Assertions: require.New(t)}
				defer s.Close()
				s.Victim, s.Second = s.Hosts[0], s.Hosts[1]
				plot(s)
				s.Empty(s.Broken())
			})
		})
	}
}

// Start runs copies of a job, named j0, j1 and so on, on the victim unless it says otherwise.
func (s *Story) Start(n int, job Job) (last *Job) {
	if job.On == nil {
		job.On = s.Victim
	}
	for range n {
		job.Name = fmt.Sprint("j", len(s.Jobs))
		last = s.Run(job)
	}
	s.Pass(time.Second)
	return last
}

// StartWatcher gives a new watcher time to make its records.
func (s *Story) StartWatcher() {
	s.Watcher = s.Watch()
	s.Pass(time.Second)
}

// Dies cuts a machine's power, and waits for Nomad to notice.
func (s *Story) Dies(host *Host) {
	s.PowerOff(host)
	s.Pass(heartbeat + time.Second)
}

// IsCutOff partitions machines, and waits for Nomad to notice.
func (s *Story) IsCutOff(hosts ...*Host) {
	for _, host := range hosts {
		s.Partition(host)
	}
	s.Pass(heartbeat + time.Second)
}

// AllRunWithin requires that every job writes in time.
func (s *Story) AllRunWithin(d time.Duration) {
	s.Pass(time.Second)
	s.True(s.Until(d, s.AllRun), "%v do not run\n%s", s.Down(), s.Log())
}

// Ask makes an operator's call while time passes, and requires that it succeeds.
func Ask[Reply any](s *Story, call func(context.Context) (Reply, error)) (reply Reply) {
	var err error
	s.Await(func(ctx context.Context) { reply, err = call(ctx) })
	s.NoError(err)
	return reply
}

// OutOfService marks a machine's node.
func (s *Story) OutOfService(o *operations.Operator, host *Host) *api.OutOfService {
	return Ask(s, func(ctx context.Context) (*api.OutOfService, error) { return o.MarkOutOfService(ctx, host.NodeID()) })
}

// Detach detaches a job's volume.
func (s *Story) Detach(o *operations.Operator, job *Job, options api.DetachOptions) *api.Release {
	return Ask(s, func(ctx context.Context) (*api.Release, error) { return o.Detach(ctx, job.Name, options) })
}

// Force is a forced detach from a new command.
func (s *Story) Force(job *Job, host *Host) *api.Release {
	s.Forcing(15 * time.Second)
	return s.Detach(s.Command(Rights{}), job, api.DetachOptions{Node: host.NodeID(), Force: true, Wait: 10 * time.Second})
}
