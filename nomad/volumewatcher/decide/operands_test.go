//go:build guards

package decide

import (
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/helper/mutant"
)

// A condition that no test needs either never decides, or is not tested. One that keeps a nil away counts by its panic.
func TestEachOperandDecides(t *testing.T) {
	binary, operands := mutant.WithoutOperands(t, ".", "../../outage")
	passesWithout := func(id string) bool {
		cmd := exec.Command(binary, "-test.failfast", "-test.timeout=20s")
		cmd.Env = append(os.Environ(), mutant.Setting+"="+id)
		return cmd.Run() == nil
	}
	require.True(t, passesWithout(""), "the tests fail as they are")
	t.Log(len(operands), "operands")
	for _, operand := range operands {
		t.Run(operand.ID, func(t *testing.T) {
			t.Parallel()
			assert.False(t, passesWithout(operand.ID), "the tests pass without %s: %s", operand.ID, operand.Text)
		})
	}
}
