package config

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/nomad-csi/nomad-csi/client/guard/service"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// The guard's defaults.
const (
	DefaultAgentConfig = "/etc/nomad.d"
	DefaultMark        = "/run/nomad-csi/guard.hcl"
	defaultWatchdog    = "/dev/watchdog"
)

// Guard is the guard block. Zero values are unset.
type Guard struct {
	DataDir, Watchdog, Mark string
	AgentConfig             []string
	// PauseLimit is structs.Never if it is set so.
	Window, PauseLimit time.Duration
}

func (c *checker) guard(b guardBlock) Guard {
	guard := Guard{
		DataDir: c.path(strings.TrimSpace(b.DataDir)), Watchdog: strings.TrimSpace(b.Watchdog), Mark: c.path(strings.TrimSpace(b.Mark)),
		Window: c.duration(b.Window, b.WindowAt, ""), PauseLimit: c.timer(b.PauseLimit, b.PauseLimitAt),
	}
	for _, path := range b.AgentConfig {
		guard.AgentConfig = append(guard.AgentConfig, c.path(strings.TrimSpace(path)))
	}
	if word := strings.ToLower(guard.Watchdog); word == service.NoWatchdog || word == "softdog" {
		guard.Watchdog = word
	} else if word != "" && !strings.HasPrefix(guard.Watchdog, "/") {
		c.fail(b.WatchdogAt, `watchdog is %q: write a device such as %q, or "softdog", or "none"`, b.Watchdog, defaultWatchdog)
	}
	if guard.Mark != "" && filepath.Ext(guard.Mark) != ".hcl" {
		c.fail(b.MarkAt, "mark is %q: name a file that ends in .hcl, such as %q", b.Mark, DefaultMark)
	}
	return guard
}

// Settings fills in what the block leaves out from the agent's own config.
func (g Guard) Settings() (service.Settings, error) { return g.SettingsFor(nil) }

// SettingsFor goes by the arguments of an agent that runs, if there are any.
func (g Guard) SettingsFor(agentArgs []string) (service.Settings, error) {
	settings := service.Settings{
		Watchdog: cmp.Or(g.Watchdog, defaultWatchdog), Mark: cmp.Or(g.Mark, DefaultMark), Window: g.Window, PauseLimit: max(0, g.PauseLimit),
	}
	if g.PauseLimit == 0 {
		settings.LockLimit = service.DefaultLockLimit
	}
	paths := g.AgentConfig
	if _, err := os.Stat(DefaultAgentConfig); err == nil && paths == nil {
		paths = []string{DefaultAgentConfig}
	}
	agent, err := ReadStock(agentArgs)
	if err != nil || !agent.IsClient() { // they may name files from where the agent was started
		agent, err = ReadStock(configFlags(paths))
	}
	if err == nil && (len(paths) > 0 || agent.IsClient()) {
		settings.Connection, err = agent.Connection()
	}
	if err != nil {
		return settings, fmt.Errorf("reading the Nomad agent's config: %w. Fix it, or set agent_config in the guard block", err)
	}
	settings.Connection.RPCAddress = "" // the guard speaks to every server
	settings.AgentWindow, settings.AgentIsServer = agent.window(), agent.IsServer()
	if settings.StateDir, settings.AllocDir = agent.ClientDirs(g.DataDir); settings.StateDir == "" {
		return settings, errors.New("the Nomad client's data directory is not in " + cmp.Or(strings.Join(paths, " or "), DefaultAgentConfig) +
			": set agent_config or data_dir in the guard block")
	}
	return settings, nil
}

// window is zero unless the agent is a server.
func (s Stock) window() time.Duration {
	if !s.IsServer() {
		return 0
	}
	return s.Heartbeats().Window()
}

// Heartbeats are a server's settings for finding dead nodes.
func (s Stock) Heartbeats() structs.Heartbeats {
	setting := func(name string) time.Duration {
		d, _ := time.ParseDuration(s.settings["server."+name]) // unset is the default, and the agent refuses what is wrong
		return d
	}
	return structs.Heartbeats{
		MinHeartbeatTTL: setting("min_heartbeat_ttl"), HeartbeatGrace: setting("heartbeat_grace"), FailoverHeartbeatTTL: setting("failover_heartbeat_ttl"),
	}
}
