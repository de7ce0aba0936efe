package rpc

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/wire"
)

// Allocs lists the IDs of the allocations that the leader has for the node, once one has been placed
// or told to stop after the index, or the wait is over.
func (s *Self) Allocs(ctx context.Context, server string, after uint64, wait time.Duration) (ids []string, index uint64, err error) {
	node, err := s.credential()
	if err != nil {
		return nil, 0, err
	}
	reply, err := callAsNode[struct {
		Allocs map[string]uint64
		Index  uint64
	}](ctx, s, server, rpcOwnAllocs, func(h nodeHeader) request {
		h.MinQueryIndex, h.MaxQueryTime = after, wait
		return &struct {
			nodeHeader
			SecretID string
		}{h, node.Secret}
	})
	return slices.Sorted(maps.Keys(reply.Allocs)), reply.Index, err
}

// ReadAllocs reads the node's allocations once one of them has changed after the index. It gives none
// if the wait is over first, or if one is gone.
func (s *Self) ReadAllocs(ctx context.Context, server string, ids []string, after uint64, wait time.Duration) (allocs []*structs.Alloc, index uint64, err error) {
	reply, err := callAsNode[struct {
		Allocs []*wire.Alloc
		Index  uint64
	}](ctx, s, server, rpcReadOwnAllocs, func(h nodeHeader) request {
		h.MinQueryIndex, h.MaxQueryTime = after, wait
		return &struct {
			nodeHeader
			AllocIDs []string
		}{h, ids}
	})
	for _, alloc := range reply.Allocs {
		if alloc != nil {
			allocs = append(allocs, alloc.Domain())
		}
	}
	return allocs, reply.Index, err
}
