package command

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	sim "github.com/nomad-csi/nomad-csi/nomad/simtest"
)

// against returns the options of a command that works on the model.
func against(s *sim.Story, ui *console) meta {
	operator := s.Command(sim.Rights{})
	return meta{ui: ui, session: &session{service: operator, namespace: &operator.Namespace}}
}

// expect runs a command line, and requires its exit code and some of its words.
func expect(t *testing.T, s *sim.Story, line string, code int, says string) {
	ui, output := capture(t)
	for name, c := range commands(against(s, ui)) {
		if args, ok := strings.CutPrefix(line, name); ok && name != "csi" {
			var exit int
			s.Await(func(context.Context) { exit = c.Run(strings.Fields(args)) })
			s.Equal(code, exit, "%s\n%s", line, output())
		}
	}
	s.Contains(strings.Join(strings.Fields(output()), " "), says, line)
}

func TestCommands(t *testing.T) {
	sim.Tell(t, "a dead node's share", sim.Options{}, func(s *sim.Story) {
		job := s.Start(1, sim.Job{Plugin: &sim.Plugin{Kind: sim.Share}})
		expect(t, s, "csi doctor", 0, "No faults")
		s.Dies(s.Victim)
		expect(t, s, "csi doctor -json", exitFaults, `"held-claim"`)
		expect(t, s, "volume detach j0", 1, "Not released")
		expect(t, s, "volume detach -force j0", 1, "Add -yes")
		expect(t, s, "node out-of-service "+s.Victim.NodeID(), 1, "Add -yes")
		expect(t, s, "plugin deregister share", 1, "in use")
		expect(t, s, "csi pause", 0, "paused")
		expect(t, s, "csi resume", 0, "no longer paused")
		s.Equal(1, job.Claims())
		expect(t, s, "volume detach -force -yes j0", 0, "Released")
		s.AllRunWithin(3 * time.Second)
	})
	sim.Tell(t, "out-of-service outlasts slow storage", sim.Options{}, func(s *sim.Story) {
		job := s.Start(12, sim.Job{Plugin: &sim.Plugin{Kind: sim.SAN, NoListing: true}, Strict: true})
		s.Pass(10 * time.Second)
		s.Change(func() { job.Plugin.DetachTime = 40 * time.Second })
		s.Dies(s.Victim)
		expect(t, s, "node out-of-service -yes "+s.Victim.NodeID(), 0, "not confirmed")
		s.Equal(12, s.Detaches)
		expect(t, s, "node out-of-service -undo "+s.Victim.NodeID(), 0, "is not out of service")
	})
	sim.Tell(t, "detach waits for a stopped task, and gives up on storage that refuses", sim.Options{}, func(s *sim.Story) {
		job := s.Start(1, sim.Job{Plugin: &sim.Plugin{Kind: sim.SAN, Refuses: true}})
		s.LosesReleases = true
		s.SetStopped(job, true)
		s.Pass(25 * time.Second)
		expect(t, s, "volume detach -timeout 10s j0", 1, "Waiting for")
		s.Change(func() { job.Plugin.Refuses = false })
		expect(t, s, "volume detach j0", 0, "Done")
	})
	sim.Tell(t, "a stock write asks while a claim is held", sim.Options{}, func(s *sim.Story) {
		s.Start(1, sim.Job{Plugin: &sim.Plugin{Kind: sim.Share}})
		ui, _ := capture(t)
		s.NoError(ui.confirmWrite(context.Background(), against(s, ui).session, false))
		s.IsCutOff(s.Victim)
		s.ErrorContains(ui.confirmWrite(context.Background(), against(s, ui).session, false), "Add -yes")
	})
}

func TestOneCommandNeverReachesTwoClusters(t *testing.T) {
	t.Setenv("NOMAD_ADDR", "")
	t.Setenv("NOMAD_REGION", "")
	file := rpc.Config{Address: "http://127.0.0.2:4646", RPCAddress: "127.0.0.2:4647", Region: "other"}
	where := func(m meta) []string {
		c := m.connectionWith(file)
		return []string{c.Address, c.RPCAddress, c.Region}
	}
	require.Equal(t, []string{file.Address, file.RPCAddress, file.Region}, where(meta{}))
	require.Equal(t, []string{rpc.DefaultAddress, "", ""}, where(meta{runsStock: true}))
	require.Equal(t, []string{"http://127.0.0.3:4646", "", ""}, where(meta{connection: rpc.Config{Address: "http://127.0.0.3:4646"}}))
}
