//go:build linux

package setup

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/hashicorp/go-version"
	"github.com/prometheus/procfs"

	guard "github.com/nomad-csi/nomad-csi/client/guard/service"
	"github.com/nomad-csi/nomad-csi/command/agent/config"
	"github.com/nomad-csi/nomad-csi/command/agent/supervisor"
)

// machine is what setup finds out without asking the cluster.
type machine struct {
	self    string
	service service
	unit    usersUnit
	owner   int
	// args and agent leave out our own settings. wrapped means that the agent runs with those.
	args    []string
	agent   config.Stock
	wrapped bool
	release *version.Version
	// upgrades means that the agent's binary has been replaced since its start, and outdated that ours has.
	upgrades, outdated bool
	// config has setup's files, and envToken is one that the unit gives the agent.
	config   *config.Config
	envToken string

	virtual               string
	guardOn, finishing    bool
	watchdog, watchdogWhy string
	// journal is nil unless a run was cut short.
	journal *journal
}

func surveyMachine(d *disk, unitName string) (m *machine, err error) {
	m = &machine{}
	if m.self, err = ownBinary(); err != nil {
		return nil, err
	}
	if m.service, err = findAgent(unitName); err != nil {
		return nil, err
	}
	if others, _ := filepath.Glob(dropInPath("*", dropInName)); len(others) > 0 && others[0] != dropInPath(m.service.name, dropInName) {
		return nil, fmt.Errorf("setup has %s already, and takes one agent on a machine: undo that first", others[0])
	}
	if err := m.readAgent(d); err != nil {
		return nil, err
	}
	if m.config, err = config.LoadFound(""); err != nil {
		return nil, err
	}
	if m.journal, err = readJournal(); err != nil {
		return nil, err
	}
	guardService, guardErr := showService(guardUnit)
	finisher, finisherErr := showService(finisherUnit)
	m.guardOn, m.finishing = guardService.enabled && guardService.active, finisher.active
	m.virtual, _ = command("systemd-detect-virt", "--vm") // it fails on any other machine
	if stateDir, _ := m.agent.ClientDirs(""); m.agent.IsClient() && !m.guardOn {
		m.watchdog, m.watchdogWhy = guard.AdviseWatchdog(stateDir)
	}
	return m, errors.Join(guardErr, finisherErr, d.err)
}

// ownBinary refuses one that a user could replace, since root is going to run it.
func ownBinary() (string, error) {
	self, err := os.Executable()
	for path := self; err == nil && path != "/"; path = filepath.Dir(path) {
		var stat syscall.Stat_t
		if err = syscall.Stat(path, &stat); stat.Uid != 0 || stat.Mode&0o003 != 0o001 || !regexp.MustCompile(`^[\w./-]+$`).MatchString(path) {
			return "", fmt.Errorf(`a service must not run %s, since %s is not a plain path that only root can change and every user can reach: run "sudo install %[1]s /usr/local/bin/", and use that`, self, path)
		}
	}
	return self, err
}

// replaced ends the name of a program whose file is another by now.
const replaced = " (deleted)"

func (m *machine) readAgent(d *disk) error {
	process, err := procfs.NewProc(m.service.pid)
	if err != nil {
		return err
	}
	program, programErr := process.Executable()
	dir, dirErr := process.Cwd()
	status, statusErr := process.NewStatus()
	environment, environmentErr := process.Environ()
	// Relative paths in its config then mean the same to us.
	if err := errors.Join(programErr, dirErr, statusErr, environmentErr, os.Chdir(dir)); err != nil {
		return err
	}
	m.owner, m.envToken = int(status.UIDs[0]), settingIn(environment, "NOMAD_TOKEN")
	program, m.upgrades = strings.CutSuffix(program, replaced)
	if m.args = m.service.agentArgs(); len(m.args) > 0 && m.args[0] == "-config="+settingsDir {
		m.args, m.wrapped = m.args[1:], true
	}
	helpers, _ := supervisor.Helpers(m.service.pid) // with none, the restart is due anyway
	m.outdated = slices.ContainsFunc(helpers, func(h supervisor.Helper) bool {
		path, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", h.Pid))
		return strings.HasSuffix(path, replaced)
	})
	if m.unit, err = readUnit(d, m.service, program); err != nil {
		return err
	}
	if m.agent, err = config.ReadStock(m.args); err != nil {
		return fmt.Errorf("the agent's config: %w. Nomad would not start again, so fix that first", err)
	}
	named := cmp.Or(settingIn(environment, config.Setting), m.namedConfig(d), configPath)
	switch {
	case named != configPath:
		return fmt.Errorf("the agent's nomad-csi reads %s, and setup works with %s: move the file there, and take its name out of %s", named, configPath, m.service.name)
	case len(m.agent.Unread) > 0:
		return fmt.Errorf("the agent's config %s can be read only once: save it as a file", m.agent.Unread[0])
	case slices.ContainsFunc(m.args, func(arg string) bool { return strings.HasPrefix(strings.TrimLeft(arg, "-"), "dev") && arg[0] == '-' }):
		return errors.New("this is a -dev agent, which forgets everything at a restart: give it a config with a data_dir")
	}
	said, err := command(m.unit.start.program, "version")
	if err == nil {
		m.release, err = version.NewVersion(regexp.MustCompile(`\d+\.\d+\.\d+`).FindString(said))
	}
	return err
}

func settingIn(environment []string, name string) string {
	for _, setting := range environment {
		if value, ok := strings.CutPrefix(setting, name+"="); ok {
			return value
		}
	}
	return ""
}

func (m *machine) namedConfig(d *disk) (path string) {
	for _, file := range m.unit.handMade {
		if flag := ownFlag.FindString(d.read(file.Path).Text); flag != "" {
			path = strings.Trim(flag[strings.LastIndexAny(flag, "= ")+1:], `"`)
		}
	}
	return path
}

// configPaths are those on the agent's command line, made absolute. others counts its other words.
func (m *machine) configPaths() (paths []string, others int) {
	for i := 0; i < len(m.args); i++ {
		name, value, hasValue := strings.Cut(strings.TrimLeft(m.args[i], "-"), "=")
		if name != "config" || !hasValue && i+1 == len(m.args) {
			others++
			continue
		}
		if !hasValue {
			i++
			value = m.args[i]
		}
		path, _ := filepath.Abs(value) // we are in the agent's directory
		paths = append(paths, path)
	}
	return paths, others
}

// checkConfig finds a fault that has come in since the agent's start. No putting back would fix that.
func (m *machine) checkConfig() error {
	paths, others := m.configPaths()
	output, err := exec.Command(m.unit.start.program, append([]string{"config", "validate"}, paths...)...).CombinedOutput()
	// The check knows nothing of flags, which may give what the files lack.
	if said := strings.Join(strings.Fields(string(output)), " "); err != nil && len(paths) > 0 && (others == 0 || strings.Contains(said, "loading")) {
		return fmt.Errorf("nothing was changed, since Nomad would not start again with its own config. Fix that first: %s", said)
	}
	return nil
}
