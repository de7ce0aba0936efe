//go:build linux

package setup

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"

	"github.com/nomad-csi/nomad-csi/helper/text"
)

const (
	unitDir       = "/etc/systemd/system"
	usualUnit     = "nomad.service"
	guardUnit     = "nomad-csi-guard.service"
	finisherUnit  = "nomad-csi-setup.service"
	packagedUnits = "/usr/lib/systemd/system"
)

var errNoSystemd = errors.New(`this machine does not run systemd, so nothing was changed. Do this instead: start Nomad as "nomad-csi agent" with its usual flags, ` +
	`and on storage that needs the guard, start "nomad-csi csi guard" before it and add "-config /run/nomad-csi". "Set up by hand" in the manual has the steps and the token`)

func command(argv ...string) (string, error) {
	output, err := exec.Command(argv[0], argv[1:]...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", text.Command(argv...), err, strings.TrimSuffix(strings.Join(strings.Fields(string(output)), " "), "."))
	}
	return strings.TrimSpace(string(output)), nil
}

func systemctl(args ...string) error {
	_, err := command(append([]string{"systemctl"}, args...)...)
	return err
}

// service is what systemd says of one.
type service struct {
	name            string
	pid, restarts   int
	active, enabled bool
	failed          bool
	// files are its unit and then its drop-ins, in the order in which they count.
	files []string
}

func showServices(pattern string) (all []service, err error) {
	output, err := command("systemctl", "show", "--property=Id,MainPID,NRestarts,ActiveState,UnitFileState,FragmentPath,DropInPaths", "--", pattern)
	for block := range strings.SplitSeq(output, "\n\n") {
		its := map[string]string{}
		for line := range strings.Lines(block) {
			key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
			its[key] = value
		}
		s := service{name: its["Id"], active: its["ActiveState"] == "active", failed: its["ActiveState"] == "failed",
			enabled: its["UnitFileState"] == "enabled", files: strings.Fields(its["FragmentPath"] + " " + its["DropInPaths"])}
		s.pid, _ = strconv.Atoi(its["MainPID"]) // with none, it is 0
		s.restarts, _ = strconv.Atoi(its["NRestarts"])
		all = append(all, s)
	}
	return all, err
}

func showService(name string) (service, error) {
	all, err := showServices(name)
	return all[0], err
}

// agentArgs is nil unless the service runs a Nomad agent.
func (s service) agentArgs() []string {
	process, _ := procfs.NewProc(s.pid) // one that has ended has no command line
	argv, _ := process.CmdLine()
	if s.pid == 0 || len(argv) < 2 || argv[1] != "agent" || !strings.Contains(filepath.Base(argv[0]), "nomad") {
		return nil
	}
	return argv[2:len(argv):len(argv)]
}

var errNoAgent = errors.New(`no service runs a Nomad agent here: start it ("systemctl start nomad"), and run this again`)

// findAgent takes the one that runs. A name only narrows the choice.
func findAgent(name string) (service, error) {
	if name == "" {
		name = "*.service"
	}
	all, err := showServices(name)
	switch all = slices.DeleteFunc(all, func(s service) bool { return s.agentArgs() == nil }); {
	case err != nil:
		return service{}, err
	case len(all) == 0:
		return service{}, errNoAgent
	case len(all) > 1:
		return service{}, fmt.Errorf(`both %s and %s run a Nomad agent, and setup takes one on a machine: name it with -unit. "Set up by hand" in the manual is for the other`, all[0].name, all[1].name)
	}
	return all[0], nil
}
