package command

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/command/background"
	"github.com/nomad-csi/nomad-csi/command/stock"
	"github.com/nomad-csi/nomad-csi/nomad/doctor"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

type nodeDrain struct{ meta }

func (*nodeDrain) Synopsis() string    { return "Drain a node, in an order that strands no volume" }
func (*nodeDrain) flagNames() []string { return []string{"-" + dryRunFlag} }

func (*nodeDrain) Help() string {
	return stockHelp("node drain", `
  On a node that runs a CSI plugin, -enable first moves the controller, then the
  other jobs, waits until their volumes are released, and stops the node plugins
  last. Ctrl-C and -detach leave that running in the background on this machine,
  and -disable ends it. With -force, or once the deadline is over, the command
  says which volumes stay mounted.
`, dryRunHelp, "node drain -enable worker-3")
}

// drainSetting gives the background process the node's ID.
const drainSetting = "NOMAD_CSI_DRAINS"

const defaultDeadline = time.Hour

const noAnswer api.Reason = "no-answer"

func (c *nodeDrain) Run(args []string) int {
	ctx := context.Background()
	general := c.writerFlagSet()
	typed := readStockLine(general, args)
	asStock := func() int { return c.ui.exit(stock.Become(typed.with("node drain", typed.args...))) }
	deadline, valid := drainDeadline(typed, general)
	if !valid {
		return asStock()
	}
	d, err := c.prepare(ctx, general, args)
	switch {
	case err != nil && (c.dryRun || os.Getenv(drainSetting) != ""):
		return c.ui.fail(err)
	case c.dryRun:
		d.sayWould()
		return 0
	case errors.Is(err, rpc.ErrNoSuchNode):
		return asStock()
	case err != nil:
		c.ui.warn("Draining as stock Nomad does, which can strand a volume, since the node's use of CSI cannot be read: %v", err)
		return asStock()
	case os.Getenv(drainSetting) != "":
		return c.ui.exit(d.run(ctx, deadline))
	case len(d.use.Claims)+len(d.controllers())+d.use.Ghosts+d.use.Starting == 0:
		return asStock()
	case slices.ContainsFunc(d.use.Claims, func(claim api.Hold) bool { return claim.NodeStatus != string(structs.NodeReady) }):
		c.ui.note(`The node is silent, so no order of steps helps its volumes. If its machine is off, run "nomad-csi node out-of-service".`)
		return asStock()
	}
	if slices.ContainsFunc(d.use.Claims, func(claim api.Hold) bool { return claim.Reason == noAnswer }) {
		c.ui.warn("The node reads ready and does not answer. If it is only cut off, its tasks write on, and a drain has Nomad give their volumes away, " +
			`also those of strict jobs. If its machine is off, run "nomad-csi node out-of-service" instead.`)
		if err := c.ui.confirm("Drain it all the same?", typed.isSet(yesFlag)); err != nil {
			return c.ui.fail(err)
		}
		return asStock()
	}
	if err := c.ui.confirmWrite(ctx, d.session, typed.isSet(yesFlag)); err != nil {
		return c.ui.fail(err)
	}
	if typed.isSet("force") {
		if d.warnOfMounts(); d.mayMeetGhosts() {
			typed.flags = append(typed.flags, "-detach") // the stock command would wait for them
		}
		return asStock()
	}
	if len(typed.args) == 1 && typed.args[0] != string(d.node) && !typed.isSet(yesFlag) && c.ui.ask(fmt.Sprintf("Drain node %q?", d.node)) != nil {
		c.ui.say("The node is not drained.")
		return 0
	}
	return c.ui.exit(c.follow(d.node, typed.isSet("detach")))
}

// drainDeadline is zero for none. The line is not valid if it starts no drain, or the stock binary would refuse it.
func drainDeadline(line stockLine, general *flag.FlagSet) (deadline time.Duration, valid bool) {
	text, hasDeadline := line.values["deadline"]
	deadline, err := time.ParseDuration(cmp.Or(text, defaultDeadline.String()))
	limits := slices.DeleteFunc([]bool{hasDeadline, line.isSet("no-deadline"), line.isSet("force")}, func(set bool) bool { return !set })
	oneNode := len(line.args) == map[bool]int{true: 0, false: 1}[line.isSet("self")] && !slices.Contains(line.args, "")
	unknown := slices.ContainsFunc(slices.Collect(maps.Keys(line.values)), func(name string) bool {
		return !slices.Contains(drainFlags, name) && general.Lookup(name) == nil
	})
	valid = line.isSet("enable") && !line.isSet("disable") && !line.isSet("monitor") && oneNode && !unknown && err == nil && deadline > 0 && len(limits) <= 1
	if line.isSet("no-deadline") {
		deadline = 0
	}
	return deadline, valid
}

// Each step of a drain sets the first of these for itself.
var (
	stepFlags  = []string{"deadline", "no-deadline", "force", "detach", "self", yesFlag}
	drainFlags = append([]string{"enable", "disable", "monitor", "ignore-system", "keep-ineligible", "m", "meta"}, stepFlags...)
)

func (c *nodeDrain) prepare(ctx context.Context, general *flag.FlagSet, args []string) (d *drain, err error) {
	d = &drain{ui: c.ui, line: readStockLine(general, args, stepFlags...), node: structs.NodeID(os.Getenv(drainSetting))}
	general.VisitAll(func(f *flag.Flag) {
		if value, given := d.line.values[f.Name]; given && !slices.Contains([]string{"config", "namespace", dryRunFlag}, f.Name) {
			d.general = append(d.general, "-"+f.Name+"="+value)
		}
	})
	if d.session, err = c.connect(ctx); err != nil {
		return nil, err
	}
	if d.node == "" {
		if d.node, err = d.session.nomad.FindNode(ctx, append(d.line.args, "")[0]); err != nil {
			return nil, err
		}
	}
	if d.use, err = d.session.NodeUse(ctx, string(d.node)); err == nil && d.use.Blind != "" {
		err = errors.New(d.use.Blind)
	}
	return d, err
}

func (d *drain) sayWould() {
	for _, alloc := range d.controllers() {
		d.ui.say("Would first move the controller of plugin %q.", alloc.Plugins[0].PluginID)
	}
	d.ui.say("Would drain node %q.", d.use.NodeName)
	for _, claim := range d.claims() {
		d.ui.say("Would wait for %s to go before the node's plugins stop, unless the drain is forced.", doctor.Phrase(claim))
	}
	for _, hold := range d.use.Blockers {
		d.ui.say("Would make Nomad release %s, though its writer may not have stopped.", doctor.Phrase(hold))
	}
	d.ui.say(dryRunDone)
}

// follow leaves the drain to a process of its own, since a stock drain too outlasts its command.
func (c *nodeDrain) follow(node structs.NodeID, detach bool) (int, error) {
	worker, err := background.Start("nomad-csi-drain-*.log", drainSetting+"="+string(node))
	if err != nil {
		return 1, err
	}
	if !detach {
		if code, ended := worker.Follow(c.ui.out); ended {
			return code, nil
		}
	}
	c.ui.say("The drain of node %q goes on in the background on this machine, as process %d. Its output is in %s.", node, worker.Pid(), worker.Log())
	return 0, nil
}

func runsPlugin(alloc api.NodeAlloc) bool { return len(alloc.Plugins) > 0 }
