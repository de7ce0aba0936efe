package rpc

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// TestInvariant8WeHaveNoCallThatDeletesOrCollects pins every write that the product's source can
// make. Whoever adds one must come here, and read the invariant.
func TestInvariant8WeHaveNoCallThatDeletesOrCollects(t *testing.T) {
	overRPC := regexp.MustCompile(`method\{name: "([^"]+)"`)
	overHTTP := regexp.MustCompile(`\.(?:Jobs|Nodes|Allocations|CSIVolumes|CSIPlugins|System|Operator|Raw|Namespaces)\(\)\.(\w+)`)
	reads := regexp.MustCompile(`(^|\.)(List\w*|Get\w*|Info|Read|Ping|Leader|Members|Peers|Allocations|Evaluations|Stats|ResolveToken|Query|Response)$`)
	var writes []string
	require.NoError(t, filepath.WalkDir("../..", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") || strings.HasPrefix(filepath.ToSlash(path), "../../e2e/") {
			return err
		}
		source, err := os.ReadFile(path)
		for _, match := range append(overRPC.FindAllStringSubmatch(string(source), -1), overHTTP.FindAllStringSubmatch(string(source), -1)...) {
			if !reads.MatchString(match[1]) {
				writes = append(writes, filepath.Base(path)+": "+match[1])
			}
		}
		return err
	}))
	require.ElementsMatch(t, []string{
		"methods.go: CSIVolume.Unpublish", "methods.go: Job.Evaluate", "methods.go: CSIPlugin.Delete",
		"methods.go: Variables.Apply", "methods.go: Variables.RenewLock", "methods.go: Namespace.UpsertNamespaces",
		"methods.go: Node.UpdateStatus", "methods.go: Node.EmitEvents", // a guard, for its own node
		"methods.go: Alloc.Stop", "methods.go: Node.Deregister", // for a machine that is known to be off
		"methods.go: Node.UpdateEligibility", // for a moment, or back to what it was
		"methods.go: NodeMeta.Apply",         // a question to a node's observer
		"methods.go: Eval.Reap",              // the record of one ghost, and no evaluation
		"placeholder.go: EnforceRegister", "placeholder.go: Deregister",
		"varstore.go: Register", // our own namespace
		// A drill, for its own job and volume and the node that it was given.
		"job.go: EnforceRegister", "job.go: ToggleEligibility", "logs.go: Signal", "fault.go: Meta", "fault.go: UpdateDrain", "fault.go: ToggleEligibility",
		"cleanup.go: Deregister", "cleanup.go: Deregister",
	}, writes)
}
