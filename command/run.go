// Package command is the command line: our commands, and the way to the stock binary for all others.
package command

import (
	"fmt"
	"os"
	"strings"

	"github.com/hashicorp/cli"

	"github.com/nomad-csi/nomad-csi/command/stock"
)

// command is one of ours.
type command interface {
	cli.Command
	// flagNames are its own flags, for shell completion.
	flagNames() []string
}

func commands(m meta) map[string]command {
	wrapping := m
	wrapping.runsStock = true
	return map[string]command{
		"csi":                 csiCommand{},
		"csi config":          csiConfig{},
		"csi config reload":   &csiConfigReload{meta: m},
		"csi config validate": &csiConfigValidate{meta: m},
		"csi doctor":          &csiDoctor{meta: m},
		"csi drill":           &csiDrill{meta: m},
		"csi guard":           &csiGuard{meta: m},
		"csi history":         &csiHistory{meta: m},
		"csi notify":          &csiNotify{meta: m},
		"csi observe":         &csiObserve{meta: m},
		"csi pause":           &csiPause{meta: m, pause: true},
		"csi protection":      &csiProtection{meta: m},
		"csi resume":          &csiPause{meta: m},
		"csi setup":           &csiSetup{ui: m.ui},
		"csi status":          &csiStatus{meta: m},
		"csi version":         &csiVersion{ui: m.ui},
		"csi watch":           &csiWatch{meta: m},
		"job stop":            &jobStop{meta: wrapping, name: "job stop"},
		"stop":                &jobStop{meta: wrapping, name: "stop"},
		"node drain":          &nodeDrain{meta: wrapping},
		"node out-of-service": &nodeOutOfService{meta: m},
		"plugin deregister":   &pluginDeregister{meta: m},
		"plugin status":       &pluginStatus{meta: wrapping},
		"volume create":       &volumeRegister{meta: wrapping, create: true},
		"volume delete":       &volumeDelete{meta: wrapping},
		"volume detach":       &volumeDetach{meta: m},
		"volume register":     &volumeRegister{meta: wrapping},
		"volume status":       &volumeStatus{meta: wrapping},
		"volume validate":     &volumeValidate{meta: m},
	}
}

// Run runs a command line and returns its exit code. For a stock command it does not return.
func Run(args []string) int {
	ui := newConsole()
	ours := commands(meta{ui: ui})
	if os.Getenv("COMP_LINE") != "" {
		return completeLine(ours, args)
	}
	args, err := withNodeID(meta{ui: ui, runsStock: true}, args)
	switch {
	case err != nil:
		return ui.fail(err)
	case meant(ours, args) != "":
		ui.fail(fmt.Errorf(`there is no such command. Did you mean "nomad-csi %s"?`, meant(ours, args)))
		return exitUnknown
	case len(args) > 0 && args[0] == "agent":
		return runAgent(ui, args[1:])
	case len(args) > 0 && ours[args[0]] != nil, len(args) > 1 && ours[strings.Join(args[:2], " ")] != nil:
	case submitsJob(args) > 0:
		return submitJob(meta{ui: ui, runsStock: true}, args)
	case len(footnote(ours, args)) > 0:
		return runWithFootnote(ui, args, footnote(ours, args))
	default:
		return ui.exit(stock.Become(args))
	}
	factories := map[string]cli.CommandFactory{}
	for name, c := range ours {
		factories[name] = func() (cli.Command, error) { return c, nil }
	}
	return ui.exit((&cli.CLI{Name: "nomad-csi", Args: args, Commands: factories, HelpWriter: ui.out, ErrorWriter: ui.err}).Run())
}
