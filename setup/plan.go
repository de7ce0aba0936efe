//go:build linux

package setup

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/zclconf/go-cty/cty"

	guard "github.com/nomad-csi/nomad-csi/client/guard/service"
	"github.com/nomad-csi/nomad-csi/command/agent/config"
	"github.com/nomad-csi/nomad-csi/deploy"
	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// plan is all that a run would change. Making one changes nothing.
type plan struct {
	steps []Step
	left  []string

	writesPolicies, makesToken bool
	startsGuard, stopsGuard    bool
	restarts, startsFinisher   bool
	// wraps and guarded are what Nomad must come back with.
	wraps, guarded bool
	stage          structs.SetupStage
	// needsGuards is about every client.
	needsGuards bool
}

func (p *plan) files() (all []File) {
	for _, step := range p.steps {
		all = append(all, step.Files...)
	}
	return all
}

// add leaves out a step that changes no file, unless it is due all the same.
func (p *plan) add(due bool, step Step) (added bool) {
	step.Files = slices.DeleteFunc(step.Files, func(f File) bool { return !f.changes() })
	if added = due || len(step.Files) > 0; added {
		p.steps = append(p.steps, step)
	}
	return added
}

func (p *plan) leave(format string, args ...any) {
	p.left = append(p.left, text.Sprintf(format, args...))
}

// planner has what a plan is made from.
type planner struct {
	plan
	Options
	m *machine
	c *cluster
	d *disk
}

// protect plans the way there. fence is nil unless the operator has asked for one.
func (p *planner) protect(fence *Step) (*plan, error) {
	p.wraps, p.stage = true, structs.SetupDone
	if err := p.planToken(); err != nil {
		return nil, err
	}
	p.restarts = p.planStart()
	p.planGuard()
	p.restarts = p.planSettings() || p.restarts
	if fence != nil {
		p.add(false, *fence)
	}
	p.advise(fence != nil)
	unmarked := p.guarded && p.c.node.Guard.Mode == ""
	p.restarts = p.restarts || unmarked || !p.m.wrapped || p.m.outdated || p.m.journal != nil
	err := p.planRestart()
	p.planFinisher()
	return &p.plan, cmp.Or(err, p.d.err)
}

func (p *planner) planToken() error {
	own := p.m.config.Nomad.TokenFile == tokenPath
	usersToken := !own && p.m.config.Nomad.TokenFile+p.m.envToken != ""
	if !p.c.acls || !p.m.agent.IsServer() {
		return nil
	}
	switch p.makesToken = p.c.tokenFault != nil; {
	case p.makesToken && usersToken:
		return fmt.Errorf("the token that you have given the watcher does not work (%w): replace it, or take it out so that setup makes one", p.c.tokenFault)
	case p.makesToken && !p.c.manages:
		return errNoToken
	}
	p.writesPolicies = slices.ContainsFunc(p.c.policies, func(its policy) bool { return its.isDue() && (its.stored != nil || !usersToken) })
	step := Step{
		What:  "Make the namespace nomad-csi, the policies nomad-csi and nomad-csi-failover, and a token for this server's watcher.",
		Why:   "The watcher must read every namespace, and release volumes. Your own token is not stored.",
		Price: "That token can also drain and purge nodes, and stop allocations. Only the agent's user can read it.",
	}
	if !p.makesToken {
		step.What = "Bring the watcher's policies up to date."
	}
	if !usersToken {
		token := p.d.put(tokenPath, "00000000-0000-0000-0000-000000000000\n", private, p.m.owner) // the secret is filled in once there is one
		if !p.makesToken {
			token.New.Text = token.Old.Text
		}
		step.Files = []File{token, p.ownConfig(setupDir+"/token.hcl", "nomad", "token_file", cty.StringVal(tokenPath))}
	}
	p.add(p.writesPolicies || p.makesToken, step)
	for _, its := range p.c.policies {
		if its.isUsers() {
			p.leave(`The policy %q has changes of yours, and stays as it is. "nomad-csi csi config validate" names any right that it lacks.`, its.name)
		}
	}
	return nil
}

func (p *planner) ownConfig(path, block, name string, value cty.Value) File {
	file := hclwrite.NewEmptyFile()
	file.Body().AppendNewBlock(block, nil).Body().SetAttributeValue(name, value)
	return p.d.put(path, ownFile+string(file.Bytes()), private, p.m.owner)
}

func (p *planner) planStart() (restarts bool) {
	step := Step{
		What:  "Start Nomad through nomad-csi.",
		Why:   "A server gets a watcher, which frees a dead node's volumes. A client gets an observer, which reports dead mounts.",
		Price: "Two small processes, and firewall rules of their own that reject calls to a dead server.",
		Files: append([]File{p.d.put(dropInPath(p.m.service.name, dropInName), p.m.unit.dropIn(p.m.self), public, 0)}, p.m.unit.handMade...),
	}
	if len(p.m.unit.handMade) > 0 {
		step.What = "Start Nomad through nomad-csi, in place of the lines that were put in by hand."
	}
	if p.d.read(configPath) == nil {
		step.Files = append(step.Files, p.d.put(configPath, deploy.Text("config.hcl"), private, p.m.owner))
	}
	agent := p.d.remove(setupDir + "/agent.hcl")
	if paths, _ := p.m.configPaths(); len(paths) > 0 && !slices.Equal(paths, []string{config.DefaultAgentConfig}) {
		var values []cty.Value
		for _, path := range paths {
			values = append(values, cty.StringVal(path))
		}
		agent = p.ownConfig(agent.Path, "guard", "agent_config", cty.ListVal(values))
	}
	step.Files = append(step.Files, agent)
	return p.add(false, step)
}

// unfenced lists the plugins whose detach does not stop a writer.
func (p *planner) unfenced() []string {
	return p.c.plugins(p.m.config.Rules, func(_ *structs.Plugin, s decide.Storage) bool { return !s.Fences() })
}

// storageUnknown means that no plugin runs yet. The first may be one that needs the guard.
func (p *planner) storageUnknown() bool {
	return len(p.c.plugins(p.m.config.Rules, func(*structs.Plugin, decide.Storage) bool { return true })) == 0
}

func (p *planner) wantsGuards() bool {
	return p.m.guardOn || p.Guard == GuardAlways || p.Guard != GuardNever && (len(p.unfenced()) > 0 || p.storageUnknown())
}

func (p *planner) planGuard() {
	switch {
	case !p.m.agent.IsClient() || !p.wantsGuards():
		return
	case !p.m.guardOn && (p.m.owner != 0 || !atLeast(p.c.oldest, "1.4.0")):
		p.leave("This client gets no guard, which needs an agent that runs as root, and Nomad 1.4 or later. A job here can get two writers.")
		return
	}
	paths, _ := p.m.configPaths()
	step := Step{What: "Bring the guard's units up to date.", Files: guardUnits(p.d, p.m.self, p.m.service.name, slices.Contains(paths, config.DefaultAgentConfig))}
	if p.guarded, p.startsGuard = true, !p.m.guardOn; p.startsGuard {
		step.What, step.Why = "Turn the guard on.", "You have asked for it."
		if unfenced := p.unfenced(); len(unfenced) > 0 {
			step.Why = "With " + text.List(unfenced) + ", a detach does not stop a node that is only cut off from writing. The guard stops it from inside."
		} else if p.Guard != GuardAlways {
			step.Why = "No CSI plugin runs yet, and most storage needs the guard. It rests until this node has a volume."
		}
		step.Price = "If this node loses the servers for 12 s, its tasks with volumes are paused until they are back. " + p.watchdogPrice()
		if p.m.config.Guard.Watchdog == "" && p.m.watchdog != "" {
			step.Files = append(step.Files, p.ownConfig(guardPath, "guard", "watchdog", cty.StringVal(p.m.watchdog)))
		}
	}
	p.restarts = p.add(p.startsGuard, step) || p.restarts
}

func (p *planner) watchdogPrice() string {
	price := "If that fails, or the guard is killed, the watchdog RESETS THE MACHINE"
	if cmp.Or(p.m.config.Guard.Watchdog, p.m.watchdog) == guard.NoWatchdog {
		price = "It cannot reset the machine, so a guard that hangs stops nothing"
	}
	if p.m.config.Guard.Watchdog != "" {
		return price + "."
	}
	return price + ": " + p.m.watchdogWhy + "."
}

// advise adds what setup cannot do for the operator.
func (p *planner) advise(addsFence bool) {
	rules := p.m.config.Rules
	if lone := p.c.plugins(rules, func(plugin *structs.Plugin, s decide.Storage) bool { return s.Attaches && len(plugin.Controllers) < 2 }); len(lone) > 0 {
		p.leave("Run two controllers of %s, on different nodes: give the job count = 2 and a distinct_hosts constraint. If the only one dies with a node, no disk moves until another is up.", text.List(lone))
	}
	p.needsGuards = p.wantsGuards()
	if addsFence || len(rules.Fences) > 0 || !p.m.agent.IsServer() {
		return
	}
	offer := `If your machines have a BMC or are in a cloud, "Add a fence" in the manual shows how.`
	if p.m.virtual == "kvm" || p.m.virtual == "qemu" {
		offer = `This is a KVM guest. If it is on Proxmox, run setup again on each server with -proxmox=HOST.`
	}
	p.leave("With a fence, a dead machine's jobs move in seconds. %s", offer)
}

func (p *planner) planRestart() error {
	if !p.restarts {
		return nil
	}
	switch {
	case p.c.tasks > 0 && p.m.agent.DrainsAtStop():
		return errors.New(`nothing was changed: with drain_on_shutdown, a restart of Nomad would stop this node's tasks. Run "nomad-csi node drain -enable -self" first, or take that setting out and restart Nomad`)
	case p.c.node != nil && !atLeast(p.m.release, "1.5.7") && p.c.holdsVolume():
		return errors.New(`nothing was changed: before 1.5.7, a restart of Nomad fails the allocations that have volumes, while their tasks write on. Run "nomad-csi node drain -enable -self" first`)
	}
	step := Step{What: "Restart Nomad.", Price: "Tasks run on. If Nomad does not come back, everything is put back as it was."}
	switch servers := len(p.c.quorum); {
	case servers >= 3:
		step.What = "Restart Nomad, once the cluster can spare this server."
	case servers > 0:
		step.Price = fmt.Sprintf("With %s, the cluster has no leader for some seconds. ", text.Count(servers, "server")) + step.Price
	}
	if p.m.upgrades {
		step.Price += fmt.Sprintf(" Nomad's binary has been replaced since its start, so %s runs from then on.", p.m.release)
	}
	p.add(true, step)
	return nil
}

// finisherPatience is how long a server waits in the background for the other machines' setup.
const finisherPatience = 24 * time.Hour

func (p *planner) planFinisher() {
	p.startsFinisher = p.add(p.stage == structs.SetupAwaitsGuards && !p.m.finishing, Step{
		What: "Once every client has a guard, shorten failover_heartbeat_ttl and restart Nomad once more. That waits in the background for up to a day.",
		Why:  "A new leader then finds a dead node as soon as the old one would. Without a guard, a healthy client could miss that time.",
	})
}

// found says what the plan rests on.
func (p *planner) found() []string {
	on := map[bool]string{true: "on", false: "off"}
	roles := slices.DeleteFunc([]string{map[bool]string{true: "server"}[p.m.agent.IsServer()], map[bool]string{true: "client"}[p.m.agent.IsClient()]}, func(role string) bool { return role == "" })
	paths, _ := p.m.configPaths()
	lines := []string{fmt.Sprintf("Nomad %s, %s, from %s with %s. ACLs are %s, and TLS is %s.",
		p.m.release, strings.Join(roles, " and "), p.m.service.name, cmp.Or(strings.Join(paths, " and "), "flags alone"), on[p.c.acls], on[p.c.rpc.UsesTLS()])}
	if p.m.virtual != "" {
		lines = append(lines, "A virtual machine, under "+p.m.virtual+".")
	}
	p.c.plugins(p.m.config.Rules, func(plugin *structs.Plugin, s decide.Storage) bool {
		needs := map[bool]string{true: "its detach stops a writer", false: "it needs the guard"}[s.Fences()]
		lines = append(lines, text.Sprintf("Plugin %q (%s), with %s: %s.", plugin.ID, plugin.Provider, text.Count(len(plugin.Controllers), "controller"), needs))
		return false
	})
	return lines
}
