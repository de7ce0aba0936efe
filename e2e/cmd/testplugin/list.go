//go:build linux

package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/nomad-csi/nomad-csi/e2e/storage"
)

const (
	// shortPage makes every listing of a few disks need paging.
	shortPage = 2
	longPage  = 500
	lastToken = "again"
)

func (p *plugin) ListVolumes(_ context.Context, req *csi.ListVolumesRequest) (*csi.ListVolumesResponse, error) {
	if p.Quota > 0 && !p.quota.Allow() {
		return nil, status.Error(codes.Internal, "rate limit exceeded")
	}
	disks, next, err := p.page(req)
	if err != nil {
		return nil, err
	}
	reply := &csi.ListVolumesResponse{NextToken: next}
	for _, disk := range disks {
		hosts, err := p.array.Hosts(disk)
		if err != nil {
			return nil, err
		}
		reply.Entries = append(reply.Entries, &csi.ListVolumesResponse_Entry{
			Volume: &csi.Volume{VolumeId: disk},
			Status: &csi.ListVolumesResponse_VolumeStatus{PublishedNodeIds: hosts},
		})
	}
	return reply, nil
}

func (p *plugin) page(req *csi.ListVolumesRequest) (disks []string, next string, err error) {
	if disks, err = p.array.Disks(); err != nil {
		return nil, "", err
	}
	size, prefix := min(int(req.MaxEntries), shortPage), "from:"
	switch p.Listing {
	case storage.Replicas:
		if req.StartingToken != "" {
			disks = nil
		}
		return disks, lastToken, nil
	case storage.LongPages:
		size = longPage
	case storage.VoidedTokens:
		if req.StartingToken == "" {
			p.listings.Add(1)
		}
		size, prefix = shortPage, fmt.Sprintf("%d:", p.listings.Load())
	}
	from, ok := strings.CutPrefix(req.StartingToken, prefix)
	if !ok && req.StartingToken != "" {
		return nil, "", status.Error(codes.Aborted, "unknown starting token")
	}
	start, _ := slices.BinarySearch(disks, from)
	if disks = disks[start:]; size > 0 && size < len(disks) {
		return disks[:size], prefix + disks[size], nil
	}
	return disks, "", nil
}
