package command

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/hashicorp/go-hclog"

	"github.com/nomad-csi/nomad-csi/client/observer"
	"github.com/nomad-csi/nomad-csi/command/agent"
	"github.com/nomad-csi/nomad-csi/command/agent/config"
	"github.com/nomad-csi/nomad-csi/command/agent/supervisor"
	"github.com/nomad-csi/nomad-csi/command/stock"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
)

const agentConfigFlag = "csi-config"

func agentHelp() string {
	return stockHelp("agent", `
  On a server, a watcher runs beside the agent and acts while that server leads.
  It frees the volume claims of dead nodes and collected allocations. As root on
  Linux, servers and clients also have their calls to a dead server fail at once,
  and a client gets an observer, as with "nomad-csi csi observe".
`, `
  -csi-config=<path>
    The nomad-csi config file. Overrides NOMAD_CSI_CONFIG. Without ACLs, none is
    needed. Default = /etc/nomad-csi/config.hcl
`, "sudo nomad-csi agent -config /etc/nomad.d")
}

// runAgent becomes the stock agent, after starting a supervised watcher if it is a server.
func runAgent(ui *console, args []string) int {
	if slices.ContainsFunc(args, func(arg string) bool { return slices.Contains(helpFlags, arg) }) {
		fmt.Fprintln(ui.out, agentHelp())
		return 0
	}
	path, stockArgs, err := cutConfigFlag(args)
	if err != nil {
		return ui.fail(err)
	}
	log := newLog(ui, false)
	role, agentPid := supervisor.OwnRole()
	if role == supervisor.RoleSupervisor {
		supervisor.Supervise(supervisor.WhileAlive(role, agentPid), agentPid, log)
		return 0
	}
	if role == supervisor.RoleWatcher {
		err := agent.Run(supervisor.WhileAlive(role, agentPid), func() (agent.Watch, error) { return watchBeside(path, stockArgs, log) })
		if err != nil {
			log.Error(`NO WATCHER RUNS, so a dead node's volumes are left to Nomad. Fix this, and it starts by itself`, "error", hclog.Quote(err.Error()))
			return 1
		}
		return 0
	}
	if _, err := stock.Find(); err != nil {
		return ui.fail(err)
	}
	// Only the watcher's process reads our config, so no fault in it can keep the agent from starting.
	if getsWatcher(path, stockArgs, log) {
		if _, err := supervisor.Start(context.Background(), supervisor.RoleSupervisor, os.Getpid()); err != nil {
			log.Error("starting the agent with no watcher", "error", err)
		}
	}
	return ui.exit(stock.Become(append([]string{"agent"}, stockArgs...)))
}

func cutConfigFlag(args []string) (path string, rest []string, err error) {
	for i := 0; i < len(args); i++ {
		name, value, hasValue := strings.Cut(args[i], "=")
		switch {
		case name != "-"+agentConfigFlag && name != "--"+agentConfigFlag:
			rest = append(rest, args[i])
		case hasValue:
			path = value
		case i+1 == len(args):
			return "", nil, errors.New("-" + agentConfigFlag + " needs the path of a config file")
		default:
			i++
			path = args[i]
		}
	}
	return path, rest, nil
}

func getsWatcher(path string, stockArgs []string, log hclog.Logger) bool {
	path, _ = config.Find(path)
	own, err := config.ReadStock(stockArgs)
	for _, unread := range own.Unread {
		log.Warn(`leaving a config to the agent, since it can be read only once. If it makes this a server or sets addresses, `+
			`ports or TLS, no watcher can work here: save it as a file, or run "nomad-csi csi watch"`, "config", hclog.Quote(unread))
	}
	switch {
	case err != nil:
		// The stock agent says best what is wrong with its own config.
		log.Warn("starting no watcher: cannot read the agent's config", "error", err)
	case !own.IsServer() && !canActOnClient(own):
	case runtime.GOOS == "windows":
		log.Warn(`starting no watcher: on Windows, run "nomad-csi csi watch" as a service of its own`)
	case config.ReadableOnce(path):
		log.Error("starting no watcher: it reads its config at each start, and this one can be read only once. Save it as a file", "config", hclog.Quote(path))
	default:
		return true
	}
	return false
}

// watchBeside returns what runs beside the agent, as the files now have it.
func watchBeside(path string, stockArgs []string, log hclog.Logger) (agent.Watch, error) {
	file, err := config.LoadFound(path)
	if err != nil {
		return agent.Watch{}, err
	}
	connect := func() (rpc.Config, error) {
		own, err := config.ReadStock(stockArgs)
		if err != nil {
			return rpc.Config{}, err
		}
		local, err := own.Connection()
		if err != nil && (file.Nomad.Address == "" || file.Nomad.RPCAddress == "") {
			return rpc.Config{}, fmt.Errorf("%w. Give address and rpc_address in the nomad-csi config", err)
		}
		// The watcher asks its own server whether that leads, so NOMAD_ADDR must not send it elsewhere.
		fromEnv := rpc.FromEnvironment()
		fromEnv.Address, fromEnv.RPCAddress, fromEnv.Region = "", "", ""
		return file.Nomad.Or(fromEnv).Or(local), nil
	}
	connection, err := connect()
	own, _ := config.ReadStock(stockArgs) // connect has reported a fault
	return agent.Watch{Config: file, Connection: connection, Beside: connect, ClientOnly: !own.IsServer(), Observer: observerFor(own, connection), Log: log}, err
}

// observerFor is nil unless the agent is a client whose mounts we can see.
func observerFor(own config.Stock, connection rpc.Config) *observer.Settings {
	state, allocs := own.ClientDirs("")
	if !canActOnClient(own) || state == "" {
		return nil
	}
	if !own.IsServer() {
		connection.RPCAddress = "" // nothing listens there
	}
	return &observer.Settings{StateDir: state, AllocDir: allocs, Connection: connection}
}

func canActOnClient(own config.Stock) bool {
	return own.IsClient() && runtime.GOOS == "linux" && os.Geteuid() == 0
}

func newLog(ui *console, asJSON bool) hclog.Logger {
	return hclog.New(&hclog.LoggerOptions{Name: "nomad-csi", Output: ui.err, JSONFormat: asJSON})
}
