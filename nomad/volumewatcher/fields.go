package volumewatcher

import (
	"github.com/hashicorp/go-hclog"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// The log fields of each thing. Names are quoted, so that none can start a line of its own.

func noun(c *decide.Case) string {
	if c.Claim == nil {
		return "an attachment"
	}
	return "a claim"
}

func about(c *decide.Case) []any {
	fields := []any{"volume", hclog.Quote(c.Key().ID), "namespace", hclog.Quote(c.Key().Namespace), "node", hclog.Quote(c.Node.Label())}
	if c.Claim == nil {
		return append(fields, "host", hclog.Quote(c.Host))
	}
	return append(fields, "alloc", hclog.Quote(structs.ShortID(c.Claim.AllocID)))
}

func aboutJob(job structs.Key) []any {
	return []any{"job", hclog.Quote(job.ID), "namespace", hclog.Quote(job.Namespace)}
}

func aboutMachine(order decide.FenceOrder) []any {
	return []any{"node", hclog.Quote(order.Node.Label()), "fence", hclog.Quote(order.Machine.Fence), "plug", hclog.Quote(order.Machine.Plug)}
}

func aboutRecord(record structs.Record) (what string, fields []any) {
	switch r := record.(type) {
	case structs.NodeRecord:
		return "a node's storage IDs", []any{"node", hclog.Quote(r.Name)}
	case structs.PluginRecord:
		return "a plugin", []any{"plugin", hclog.Quote(r.Plugin), "attaches", r.Attaches}
	case structs.OwedDetach:
		return "an owed detach", []any{"volume", hclog.Quote(r.VolumeID), "namespace", hclog.Quote(r.Namespace), "host", hclog.Quote(r.Host)}
	case structs.Mark:
		return "an out-of-service mark", []any{"node", hclog.Quote(r.Name)}
	}
	return "a record", []any{"path", record.Path()}
}
