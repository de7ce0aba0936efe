package events

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// repeatAfter is how long the same lasting condition stays out of the log.
const repeatAfter = 5 * time.Minute

// lasting are the kinds that are reported for as long as they hold.
var lasting = map[Kind]hclog.Level{
	DiskMissing: hclog.Error, MountDead: hclog.Error, Failed: hclog.Warn, RecordUnreadable: hclog.Warn, Foreign: hclog.Warn, SettingRefused: hclog.Warn,
	NoVariables: hclog.Warn, PartialView: hclog.Warn, NoRecords: hclog.Warn, Storm: hclog.Warn,
	StrictEnded: hclog.Warn, MoveRefused: hclog.Warn, FenceDoubted: hclog.Warn, FenceOptions: hclog.Warn, WouldMove: hclog.Info, Sleeps: hclog.Info,
}

// Log returns a sink that writes each event as one line.
func Log(log hclog.Logger) Sink {
	var mu sync.Mutex
	said := map[string]time.Time{}
	return func(e Event) {
		message, line := e.describe()
		level, lasts := lasting[e.Kind]
		switch {
		case slices.Contains([]Kind{PoweringOff, NeedsPerson, JobDown, Blind}, e.Kind):
			log.Warn(message, line...)
		case !lasts:
			log.Info(message, line...)
		default:
			mu.Lock()
			defer mu.Unlock()
			if key := fmt.Sprint(message, line); time.Since(said[key]) >= repeatAfter {
				maps.DeleteFunc(said, func(_ string, at time.Time) bool { return time.Since(at) >= repeatAfter })
				said[key] = time.Now()
				log.Log(level, message, line...)
			}
		}
	}
}

// fields are keys and values in turn, as hclog takes them.
type fields []any

// quoted adds a name, so that none can start a line of its own. It leaves out an empty one.
func (f *fields) quoted(key, name string) {
	if name != "" {
		*f = append(*f, key, hclog.Quote(name))
	}
}

func (f *fields) key(kind string, key structs.Key) {
	f.quoted(kind, key.ID)
	f.quoted("namespace", key.Namespace)
}

func (e Event) describe() (message string, f fields) {
	noun := ""
	switch {
	case e.Case != nil:
		noun = f.addCase(e)
	case e.Record != nil:
		noun = f.addRecord(e.Record)
	case e.Machine != nil:
		f.quoted("node", e.Machine.Node.Label())
		f.quoted("fence", e.Machine.Machine.Fence)
		f.quoted("plug", e.Machine.Machine.Plug)
	case e.Move != nil:
		noun = f.addMove(e.Move)
	case e.Foreign != nil:
		f.key("volume", e.Foreign.Volume.Key)
		f.quoted("host", string(e.Foreign.Host))
	}
	f.addOutage(e)
	f.key("job", e.Job)
	f.quoted("plugin", e.Plugin)
	f.quoted("why", e.Why)
	if e.Err != nil {
		f.quoted("error", e.Err.Error())
	}
	if e.Kind == Failed {
		noun = string(e.Operation)
	}
	return strings.Replace(string(e.Kind), "%s", noun, 1), f
}

func (f *fields) addCase(e Event) (noun string) {
	c := e.Case
	f.key("volume", c.Key())
	f.quoted("node", c.Node.Label())
	if noun = "a claim"; c.Claim == nil {
		noun = "an attachment"
		f.quoted("host", string(c.Host))
	}
	f.quoted("alloc", structs.ShortID(c.AllocID()))
	switch e.Kind {
	case Releasing, WouldRelease:
		*f = append(*f, "method", c.Method, "evidence", c.Evidence)
	case Released:
		*f = append(*f, "evidence", e.Evidence, "took", e.Took.Round(time.Millisecond))
	case Holding:
		*f = append(*f, "reason", c.Reason)
		if c.Reason == decide.Blocked {
			first := e.Blockers[0]
			*f = append(*f, "blockers", len(e.Blockers), "blocker", hclog.Quote(first.Key().Namespace+"/"+first.Key().ID), "blocker_reason", first.Reason)
			if f.quoted("blocker_node", first.Node.Label()); first.Outage.Away() {
				f.quoted("fix", "if that machine is off, run nomad-csi node out-of-service for it. A guard or a fence avoids this wait")
			}
		}
	}
	return noun
}

func (f *fields) addOutage(e Event) {
	if e.Node != nil {
		f.quoted("node", e.Node.Label())
	}
	if len(e.Volumes) == 1 {
		f.key("volume", e.Volumes[0])
	} else if len(e.Volumes) > 1 {
		*f = append(*f, "volumes", len(e.Volumes))
	}
	if len(e.Jobs) == 1 {
		f.quoted("job", e.Jobs[0].Job.ID)
	} else if len(e.Jobs) > 1 {
		*f = append(*f, "jobs", len(e.Jobs))
	}
	if e.Kind == Recovered {
		*f = append(*f, "took", e.Took.Round(time.Millisecond))
	}
	f.quoted("token", e.Actor)
}

var moveVerbs = map[decide.MoveKind]string{
	decide.Reschedule: "reschedule an allocation", decide.StopAlloc: "stop an allocation",
	decide.RestartTimer: "restart a node's timer", decide.MarkDown: "mark a node down",
	decide.StopController: "stop a dead machine's controller", decide.ReplaceSleeper: "replace a waiting allocation",
	decide.RestoreEligibility: "give a node its eligibility back", decide.AskObserver: "ask a node's observer", decide.CloseNode: "make a node ineligible",
	decide.ReplaceBroken: "replace an allocation that has lost its storage", decide.EndGhost: "end a stopped allocation that waits for its volume",
	decide.Revive: "evaluate a job", decide.RetireAlloc: "stop an allocation",
}

func (f *fields) addMove(move *decide.Move) (verb string) {
	if f.quoted("node", move.Node.Label()); move.Alloc != nil {
		f.key("job", move.Alloc.Job)
	}
	f.key("volume", structs.Key{ID: move.Volume.ID})
	f.quoted("why", move.Why)
	if move.Evidence != "" {
		*f = append(*f, "evidence", move.Evidence)
	}
	return moveVerbs[move.Kind]
}

func (f *fields) addRecord(record structs.Record) (noun string) {
	switch r := record.(type) {
	case structs.NodeRecord:
		f.quoted("node", r.Name)
		return "a node's storage IDs"
	case structs.PluginRecord:
		*f = append(*f, "plugin", hclog.Quote(r.Plugin), "attaches", r.Attaches)
		return "a plugin"
	case structs.OwedDetach:
		f.key("volume", structs.Key{Namespace: r.Namespace, ID: r.VolumeID})
		f.quoted("host", string(r.Host))
		return "an owed detach"
	case structs.Eligibility:
		f.quoted("node", r.Name)
		return "a node's eligibility"
	case structs.Mark:
		f.quoted("node", r.Name)
		return "an out-of-service record"
	}
	f.quoted("path", record.Path())
	return "a record"
}
