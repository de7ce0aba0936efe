package doctor

import (
	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

const (
	cutOffFix = "If the machine is only cut off, its tasks write on: bring it back. If it is off, say so."
	// A client does not tell the servers twice that an allocation has ended, unless it has forgotten that too.
	forgottenFix = `After a snapshot is restored, run "nomad operator api /v1/client/gc" on every client and restart Nomad there. It then runs what the servers list, and nothing else.`
)

// fix says what would help a case along, and gives the command for it.
func (s Scene) fix(c *decide.Case) (fix, line string) {
	key := c.Key()
	target := []string{key.ID}
	if c.Node.ID != "" {
		target = append(target, s.nodeArgument(c.Node))
	}
	detach := func(flags string) string { return command("volume detach "+flags, key.Namespace, target...) }
	if c.Owed != nil && s.Config.OneOff && s.View.Memory.ByPath[c.Owed.Path()].Unsaved {
		return "This could not be recorded, so keep the command and run it once the plugin has a healthy controller.",
			commandWith([]string{"volume", "detach", "-force", "-external-node-id", string(c.Host)}, key.Namespace, target...)
	}

	switch c.Reason {
	case decide.NoAnswer:
		return cutOffFix, s.outOfService(c.Node)
	case decide.Observed:
		return "End that task, and the release goes ahead. " + forgottenFix, ""
	case decide.Running:
		return "Stop the allocation, or its job if it should not come back.", command("alloc stop -detach", key.Namespace, c.Claim.AllocID)
	case decide.Stopping, decide.TasksAlive:
		return "Wait for its tasks to end.", command("alloc status", key.Namespace, c.AllocID())
	case decide.NoController:
		return s.controllerFix(c.Disk().Plugin, detach("-force"))
	case decide.NoNodePlugin:
		return "Wait for the node's plugin to start. If it never will, force the release.", detach("-force")
	case decide.Moving:
		return "Wait: the plugin gets one detach at a time.", ""
	case decide.StillListed:
		return "If it stays so, the controller's log says what the storage answers.", s.controllerLogs(c.Disk().Plugin)
	case decide.UnknownHost:
		return "Look up the storage's ID for the machine, and give it in place of HOST.", detach("-force -external-node-id HOST")
	case decide.SharedDisk, decide.HostInUse:
		if c.Forceable() {
			break
		}
		return "Stop the other allocation that uses the disk on that host.", command("node status", "", string(c.Node.ID))
	case decide.NotNeeded:
		return "It is detached when a job needs the volume on another node. If nothing on that host uses it, you can do so now.", detach("-force")
	case decide.Unregistered:
		return "Register the volume again, or detach the disk with the storage's own tools.", ""
	case decide.Blocked:
		return s.blockedFix(detach("-force"))
	case decide.FenceUnproven:
		return "Check the fence's plug, since a wrong one can read as off. If the machine is off, say so.", s.outOfService(c.Node)
	case decide.AwaitsFence:
		if c.Node.Seen.Power.Failing {
			return "The fence fails for this machine, as it does for one that was deleted. If the machine is off or gone, say so.", s.outOfService(c.Node)
		}
	case decide.PartialView, decide.NoRecords:
		return "Use a token with the policy look.hcl or operate.hcl, or run \"nomad-csi csi setup\" again if it is the watcher's.", ""
	case decide.Paused:
		return "Resume the watchers, or release it by hand.", command("csi resume", "")
	}
	switch {
	case c.Claim != nil && c.Claim.Phase == structs.PhaseUnmounting && !c.Outage.Away():
		return "If it stays so, the unmount hangs: fix the node plugin, or skip the unmount.", detach("-force")
	case s.failure(c) != "":
		return "Fix what the storage names. The release is tried again by itself while a watcher runs.", s.controllerLogs(c.Disk().Plugin)
	case c.Method == decide.Await || c.Outcome == decide.Releasing && c.Method == decide.Wake:
		return "It goes on by itself. If it stays so, the controller's log says why the storage refuses.", s.controllerLogs(c.Disk().Plugin)
	case c.Method != "":
		return "Release it.", detach("")
	case c.Forceable() && c.Outage.Away():
		return "Make sure that the machine is off, then force it.", detach("-force")
	case c.Forceable() && !c.Until.IsZero():
		return "Wait, or add -force if you know that its tasks have stopped.", detach("")
	case c.Forceable():
		fix = "Make sure that nothing there uses the disk, then force it. " + forgottenFix
		if c.Node.Report == nil {
			fix += ` An observer on the node ("nomad-csi csi observe") would end such a hold by itself.`
		}
		return fix, detach("-force")
	}
	return "Wait a moment.", ""
}

func (s Scene) outOfService(node *structs.Node) string {
	return command("node out-of-service", "", s.nodeArgument(node))
}

// blockedFix is the fix of the first blocker, which is often a share of the very node that the blocked disk is on.
func (s Scene) blockedFix(force string) (fix, line string) {
	if len(s.Plan.Blockers) == 0 {
		return "", "" // the case is from an earlier plan
	}
	blocker := s.Plan.Blockers[0]
	first := s.Hold(blocker)
	fix = Sentence(Phrase(first) + " must go first: " + first.Why)
	if first.Hidden || !blocker.Outage.Away() || !blocker.Forceable() {
		return fix + " Wait for that, or force it along with this one.", force
	}
	return fix + " If that machine is off, say so. A guard or a fence on it avoids this wait.", s.outOfService(blocker.Node)
}

func (s Scene) controllerFix(plugin, force string) (fix, line string) {
	if s.Viewer.Plugins() && !s.View.WantsController(plugin) {
		return "Run the plugin's controller again. If the plugin is gone for good, force the release and detach the disk by hand.", force
	}
	return text.Sprintf("Get a controller of plugin %q healthy; the release then goes ahead.", plugin), command("plugin status", "", plugin)
}

// controllerLogs is the command that shows a controller's log, or else the plugin's status.
func (s Scene) controllerLogs(id string) string {
	if plugin := s.View.Plugins[id]; plugin != nil && len(plugin.Controllers) == 1 && s.Viewer.Plugins() {
		return InstanceLogs(plugin.Controllers[0].AllocID)
	}
	return command("plugin status", "", id)
}

// InstanceLogs is the command that shows the log of a plugin's allocation, in whatever namespace.
func InstanceLogs(allocID string) string { return command("alloc logs -stderr", "*", allocID) }

// nodeArgument is the node's name if that is enough to find it.
func (s Scene) nodeArgument(node *structs.Node) string {
	for _, other := range s.View.Nodes {
		if other.Name == node.Name && other.ID != node.ID {
			return string(node.ID)
		}
	}
	if node.Name == "" {
		return string(node.ID)
	}
	return node.Name
}

// purgeNode has an empty input, which keeps the command from waiting for a body.
func purgeNode(id string) string {
	return command("operator api -X PUT", "", "/v1/node/"+id+"/purge") + " </dev/null"
}
