//go:build guards

package volumewatcher

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// guards are edits that each take one safeguard out of the product.
var guards = []struct{ name, file, with, without string }{
	{"region-wide check", "decide/region.go", "case len(d.plan.Blockers) > 0:", "case false:"},
	{"stopping allocations before 1.11", "decide/method.go", "claim.Alloc.Stopping && !d.view.Region.KeepsStoppingClaims", "false"},
	{"live tasks", "decide/writer.go", "case c.Claim.Alloc.TasksAlive:", "case false:"},
	{"stop time", "decide/writer.go", "claim.LastSeen.Group.StopTime+StopMargin", "0"},
	{"poststop tasks", "decide/writer.go", " && !claim.LastSeen.Group.StopUnbounded", ""},
	{"release_after", "decide/writer.go", "d.after(c, d.start(c), wait, Timer", "d.after(c, d.start(c), 0, Timer"},
	{"no timer for a fenced node", "decide/writer.go", "case d.fenced(c.Node):", "case false:"},
	{"strict mode", "decide/writer.go", "c.Reason = Strict", "d.judgeSilent(c)"},
	{"detach_fences needs an attach step", "decide/storage.go", "s.DetachFences && s.Attaches && s.sure", "s.DetachFences"},
	{"fresh read before a write", "watcher.go", "d, err := w.Decide(ctx, mirror.BeforeWrite, nil)", "d, err := cached, error(nil)"},
	{"healthy controller", "decide/method.go", "case !storage.CanDetach:", "case false:"},
	{"remembered attach step", "decide/storage.go", "case remembered:", "case false:"},
	{"wake only", "decide/method.go", "case !nomadCanDetach(c.Node, plugin), unmountStuck:", "case true:"},
	{"host that uses the disk", "decide/method.go", "case d.freesWithoutDetach(c):", "case false:"},
	{"detach from a ready host", "decide/debts.go", "!node.Silent() && !slices.ContainsFunc(elsewhere, keepsOthersOut)", "false && elsewhere == nil"},
	{"evidence of one outage", "../structs/node.go", "n.Silent() && (outage == n.Outage || outage == n.OutageToRecord())", "true"},
	{"storm", "decide/storm.go", "d.stormy[plugin] = true", ""},
	{"power-off delay", "decide/fence.go", "d.now.Sub(node.Seen.Since) < PowerOffDelay", "false"},
	{"machine with a ready node", "decide/fence.go", "installs := d.nodesOnMachine(node, machine)", "installs := []*structs.Node{node}"},
	{"include_disconnected", "decide/fence.go", "if fence.IncludeDisconnected {", "if true {"},
	{"release under way", "decide/region.go", "case slices.ContainsFunc(d.plan.Cases, d.moving):", "case false:"},
	{"owed detaches", "decide/owe.go", `return owed, c.Host != "" && d.storageOf(owed.Plugin).Attaches && !d.detached(c)`, "return owed, false"},
	{"waking jobs", "decide/decide.go", "d.plan.Evaluate = Wakeable(view)", ""},
	{"records only on change", "decide/records.go", "if !same && len(record.Hosts) > 0 {", "if same || len(record.Hosts) > 0 {"},
}

var brokenInvariant = regexp.MustCompile(`invariant .*\n.*-sim.seed=\d+`)

// TestEachGuardIsNeeded builds the simulation without each guard in turn, and expects it to fail.
func TestEachGuardIsNeeded(t *testing.T) {
	for _, guard := range guards {
		t.Run(guard.name, func(t *testing.T) {
			path, err := filepath.Abs(guard.file)
			require.NoError(t, err)
			source, err := os.ReadFile(path)
			require.NoError(t, err)
			require.Equal(t, 1, strings.Count(string(source), guard.with), "the guard has moved")

			edited, overlay := filepath.Join(t.TempDir(), "edited.go"), filepath.Join(t.TempDir(), "overlay.json")
			require.NoError(t, os.WriteFile(edited, []byte(strings.Replace(string(source), guard.with, guard.without, 1)), 0o600))
			replacements, err := json.Marshal(map[string]map[string]string{"Replace": {path: edited}})
			require.NoError(t, err)
			require.NoError(t, os.WriteFile(overlay, replacements, 0o600))

			out, _ := exec.Command("go", "test", "-vet=off", "-overlay", overlay, "-run", "Simulation", ".", "-sim.histories", "10000").CombinedOutput()
			require.Regexp(t, brokenInvariant, string(out))
			t.Log(strings.Join(strings.Fields(brokenInvariant.FindString(string(out))), " "))
		})
	}
}
