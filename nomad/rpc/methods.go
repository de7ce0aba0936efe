package rpc

import (
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// method is one of Nomad's RPCs.
type method struct {
	name string
	// right is the ACL rule that the call needs, for the error when it is denied.
	right string
	// write marks a call that must not be sent twice.
	write bool
	// slow marks a call that waits for a storage plugin.
	slow bool
	// patient marks a call that is never given up. It cannot be called back, so a timeout would
	// only hide that it is still to come.
	patient bool
	// local marks a call that any server judges by itself, and that takes readNode.
	local bool
}

const (
	callTimeout = 30 * time.Second
	// pluginTimeout is a little over the two minutes that Nomad gives a storage plugin.
	pluginTimeout = 150 * time.Second

	readJob    = `the "read-job" capability in the namespace`
	readNode   = `node { policy = "read" }`
	writeNode  = `node { policy = "write" }`
	readPlugin = `plugin { policy = "read" }`
	nodeSecret = "the secret of a registered node"
	management = "the rights of a management token"
	variables  = `variables { path "*" { capabilities = ["list", "read", "write", "destroy"] } } in the namespace "` + structs.RecordNamespace + `"`
)

var (
	rpcPing          = method{name: "Status.Ping"}
	rpcLeader        = method{name: "Status.Leader"}
	rpcPeers         = method{name: "Status.Peers"}
	rpcMembers       = method{name: "Status.Members", right: readNode, local: true}
	rpcRegions       = method{name: "Region.List"}
	rpcNamespaces    = method{name: "Namespace.ListNamespaces", right: readJob}
	rpcAddNamespace  = method{name: "Namespace.UpsertNamespaces", right: management, write: true}
	rpcTokens        = method{name: "ACL.ListTokens", right: management}
	rpcResolveToken  = method{name: "ACL.ResolveToken"}
	rpcPolicies      = method{name: "ACL.ListPolicies", right: "the right to read its own policies"}
	rpcPolicy        = method{name: "ACL.GetPolicy", right: "the right to read its own policies"}
	rpcClaimPolicies = method{name: "ACL.GetClaimPolicies", right: "the right to read its own policies"}
	rpcVolumes       = method{name: "CSIVolume.List", right: `the "csi-mount-volume" or "csi-read-volume" capability in every namespace`}
	rpcVolume        = method{name: "CSIVolume.Get", right: `the "csi-mount-volume" or "csi-read-volume" capability in the namespace`}
	rpcListDisks     = method{name: "CSIVolume.ListExternal", right: rpcVolume.right, slow: true}
	rpcUnpublish     = method{name: "CSIVolume.Unpublish", right: `the "csi-mount-volume" capability in the namespace, and ` + readPlugin, write: true}
	rpcDetach        = method{name: rpcUnpublish.name, right: rpcUnpublish.right, write: true, patient: true}
	rpcPlugins       = method{name: "CSIPlugin.List", right: readPlugin}
	rpcPlugin        = method{name: "CSIPlugin.Get", right: readPlugin}
	rpcDeletePlugin  = method{name: "CSIPlugin.Delete", right: management, write: true}
	rpcNodes         = method{name: "Node.List", right: readNode}
	rpcNode          = method{name: "Node.GetNode", right: readNode}
	rpcNodeAllocs    = method{name: "Node.GetAllocs", right: readNode}
	rpcHeartbeat     = method{name: "Node.UpdateStatus", right: nodeSecret}
	rpcNodeEvents    = method{name: "Node.EmitEvents", right: nodeSecret}
	rpcOwnAllocs     = method{name: "Node.GetClientAllocs", right: nodeSecret}
	rpcReadOwnAllocs = method{name: "Alloc.GetAllocs", right: nodeSecret}
	rpcNodeMeta      = method{name: "NodeMeta.Apply", right: writeNode, write: true}
	rpcNodeStatus    = method{name: rpcHeartbeat.name, right: management + " on Nomad 1.9 and 1.10, and later releases take none", write: true}
	rpcPurgeNode     = method{name: "Node.Deregister", right: writeNode, write: true}
	rpcEligibility   = method{name: "Node.UpdateEligibility", right: writeNode, write: true}
	rpcNodeStats     = method{name: "ClientStats.Stats", right: readNode, local: true}
	rpcStopAlloc     = method{name: "Alloc.Stop", right: `the "alloc-lifecycle" capability in the namespace`, write: true}
	rpcDropAlloc     = method{name: "Eval.Reap", right: "the certificate of a server, as a watcher beside one has", write: true}
	rpcJobEvals      = method{name: "Job.Evaluations", right: readJob}
	rpcAllocs        = method{name: "Alloc.List", right: readJob}
	rpcAlloc         = method{name: "Alloc.GetAlloc", right: readJob}
	rpcEvals         = method{name: "Eval.List", right: readJob}
	rpcJobs          = method{name: "Job.List", right: `the "list-jobs" capability in every namespace`}
	rpcJob           = method{name: "Job.GetJob", right: readJob}
	rpcJobAllocs     = method{name: "Job.Allocations", right: readJob}
	rpcEvaluate      = method{name: "Job.Evaluate", right: `the "submit-job" capability in the namespace ("evaluate-job" from 1.11.2, "read-job" before 1.6)`, write: true}
	rpcVariables     = method{name: "Variables.List", right: variables}
	rpcVariable      = method{name: "Variables.Read", right: variables}
	rpcRenewLock     = method{name: "Variables.RenewLock", right: variables}
	rpcDeployments   = method{name: "Deployment.List", right: readJob}
	rpcSetVariable   = method{name: "Variables.Apply", right: variables, write: true}
)
