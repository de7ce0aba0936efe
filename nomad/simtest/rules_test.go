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

const (
	decideDir = "../volumewatcher/decide/"
	outageDir = "../outage/"
)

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
	{"evidence of one outage", outageDir + "region.go", "return made == node.Outage", "return true"},
	{"a purged node's outage", outageDir + "region.go", " && max(node.ModifyIndex, r.holders()[node.ID]) <= r.view.Memory.ByPath[record.Path()].MadeAt", ""},
	{"stored start of an outage", outageDir + "region.go", "if record.SilentSince.IsZero() ||", "if true ||"},
	{"the leader's own timer", outageDir + "proof.go", "node.TimedOut && ", ""},
	{"only a node that does not answer", outageDir + "region.go", "return o // a node that answers", "o.Phase = Unanswered // a node that answers"},
	{"release first", decideDir + "hurry.go", " && d.releasedFirst(o)", ""},
	{"a fence must have said on", outageDir + "proof.go", " && o.Fence == Believed", ""},
	{"gate for moves", decideDir + "move.go", `if d.plan.Gate != "" {`, "if false {"},
	{"replace = false", decideDir + "move.go", "alloc.Group.NoReplace && ", "false && "},
	{"only a failed claim is rescheduled", decideDir + "follow_up.go", "successor.FailedOnClaim && !failedOtherwise(newest)", "successor.Status == structs.AllocFailed"},
	{"a writer without a claim", decideDir + "follow_up.go", "mayWrite := d.writesUnclaimed(o, old)", "mayWrite := false"},
	{"eligibility is given back", decideDir + "move.go", "\t\td.restoreEligibilities()\n", ""},
	{"idle nodes are no storm", outageDir + "storm.go", "slices.DeleteFunc(silent, r.wasIdle)", "silent"},
	{"power-off delay", decideDir + "fence.go", "d.within(PowerOffDelay, node.Seen.Since) && !d.overtaken[node.ID]", "false"},
	{"machine with a ready node", decideDir + "fence.go", "installs := d.installsOn(o.Node, machine)", "installs := []outage.Outage{o}"},
	{"include_disconnected", decideDir + "fence.go", "if fence.IncludeDisconnected {", "if true {"},
	{"owed detaches", decideDir + "leftover.go", `return owed, s.Host != "" && s.storage().Attaches && !s.detached()`, "return owed, false"},
	{"records only on change", decideDir + "records.go", "!reflect.DeepEqual(record, d.view.Memory.Nodes[id])", "!reflect.DeepEqual(record, nil)"},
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
