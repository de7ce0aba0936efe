package supervisor

import (
	"slices"

	"github.com/prometheus/procfs"
)

// Helper is a process beside an agent.
type Helper struct {
	Pid int
	// Args are the agent's, after the program's name.
	Args []string
}

// Helpers finds those of an agent. It needs Linux, and their user or root.
func Helpers(agent int) (helpers []Helper, err error) {
	all, err := procfs.AllProcs()
	for _, process := range all {
		args, _ := process.CmdLine() // one that has ended has none
		for _, role := range []Role{RoleSupervisor, RoleWatcher} {
			if len(args) == 0 || args[0] != role.processName() {
				continue
			}
			if environment, _ := process.Environ(); slices.Contains(environment, role.setting(agent)) {
				helpers = append(helpers, Helper{process.PID, args[1:]})
			}
		}
	}
	return helpers, err
}
