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
		{"an agent that does no work is not hidden", "lease/machine.go", " && now.within(m.agentGrace(), m.AgentWorked)", ""},
		{"the flush is part of the proof", "lease/pause.go", " && len(m.Unproven(now)) == 0", ""},
		{"a proven pause feeds", "lease/duty.go", "case m.Proven(now):", "case false:"},
		{"a successor has the state", "guard.go", "lease.New(from.Terms, from.State)", "lease.New(from.Terms, lease.State{})"},
		{"only a held claim thaws", "lease/audit.go", "return m.verdictOf(h, now) != Claimed })", "return false })"},
		{"a thaw follows a write", "lease/audit.go", " && m.hasWritten() && m.written <= m.last.Sent", ""},
		{"a silence settles", "lease/audit.go", "m.wasSilent() && (!m.hasSettled() || m.last.Sent < m.roundAt)", "false"},
		{"a lost allocation is refused at the gate", "lease/work.go", "Refuses: refuses}", "Refuses: refuses && false}"},
		{"a heavy writer is frozen early", "lease/work.go", "case missing && len(slow) > 0:", "case false && len(slow) > 0:"},
		{"one volume pays", "lease/work.go", "m.giveUp(now)", "_ = now"},
		{"an only server never pauses", "lease/pause.go", " || m.Alone {", " {"},
		{"no volume, no watchdog", "lease/duty.go", "!feeding.Starves && m.Duty(now).Rests()", "false && m.Duty(now).Rests()"},
		{"a task that outlives its allocation is killed", "lease/machine.go", "m.over[h.Alloc] && !m.ended[h.Path]", "false"},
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
