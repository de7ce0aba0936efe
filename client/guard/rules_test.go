//go:build guards

package guard_test

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/helper/mutant"
)

func TestEachRuleIsNeeded(t *testing.T) {
	for _, rule := range []struct{ name, file, with, without string }{
		{"count from the sending", "contact.go", "Accepted(beat.Node, sent, now)", "Accepted(beat.Node, now, now)"},
		{"room for two timeouts", "lease/terms.go", "(left / 2)", "(left)"},
		{"a reset before the window ends", "lease/terms.go", "9 * t.Beat()", "12 * t.Beat()"},
		{"an election renews", "lease/machine.go", "len(voters) == 0 || !m.Holds(now)", "true"},
		{"every voter", "lease/machine.go", "sent = min(sent, m.leaderless[voter])", "_ = voter"},
		{"no revival", "lease/machine.go", "m.Holds(now) || now.within(2*m.Beat(), m.readyAt)", "true"},
		{"a dead agent is not hidden", "lease/machine.go", "return m.HasAgent(now) && (", "return ("},
		{"an agent may restart", "lease/terms.go", "return 2 * t.Window", "return 3 * t.Beat()"},
		{"the flush is part of the proof", "lease/machine.go", " && len(m.unflushed()) == 0", ""},
		{"a proven pause feeds", "lease/machine.go", "case m.Proven(now):", "case false:"},
		{"a successor has the state", "guard.go", "lease.New(from.Terms, from.State)", "lease.New(from.Terms, lease.State{})"},
		{"only a held claim thaws", "lease/work.go", "return m.verdict(h, now) != Claimed })", "return false })"},
		{"a block file system is not dropped", "lease/work.go", "(h.Kind != Share || !flushed)", "!flushed"},
	} {
		t.Run(rule.name, func(t *testing.T) {
			binary := mutant.Build(t, rule.file, rule.with, rule.without)
			// A failure of one test does not cut the other short, so a few histories are tried first.
			for _, histories := range []string{"100", "1500"} {
				if out, err := exec.Command(binary, "-sim.histories", histories).CombinedOutput(); err != nil {
					require.Contains(t, string(out), "--- FAIL: TestSimulation")
					return
				}
			}
			t.Error("the simulation passes without it")
		})
	}
}
