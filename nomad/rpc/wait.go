package rpc

import (
	"context"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// Wait returns a table's index once it has passed the one given, or after the timeout. The result
// can be lower than before, after a snapshot was restored.
func (c *Client) Wait(ctx context.Context, table structs.Table, index uint64, timeout time.Duration) (uint64, error) {
	m := map[structs.Table]method{
		structs.TableVolumes: rpcVolumes, structs.TableNodes: rpcNodes, structs.TablePlugins: rpcPlugins,
		structs.TableAllocs: rpcAllocs, structs.TableEvals: rpcEvals, structs.TableRecords: rpcVariables,
	}[table]
	// One row is enough: the wait is on the whole table.
	req := &Header{Namespace: allNamespaces, MinQueryIndex: index, MaxQueryTime: timeout, PerPage: 1}
	if table == structs.TableRecords {
		req.Namespace = structs.RecordNamespace
	}
	reply, err := call[struct{ Index uint64 }](ctx, c, m, req)
	// Index 0 would not block the next time.
	return max(reply.Index, 1), err
}

// AllocIndex is the index of the allocations now.
func (c *Client) AllocIndex(ctx context.Context) (uint64, error) {
	return c.Wait(ctx, structs.TableAllocs, 0, 0)
}
