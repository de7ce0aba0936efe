//go:build mutants

package simtest

import (
	"encoding/json"
	"errors"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/helper/mutant"
)

const (
	decideDir   = "../volumewatcher/decide/"
	outageDir   = "../outage/"
	executorDir = "../executor/"

	// The usual ways to switch a condition or a statement off.
	isTrue, isFalse, skipped = "(OFF || TEXT)", "(!OFF && (TEXT))", "if !OFF { TEXT }"
)

// guards each take out a safeguard that is not a line in a list of rules.
var guards = []mutant.Switch{
	{Name: "the main release path", File: executorDir + "executor.go", Text: "e.wake(ctx, a, by[decide.Wake])", Switched: skipped},
	{Name: "fresh read before a write", File: executorDir + "executor.go", Text: "fresh, err := afresh(ctx)", Switched: "if OFF { afresh = func(context.Context) (*decide.Plan, error) { return plan, nil } }; TEXT"},
	{Name: "record before the write", File: executorDir + "executor.go", Text: "len(plan.Owe) > 0", Switched: isFalse},
	{Name: "urgent free first", File: executorDir + "executor.go", Text: "len(plan.Steps) > 0 && plan.Steps[0].Urgent", Switched: isFalse},
	{Name: "slot kept with no answer", File: "../rpc/errors.go", Text: "errors.Is(err, ErrNoAnswer)", Switched: isFalse},
	{Name: "a follower's error is no answer", File: "../rpc/errors.go", Text: "!detachEnded.MatchString(refusal.Text)", Switched: isFalse},
	{Name: "an election ends no detach", File: decideDir + "slot.go", Text: "slot.Since.IsZero() || d.view.Flight", Switched: "OFF && slot.Leader != d.view.Region.Leader || TEXT"},
	{Name: "a slot that was never used", File: executorDir + "detach.go", Text: "e.noteFlight(slot, structs.FlightOver) ", Switched: skipped},
	{Name: "a detach that was never sent", File: decideDir + "slot.go", Text: "!d.within(neverSentAfter, since)", Switched: isFalse},
	{Name: "a listing shows the end", File: decideDir + "slot.go", Text: "d.hasTakenEffect(slot, stored.SeenAt)", Switched: isFalse},
	{Name: "Nomad's last write shows the end", File: decideDir + "slot.go", Text: "d.nomadHasFinished(slot)", Switched: isFalse},
	{Name: "a failed allocation's write does not", File: decideDir + "slot.go", Text: "a.Status.Finished()", Switched: isFalse},
	{Name: "exit that the client saw", File: "../structs/alloc.go", Text: "!a.ExitUnseen", Switched: isTrue},
	{Name: "gate for evaluations", File: decideDir + "region.go", Text: `plan.Gate == ""`, Switched: isTrue},
	{Name: "waking jobs", File: decideDir + "region.go", Text: "Wakeable(d.view)", Switched: "map[bool][]*structs.BlockedJob{false: TEXT}[OFF]"},
	{Name: "stopping allocations before 1.11", File: decideDir + "method.go", Text: "return claim.Phase != structs.PhaseTaken ||", Switched: "if OFF { return claim.Phase.Begun() || claim.Ended() }; TEXT"},
	{Name: "a wait is no retry", File: decideDir + "method.go", Text: "!s.retrying()", Switched: isFalse},
	{Name: "missed purge", File: decideDir + "writer.go", Text: "s.Writer.Stopping || s.Writer.Status == structs.AllocLost", Switched: isTrue},
	{Name: "poststop tasks", File: decideDir + "writer.go", Text: "s.Writer.Group.StopUnbounded", Switched: isFalse},
	{Name: "release_after", File: decideDir + "writer.go", Text: "s.after(wait, Timer", Switched: "if OFF { wait = 0 }; TEXT"},
	{Name: "no timer by default", File: decideDir + "storage.go", Text: "&driver.hypervisor, ReleaseAfter: structs.Never", Switched: "&driver.hypervisor, ReleaseAfter: map[bool]time.Duration{false: structs.Never, true: time.Minute}[OFF]"},
	{Name: "no timer against a node that answers", File: decideDir + "writer.go", Text: "case !s.Outage.Away():\n\t\ts.holdFor", Switched: "case !s.Outage.Away() && !(OFF && s.witness() == nil):\n\t\ts.holdFor"},
	{Name: "empty attach steps", File: decideDir + "storage.go", Text: "case driver.emptyAttach:", Switched: "case driver.emptyAttach && !OFF:"},
	{Name: "replica listings", File: decideDir + "storage.go", Text: "s.CanDetach && !driver.replicates", Switched: "s.CanDetach && (OFF || !driver.replicates)"},
	{Name: "remembered attach step", File: decideDir + "storage.go", Text: "case remembered:\n\t\ts.Att", Switched: "case remembered && !OFF:\n\t\ts.Att"},
	{Name: "evidence of one outage", File: outageDir + "region.go", Text: "made == node.Outage", Switched: isTrue},
	{Name: "a purged node's outage", File: outageDir + "region.go", Text: "max(node.ModifyIndex, r.holders()[node.ID]) <= r.view.Memory.ByPath[record.Path()].MadeAt", Switched: isTrue},
	{Name: "stored start of an outage", File: outageDir + "region.go", Text: "record.SilentSince.IsZero()", Switched: isTrue},
	{Name: "the leader's own timer", File: outageDir + "proof.go", Text: "node.TimedOut", Switched: isTrue},
	{Name: "only a node that does not answer", File: outageDir + "region.go", Text: "return o // a node that answers", Switched: "if !OFF { return o }; o.Phase = Unanswered //"},
	{Name: "release first", File: decideDir + "hurry.go", Text: "d.releasedFirst(o)", Switched: isTrue},
	{Name: "a fence must have said on", File: outageDir + "proof.go", Text: "o.Fence == Believed", Switched: isTrue},
	{Name: "gate for moves", File: decideDir + "move.go", Text: `d.plan.Gate != ""`, Switched: isFalse},
	{Name: "replace = false", File: decideDir + "move.go", Text: "alloc.Group.NoReplace", Switched: isFalse},
	{Name: "only a failed claim is rescheduled", File: decideDir + "follow_up.go", Text: "successor.FailedOnClaim && !failedOtherwise(newest)", Switched: "TEXT || OFF && successor.Status == structs.AllocFailed"},
	{Name: "a writer without a claim", File: decideDir + "follow_up.go", Text: "d.judgeClaim(volume, freed).Evidence == \"\"", Switched: isFalse},
	{Name: "an unknown allocation is retired", File: decideDir + "follow_up.go", Text: "!old.Moved", Switched: isFalse},
	{Name: "eligibility is given back", File: decideDir + "move.go", Text: "d.restoreEligibilities()", Switched: skipped},
	{Name: "what has lost its storage is replaced", File: decideDir + "move.go", Text: "d.replaceBroken()", Switched: skipped},
	{Name: "but not beside a writer", File: decideDir + "broken.go", Text: "!b.Elsewhere", Switched: isTrue},
	{Name: "nor for ever", File: executorDir + "move.go", Text: "!limited", Switched: isTrue},
	{Name: "a closed node waits for its volumes", File: decideDir + "eligibility.go", Text: "d.isLettingGo(node)", Switched: isFalse},
	{Name: "a node is closed for a detach", File: decideDir + "move.go", Text: "d.closeForDetaches()", Switched: skipped},
	{Name: "second detaches", File: decideDir + "second_detach.go", Text: "volume != nil && d.secondDetachMayWait(volume)", Switched: isFalse},
	{Name: "ghosts and failures after a boot", File: decideDir + "move.go", Text: "d.unstall()", Switched: skipped},
	{Name: "disks that nothing lists", File: decideDir + "suspect.go", Text: "waiting == nil", Switched: isTrue},
	{Name: "idle nodes are no storm", File: outageDir + "storm.go", Text: "case r.holds(o.Node) ||", Switched: "case OFF || r.holds(o.Node) ||"},
	{Name: "power-off delay", File: decideDir + "fence.go", Text: "d.within(PowerOffDelay, node.Seen.Since)", Switched: isFalse},
	{Name: "machine with a ready node", File: decideDir + "fence.go", Text: "installs := d.installsOn(o.Node, machine)", Switched: "TEXT; if OFF { installs = []outage.Outage{o} }"},
	{Name: "include_disconnected", File: decideDir + "fence.go", Text: "fence.IncludeDisconnected", Switched: isTrue},
	{Name: "owed detaches", File: decideDir + "leftover.go", Text: `s.Host != "" && s.storage().Attaches`, Switched: isFalse},
	{Name: "records only on change", File: decideDir + "records.go", Text: "!reflect.DeepEqual(record, d.view.Memory.Nodes[id])", Switched: isTrue},
}

// anyRule lets each line in a list of rules be taken out by its name.
var anyRule = mutant.Switch{File: decideDir + "rule.go", Text: "r.applies(s)", Switched: "r.name != without && TEXT"}

var (
	ruleName = regexp.MustCompile(`(?m)^\t\{"([^"]+)", `)
	failure  = regexp.MustCompile(`(?m)^\s+--- FAIL: (\S+)`)
	crash    = regexp.MustCompile(`(?m)^(panic|fatal error): .*`)
)

func ruleNames(t *testing.T) (names []string) {
	files, err := filepath.Glob(decideDir + "*.go")
	require.NoError(t, err)
	for _, file := range slices.DeleteFunc(files, func(file string) bool { return strings.HasSuffix(file, "_test.go") }) {
		source, err := os.ReadFile(file)
		require.NoError(t, err)
		for _, match := range ruleName.FindAllStringSubmatch(string(source), -1) {
			names = append(names, match[1])
		}
	}
	require.Greater(t, len(names), 30, "the rules have moved")
	return names
}

// TestEachSafeguardIsNeeded requires that some story fails without it. A crash shows only that the code is not made to run so.
func TestEachSafeguardIsNeeded(t *testing.T) {
	binary, names := mutant.WithSwitches(t, append(guards, anyRule)), ruleNames(t)
	for _, guard := range guards {
		names = append(names, guard.Name)
	}
	tell := func(without, stories string) (string, error) {
		cmd := exec.Command(binary, "-test.failfast", "-test.timeout=5m", "-test.run="+stories)
		cmd.Env = append(os.Environ(), mutant.Setting+"="+without, "GOMAXPROCS=1", "GOGC=400")
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	out, err := tell("nothing", "Stories")
	require.NoError(t, err, "the stories fail with nothing taken out:\n%s", out)

	var mu sync.Mutex
	hints, catches := readCatches(t), map[string]string{}
	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			out, _ := tell(name, "^"+strings.ReplaceAll(regexp.QuoteMeta(hints[name]), "/", "$/^")+"$")
			if !failure.MatchString(out) {
				out, _ = tell(name, "Stories")
			}
			require.Empty(t, crash.FindString(out), "a crash is no catch")
			require.True(t, failure.MatchString(out), "the stories pass without it")
			mu.Lock()
			defer mu.Unlock()
			catches[name] = failure.FindStringSubmatch(out)[1]
		})
	}
	t.Cleanup(func() {
		if *update {
			text, err := json.MarshalIndent(catches, "", "  ")
			require.NoError(t, errors.Join(err, os.WriteFile(catchesFile, append(text, '\n'), 0o644)))
		}
	})
}

// catchesFile names the story that last caught each mutant. It is tried first, which only saves time.
const catchesFile = "testdata/catches.json"

var update = flag.Bool("update", false, "rewrite "+catchesFile)

func readCatches(t *testing.T) (catches map[string]string) {
	text, err := os.ReadFile(catchesFile)
	require.NoError(t, errors.Join(err, json.Unmarshal(text, &catches)))
	return catches
}
