//go:build linux

package main

import (
	"context"
	"errors"
	"log"
	"slices"
	"strings"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/nomad-csi/nomad-csi/e2e/storage"
)

// hostPrefix starts the ID of every host that the array knows.
const hostPrefix = "host-"

type attachment struct{ disk, host string }

// admit turns a call away as a busy or rate-limited provider would.
func (p *plugin) admit(wanted attachment) error {
	if p.Quota > 0 && !p.quota.Allow() {
		return status.Error(codes.Internal, "rate limit exceeded")
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for busy := range p.detaching {
		if busy.disk == wanted.disk && p.DiskBusy != codes.OK {
			return status.Error(p.DiskBusy, "an operation on the disk is under way")
		}
		if busy.host == wanted.host && p.HostBusy != codes.OK {
			return status.Error(p.HostBusy, "the host is locked by another action")
		}
	}
	return nil
}

func (p *plugin) ControllerPublishVolume(_ context.Context, req *csi.ControllerPublishVolumeRequest) (*csi.ControllerPublishVolumeResponse, error) {
	if req.VolumeId == "" || req.NodeId == "" || req.VolumeCapability == nil {
		return nil, errIncomplete
	}
	if !strings.HasPrefix(req.NodeId, hostPrefix) {
		return nil, status.Error(codes.NotFound, "no such host")
	}
	if err := p.admit(attachment{req.VolumeId, req.NodeId}); err != nil {
		return nil, err
	}
	exclusive := p.AttachStep == storage.Exclusive && !strings.HasPrefix(req.VolumeCapability.GetAccessMode().GetMode().String(), "MULTI_NODE")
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
	target := attachment{req.VolumeId, req.NodeId}
	if err := p.admit(target); err != nil {
		return nil, err
	}
	if p.IgnoresHost {
		target.host = ""
	}
	hosts, err := p.array.Hosts(target.disk)
	switch {
	case err != nil:
	case !p.array.Exists(target.disk):
		err = status.Error(p.MissingDisk, storage.ErrNoDisk.Error())
	case target.host != "" && !slices.Contains(hosts, target.host):
		err = status.Error(p.WrongHost, "the disk is not on that host")
	case p.Listing == storage.Replicas: // the host keeps its copy
	case p.AnswersEarly:
		go func() { log.Print("a detach ended after its answer: ", p.detach(target)) }()
	default:
		err = p.detach(target)
	}
	return &csi.ControllerUnpublishVolumeResponse{}, err
}

func (p *plugin) detach(target attachment) error {
	p.mu.Lock()
	p.detaching[target] = true
	p.mu.Unlock()
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.detaching, target)
	}()
	for start := time.Now(); p.HangsFor > 0; time.Sleep(100 * time.Millisecond) {
		mounts, err := p.array.Mounts(target.disk)
		if err != nil {
			return err
		} else if !slices.Contains(mounts, target.host) {
			break
		} else if time.Since(start) > p.HangsFor {
			return status.Error(codes.Internal, "the disk is still busy")
		}
	}
	time.Sleep(p.DetachTime)
	return p.array.Detach(target.disk, target.host)
}
