package command

import (
	"cmp"
	"context"
	"strconv"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/command/stock"
	"github.com/nomad-csi/nomad-csi/nomad/doctor"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// shownReferences is how many live references of one kind are listed without -verbose.
const shownReferences = 10

type pluginStatus struct{ meta }

func (*pluginStatus) Synopsis() string    { return "Show a plugin, with all that refers to it" }
func (*pluginStatus) flagNames() []string { return nil }

func (*pluginStatus) Help() string {
	return stockHelp("plugin status", `
  The output ends with whole plugin IDs, the true counts where Nomad's differ, why
  an instance is unhealthy, and what refers to the plugin. Output with -json or -t
  is Nomad's.
`, "", "plugin status smb")
}

func (c *pluginStatus) Run(args []string) int {
	line := readStockLine(c.flagSet(), args)
	stockArgs := line.with("plugin status", line.args...)
	if len(line.args) > 1 || line.machineReadable() || !line.isCSI() {
		return c.ui.exit(stock.Become(stockArgs))
	}
	prefix := cmp.Or(line.args...)
	plugins, err := c.plugins(context.Background(), prefix)
	one := prefix != "" && len(plugins) == 1
	code := 0
	if !one || stockCanReach(plugins[0].ID) {
		var stockErr error
		if code, stockErr = stock.Run(stockArgs, c.ui.in, c.ui.out, c.ui.err); stockErr != nil {
			return c.ui.fail(stockErr)
		}
	}
	switch {
	case err != nil && code == 0:
		c.ui.warn("The references cannot be shown: %v", err)
	case one:
		c.printOne(plugins[0], line.values["verbose"] == "true")
	case len(plugins) > 0:
		c.printAll(plugins)
	}
	return code
}

func (c *pluginStatus) plugins(ctx context.Context, prefix string) ([]api.Plugin, error) {
	s, err := c.connect(ctx)
	if err != nil {
		return nil, err
	}
	return s.Plugins(ctx, prefix)
}

func pluginState(plugin api.Plugin) string {
	if plugin.Stale {
		return "stale: nothing live refers to it"
	}
	return "in use"
}

func (c *pluginStatus) printAll(plugins []api.Plugin) {
	c.ui.heading("Counted From What Is Live")
	rows := [][]string{{"ID", "Controllers", "Nodes", "State"}}
	ratio := func(healthy, expected int) string { return strconv.Itoa(healthy) + "/" + strconv.Itoa(expected) }
	for _, plugin := range plugins {
		n := plugin.Counted
		rows = append(rows, []string{plugin.ID, ratio(n.ControllersHealthy, n.ControllersExpected), ratio(n.NodesHealthy, n.NodesExpected), pluginState(plugin)})
	}
	c.ui.table(c.ui.out, rows)
}

func (c *pluginStatus) printOne(plugin api.Plugin, verbose bool) {
	c.ui.heading("Counted From What Is Live")
	rows := [][]string{{"ID", "= " + plugin.ID}, {"State", "= " + pluginState(plugin)}}
	if plugin.Counted != plugin.Reported {
		rows = append(rows, []string{"Healthy/Expected", "= " + doctor.Counts(plugin.Counted) + " (Nomad shows " + doctor.Counts(plugin.Reported) + ")"})
	}
	c.ui.table(c.ui.out, rows)

	rows = [][]string{{"Type", "Node", "Allocation", "Why"}}
	for _, instance := range plugin.Instances {
		if !instance.Healthy {
			rows = append(rows, []string{instance.Type, cmp.Or(instance.NodeName, instance.NodeID), structs.ShortID(instance.AllocID), instance.Why})
		}
	}
	if len(rows) > 1 {
		c.ui.heading("Unhealthy Instances")
		c.ui.table(c.ui.out, rows)
	}
	c.ui.heading("References")
	c.printReferences(plugin.References, verbose)
}

func (c *pluginStatus) printReferences(references []api.PluginReference, verbose bool) {
	if len(references) == 0 {
		c.ui.say("No references")
		return
	}
	rows := [][]string{{"Kind", "Namespace", "ID", "State", "Why"}}
	ofKind, hidden := map[string]int{}, 0
	for _, ref := range references {
		if ofKind[ref.Kind]++; ofKind[ref.Kind] > shownReferences && ref.Live && !verbose {
			hidden++
			continue
		}
		id := withStatus(ref.ID, ref.Name)
		if ref.Hidden {
			id = "<not readable>"
		}
		rows = append(rows, []string{ref.Kind, ref.Namespace, id, map[bool]string{true: "live", false: "stale"}[ref.Live], ref.Why})
	}
	c.ui.table(c.ui.out, rows)
	if hidden > 0 {
		c.ui.say("%d more live references: add -verbose to see them.", hidden)
	}
}
