//go:build linux

package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/nomad-csi/nomad-csi/e2e/storage"
)

const (
	// hostPrefix starts the ID of every host that the array knows.
	hostPrefix = "host-"
	// longestPage is short so that every listing of a few disks needs paging.
	longestPage = 2
	tokenPrefix = "from:"
)

func (p *plugin) ControllerGetCapabilities(context.Context, *csi.ControllerGetCapabilitiesRequest) (*csi.ControllerGetCapabilitiesResponse, error) {
	kinds := []csi.ControllerServiceCapability_RPC_Type{csi.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME}
	if !p.noAttach {
		kinds = append(kinds, csi.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME)
	}
	if !p.noAttach && !p.noList {
		kinds = append(kinds, csi.ControllerServiceCapability_RPC_LIST_VOLUMES, csi.ControllerServiceCapability_RPC_LIST_VOLUMES_PUBLISHED_NODES)
	}
	reply := &csi.ControllerGetCapabilitiesResponse{}
	for _, kind := range kinds {
		reply.Capabilities = append(reply.Capabilities, &csi.ControllerServiceCapability{
			Type: &csi.ControllerServiceCapability_Rpc{Rpc: &csi.ControllerServiceCapability_RPC{Type: kind}},
		})
	}
	return reply, nil
}

func (p *plugin) CreateVolume(_ context.Context, req *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	if req.Name == "" || len(req.VolumeCapabilities) == 0 {
		return nil, errIncomplete
	}
	disk := req.Name[:min(len(req.Name), 100)] // its hex form must fit a file name
	size := req.GetCapacityRange().GetRequiredBytes()
	sizeFile, sizeText := filepath.Join(p.array.SharePath(disk), "size"), strconv.FormatInt(size, 10)
	if old, err := os.ReadFile(sizeFile); err == nil && string(old) != sizeText {
		return nil, status.Error(codes.AlreadyExists, "the disk exists with another size")
	}
	if err := errors.Join(p.array.Create(disk), os.WriteFile(sizeFile, []byte(sizeText), 0o644)); err != nil {
		return nil, err
	}
	return &csi.CreateVolumeResponse{Volume: &csi.Volume{VolumeId: disk, CapacityBytes: size}}, nil
}

func (p *plugin) DeleteVolume(_ context.Context, req *csi.DeleteVolumeRequest) (*csi.DeleteVolumeResponse, error) {
	if req.VolumeId == "" {
		return nil, errIncomplete
	}
	return &csi.DeleteVolumeResponse{}, p.array.Delete(req.VolumeId)
}

func (p *plugin) ValidateVolumeCapabilities(_ context.Context, req *csi.ValidateVolumeCapabilitiesRequest) (*csi.ValidateVolumeCapabilitiesResponse, error) {
	if req.VolumeId == "" || len(req.VolumeCapabilities) == 0 {
		return nil, errIncomplete
	}
	if !p.array.Exists(req.VolumeId) {
		return nil, status.Error(codes.NotFound, storage.ErrNoDisk.Error())
	}
	return &csi.ValidateVolumeCapabilitiesResponse{
		Confirmed: &csi.ValidateVolumeCapabilitiesResponse_Confirmed{VolumeCapabilities: req.VolumeCapabilities},
	}, nil
}

func (p *plugin) ControllerPublishVolume(_ context.Context, req *csi.ControllerPublishVolumeRequest) (*csi.ControllerPublishVolumeResponse, error) {
	if req.VolumeId == "" || req.NodeId == "" || req.VolumeCapability == nil {
		return nil, errIncomplete
	}
	if !strings.HasPrefix(req.NodeId, hostPrefix) {
		return nil, status.Error(codes.NotFound, "no such host")
	}
	exclusive := !strings.HasPrefix(req.VolumeCapability.GetAccessMode().GetMode().String(), "MULTI_NODE")
	switch err := p.array.Attach(req.VolumeId, req.NodeId, exclusive); {
	case errors.Is(err, storage.ErrNoDisk):
		return nil, status.Error(codes.NotFound, err.Error())
	case errors.Is(err, storage.ErrAttached):
		return nil, status.Error(codes.FailedPrecondition, err.Error())
	default:
		return &csi.ControllerPublishVolumeResponse{}, err
	}
}

func (p *plugin) ControllerUnpublishVolume(_ context.Context, req *csi.ControllerUnpublishVolumeRequest) (*csi.ControllerUnpublishVolumeResponse, error) {
	if req.VolumeId == "" {
		return nil, errIncomplete
	}
	return &csi.ControllerUnpublishVolumeResponse{}, p.array.Detach(req.VolumeId, req.NodeId)
}

func (p *plugin) ListVolumes(_ context.Context, req *csi.ListVolumesRequest) (*csi.ListVolumesResponse, error) {
	disks, err := p.array.Disks()
	if err != nil {
		return nil, err
	}
	from, ok := strings.CutPrefix(req.StartingToken, tokenPrefix)
	if !ok && req.StartingToken != "" {
		return nil, status.Error(codes.Aborted, "unknown starting token")
	}
	start, _ := slices.BinarySearch(disks, from)
	disks = disks[start:]

	reply := &csi.ListVolumesResponse{}
	if page := min(int(req.MaxEntries), longestPage); page > 0 && page < len(disks) {
		reply.NextToken, disks = tokenPrefix+disks[page], disks[:page]
	}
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
