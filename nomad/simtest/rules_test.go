//go:build guards

package simtest

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/helper/mutant"
)

const decideDir = "../volumewatcher/decide/"

// guards are edits that each take out a safeguard that is not a line in a list of rules.
var guards = []struct{ name, file, with, without string }{
	{"the main release path", "../executor/executor.go", "e.wake(ctx, a, by[decide.Wake])", ""},
	{"fresh read before a write", "../executor/executor.go", "fresh, err := afresh(ctx)", "fresh, err := plan, error(nil)"},
	{"record before the write", "../executor/executor.go", "if len(plan.Owe) > 0 {", "if false {"},
	{"urgent free first", "../executor/executor.go", "len(plan.Steps) > 0 && plan.Steps[0].Urgent", "false"},
	{"slot kept with no answer", "../executor/detach.go", "!errors.Is(err, rpc.ErrNoAnswer)", "!errors.Is(nil, rpc.ErrNoAnswer)"},
	{"exit that the client saw", "../structs/alloc.go", " && !a.ExitUnseen", ""},
	{"gate for evaluations", decideDir + "region.go", `if plan.Gate == "" {`, "if true {"},
	{"waking jobs", decideDir + "region.go", "plan.Evaluate = Wakeable(d.view)", ""},
	// A server lists such a claim as past, and a snapshot does not, so the two tests stand in for each other.
	{"stopping allocations before 1.11", decideDir + "method.go",
		"claim.Phase != structs.PhaseTaken || claim.Ended() || claim.Alloc.Stopping && !d.view.Region.KeepsStoppingClaims", "claim.Phase.Begun() || claim.Ended()"},
	{"a wait is no retry", decideDir + "method.go", "return !goesWrong || !s.retrying()", "return !goesWrong"},
	{"missed purge", decideDir + "writer.go", "bounded && (s.Writer.Stopping || s.Writer.Status == structs.AllocLost)", "bounded"},
	{"poststop tasks", decideDir + "writer.go", " || s.Writer.Group.StopUnbounded", ""},
	{"release_after", decideDir + "writer.go", "s.after(wait, Timer", "s.after(0, Timer"},
	{"empty attach steps", decideDir + "storage.go", "case driver.emptyAttach:", "case false:"},
	{"replica listings", decideDir + "storage.go", " && !driver.replicates &&", " &&"},
	{"remembered attach step", decideDir + "storage.go", "case remembered:\n\t\ts.Att", "case remembered && false:\n\t\ts.Att"},
	{"evidence of one outage", decideDir + "outage.go", "node.Silent() && outage == node.Outage", "true"},
	{"a purged node's outage", decideDir + "outage.go", " && max(node.ModifyIndex, d.holders()[node.ID]) <= d.view.Memory.ByPath[record.Path()].MadeAt", ""},
	{"the leader's own timer", decideDir + "guard.go", "s.Node.TimedOut && ", ""},
	{"only a node that does not answer", decideDir + "early.go", `d.unanswered(node) && d.machineIsOff(node) != ""`, `node.Status == structs.NodeReady && d.machineIsOff(node) != ""`},
	{"release first", decideDir + "early.go", " && d.releasedFirst(node)", ""},
	{"a fence must have said on", decideDir + "outage.go", " && d.believesFence(node)", ""},
	{"gate for moves", decideDir + "move.go", `if d.plan.Gate != "" {`, "if false {"},
	{"replace = false", decideDir + "move.go", "alloc.Group.NoReplace && ", "false && "},
	{"only a failed claim is rescheduled", decideDir + "follow_up.go", "successor.FailedOnClaim && !successor.Stopping && !failedOtherwise(newest)", "successor.Status == structs.AllocFailed"},
	{"idle nodes are no storm", decideDir + "storm.go", "slices.DeleteFunc(nodes, d.wasIdle)", "nodes"},
	{"power-off delay", decideDir + "fence.go", "d.now.Sub(node.Seen.Since) < PowerOffDelay", "false"},
	{"machine with a ready node", decideDir + "fence.go", "installs := d.nodesOnMachine(node, machine)", "installs := []*structs.Node{node}"},
	{"include_disconnected", decideDir + "fence.go", "if fence.IncludeDisconnected {", "if true {"},
	{"owed detaches", decideDir + "leftover.go", `return owed, s.Host != "" && s.storage().Attaches && !s.detached()`, "return owed, false"},
	{"records only on change", decideDir + "records.go", "if !same && len(record.Hosts) > 0 {", "if same || len(record.Hosts) > 0 {"},
}

var failure = regexp.MustCompile(`(?m)^\s*--- FAIL: (\S+/\S+)|^panic: .*`)

// mustFail tries the stories first, since they are quick. With -short it tries nothing else.
func mustFail(t *testing.T, binary string, env ...string) {
	for _, tests := range []string{"Stories", "Simulation|NeverLater"} {
		cmd := exec.Command(binary, "-test.failfast", "-sim.histories=400", "-test.run", tests)
		cmd.Env = append(os.Environ(), env...)
		if out, err := cmd.CombinedOutput(); err != nil {
			require.Regexp(t, failure, string(out))
			t.Log(strings.TrimSpace(failure.FindString(string(out))))
			return
		} else if testing.Short() {
			break
		}
	}
	t.Error("the simulation passes without it")
}

var ruleName = regexp.MustCompile(`(?m)^\t\{"([^"]+)", `)

func TestEachRuleIsNeeded(t *testing.T) {
	binary := mutant.Build(t, decideDir+"rule.go", "import (", "import (\n\"os\"", "if r.applies(s) {", `if r.name != os.Getenv("WITHOUT") && r.applies(s) {`)
	files, err := filepath.Glob(decideDir + "*.go")
	require.NoError(t, err)
	found := 0
	for _, file := range files {
		source, err := os.ReadFile(file)
		require.NoError(t, err)
		for _, match := range ruleName.FindAllStringSubmatch(string(source), -1) {
			found++
			t.Run(match[1], func(t *testing.T) { mustFail(t, binary, "WITHOUT="+match[1]) })
		}
	}
	require.Greater(t, found, 30, "the rules have moved")
}

func TestEachGuardIsNeeded(t *testing.T) {
	for _, guard := range guards {
		t.Run(guard.name, func(t *testing.T) { mustFail(t, mutant.Build(t, guard.file, guard.with, guard.without)) })
	}
}
