//go:build linux

package main

import (
	"context"
	"errors"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/moby/sys/mountinfo"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/nomad-csi/nomad-csi/e2e/storage"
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
	reply := &csi.NodeGetInfoResponse{NodeId: p.host, MaxVolumesPerNode: p.MaxVolumes}
	if p.Zone != "" {
		reply.AccessibleTopology = &csi.Topology{Segments: map[string]string{"zone": p.Zone}}
	}
	return reply, nil
}

func (p *plugin) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	reply := &csi.NodeGetCapabilitiesResponse{}
	if p.Stages {
		reply.Capabilities = []*csi.NodeServiceCapability{{
			Type: &csi.NodeServiceCapability_Rpc{Rpc: &csi.NodeServiceCapability_RPC{Type: csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME}},
		}}
	}
	return reply, nil
}

func (p *plugin) NodeStageVolume(_ context.Context, req *csi.NodeStageVolumeRequest) (*csi.NodeStageVolumeResponse, error) {
	mounts, err := p.array.Mounts(req.VolumeId)
	if p.Watched && slices.ContainsFunc(mounts, func(host string) bool { return host != p.host }) {
		err = status.Error(codes.Internal, "the image is still being used")
	}
	if err == nil {
		err = p.mountDisk(req.VolumeId, req.StagingTargetPath)
	}
	return &csi.NodeStageVolumeResponse{}, err
}

func (p *plugin) NodeUnstageVolume(_ context.Context, req *csi.NodeUnstageVolumeRequest) (*csi.NodeUnstageVolumeResponse, error) {
	return &csi.NodeUnstageVolumeResponse{}, p.unmount(req.StagingTargetPath)
}

func (p *plugin) NodePublishVolume(_ context.Context, req *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	if req.VolumeId == "" || req.TargetPath == "" || req.VolumeCapability == nil {
		return nil, errIncomplete
	}
	if p.Stages {
		return &csi.NodePublishVolumeResponse{}, bind(p.onHost(req.StagingTargetPath), p.onHost(req.TargetPath))
	}
	return &csi.NodePublishVolumeResponse{}, p.mountDisk(req.VolumeId, req.TargetPath)
}

func (p *plugin) NodeUnpublishVolume(_ context.Context, req *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	if req.VolumeId == "" || req.TargetPath == "" {
		return nil, errIncomplete
	}
	err := p.unmount(req.TargetPath)
	// A late unmount of an old allocation's leaves the next one's mount on this host alone.
	others := regexp.MustCompile(`/per-alloc/[^/]+/`).ReplaceAllString(p.onHost(req.TargetPath), "/per-alloc/*/")
	paths, _ := filepath.Glob(others) // a volume with an odd name has no others
	if !slices.ContainsFunc(paths, func(path string) bool { mounted, _ := mountinfo.Mounted(path); return mounted }) {
		err = errors.Join(err, p.array.NoteUnmount(req.VolumeId, p.host))
	}
	return &csi.NodeUnpublishVolumeResponse{}, err
}

func (p *plugin) mountDisk(disk, target string) error {
	if remote, ok := p.array.Remote(disk); ok {
		return mountRemote(remote, p.onHost(target))
	}
	source := p.array.SharePath(disk)
	if p.AttachStep == storage.Exclusive {
		source = p.array.AttachmentPath(disk, p.host)
	}
	if _, err := os.Stat(source); err != nil {
		return status.Error(codes.NotFound, "the disk is not attached to this host")
	}
	mortal, err := p.array.NoteMount(disk, p.host)
	if err != nil {
		return err
	}
	if p.MountsDie {
		source = mortal
	}
	return bind(source, p.onHost(target))
}

func mountRemote(remote storage.Remote, target string) error {
	if err := os.MkdirAll(target, 0o755); err != nil {
		return err
	}
	if mounted, err := mountinfo.Mounted(target); mounted || err != nil {
		return err
	}
	return syscall.Mount(remote.Source, target, remote.Type, 0, remote.Options)
}

func bind(source, target string) error {
	disk, err := os.Stat(source)
	if err != nil {
		return err
	}
	if mounted, err := os.Stat(target); err == nil && os.SameFile(disk, mounted) {
		return nil
	}
	if err := os.MkdirAll(target, 0o755); err != nil {
		return err
	}
	return syscall.Mount(source, target, "", syscall.MS_BIND, "")
}

func (p *plugin) unmount(path string) error {
	target := p.onHost(path)
	err := syscall.Unmount(target, syscall.MNT_DETACH)
	if err != nil && !errors.Is(err, syscall.EINVAL) && !errors.Is(err, syscall.ENOENT) {
		return err
	}
	if err := os.Remove(target); err != nil && !os.IsNotExist(err) {
		return err
	}
	return nil
}

// takeMountsAlong ends the node's mounts when the plugin is stopped, as with a FUSE daemon in its task.
func (p *plugin) takeMountsAlong() {
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, os.Interrupt, syscall.SIGTERM)
	<-stop
	log.Fatal("stopping with the mounts: ", p.array.DropMounts(p.host))
}
