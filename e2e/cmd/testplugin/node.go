//go:build linux

package main

import (
	"context"
	"errors"
	"os"
	"strings"
	"syscall"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// containerDir starts the paths that Nomad sends, which expects a plugin to run in a container.
const containerDir = "/local/csi"

func (p *plugin) onHost(target string) string {
	if rest, ok := strings.CutPrefix(target, containerDir); ok {
		return p.hostDir + rest
	}
	return target
}

func (p *plugin) NodeGetInfo(context.Context, *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	return &csi.NodeGetInfoResponse{NodeId: p.host}, nil
}

func (p *plugin) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	return &csi.NodeGetCapabilitiesResponse{}, nil
}

func (p *plugin) NodePublishVolume(_ context.Context, req *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	if req.VolumeId == "" || req.TargetPath == "" || req.VolumeCapability == nil {
		return nil, errIncomplete
	}
	source, target := p.array.AttachmentPath(req.VolumeId, p.host), p.onHost(req.TargetPath)
	if p.noAttach {
		source = p.array.SharePath(req.VolumeId)
	}
	disk, err := os.Stat(source)
	if err != nil {
		return nil, status.Error(codes.NotFound, "the disk is not attached to this host")
	}
	if mounted, err := os.Stat(target); err == nil && os.SameFile(disk, mounted) {
		return &csi.NodePublishVolumeResponse{}, nil
	}
	if err := os.MkdirAll(target, 0o755); err != nil {
		return nil, err
	}
	return &csi.NodePublishVolumeResponse{}, syscall.Mount(source, target, "", syscall.MS_BIND, "")
}

func (p *plugin) NodeUnpublishVolume(_ context.Context, req *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	if req.VolumeId == "" || req.TargetPath == "" {
		return nil, errIncomplete
	}
	target := p.onHost(req.TargetPath)
	err := syscall.Unmount(target, syscall.MNT_DETACH)
	if err != nil && !errors.Is(err, syscall.EINVAL) && !errors.Is(err, syscall.ENOENT) {
		return nil, err
	}
	if err := os.Remove(target); err != nil && !os.IsNotExist(err) {
		return nil, err
	}
	return &csi.NodeUnpublishVolumeResponse{}, nil
}
