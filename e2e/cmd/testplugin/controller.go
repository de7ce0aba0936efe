//go:build linux

package main

import (
	"context"
	"errors"
	"os"
	"strconv"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/nomad-csi/nomad-csi/e2e/storage"
)

func (p *plugin) ControllerGetCapabilities(context.Context, *csi.ControllerGetCapabilitiesRequest) (*csi.ControllerGetCapabilitiesResponse, error) {
	kinds := []csi.ControllerServiceCapability_RPC_Type{csi.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME}
	if p.AttachStep != storage.None {
		kinds = append(kinds, csi.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME)
	}
	if p.Listing != storage.NoListing {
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
	sizeFile, sizeText := p.array.SizePath(disk), strconv.FormatInt(size, 10)
	if old, err := os.ReadFile(sizeFile); err == nil && string(old) != sizeText {
		return nil, status.Error(codes.AlreadyExists, "the disk exists with another size")
	}
	create := p.array.Create
	if req.Parameters["blank"] == "true" {
		create = p.array.CreateBlank
	}
	if err := errors.Join(create(disk), os.WriteFile(sizeFile, []byte(sizeText), 0o644)); err != nil {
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
