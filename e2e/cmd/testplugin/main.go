//go:build linux

// Command testplugin is a CSI plugin for tests. It serves the disks of package storage.
package main

import (
	"context"
	"flag"
	"log"
	"maps"
	"net"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/nomad-csi/nomad-csi/e2e/storage"
)

type plugin struct {
	csi.UnimplementedIdentityServer
	csi.UnimplementedControllerServer
	csi.UnimplementedNodeServer

	storage.Habits
	array   storage.Array
	host    string
	hostDir string

	quota    *rate.Limiter
	listings atomic.Int64

	mu        sync.Mutex
	detaching map[attachment]bool
}

func main() {
	p := plugin{detaching: map[attachment]bool{}}
	dir := flag.String("array", "", "directory of the disk array")
	flag.StringVar(&p.host, "host", "", "this host's storage-side ID")
	flag.StringVar(&p.hostDir, "host-dir", "", "where "+containerDir+" is on the host")
	profile := flag.String("profile", string(storage.Instant), "whose habits to take on")
	noList := flag.Bool("no-list", false, "do not list the hosts of a disk")
	stages := flag.Bool("stage", false, "mount a disk once on each node, for all its users there")
	flag.Parse()
	var known bool
	if p.Habits, known = storage.Profiles[storage.Profile(*profile)]; !known {
		log.Fatalf("no profile %q: choose one of %q", *profile, slices.Sorted(maps.Keys(storage.Profiles)))
	}
	if p.Stages = p.Stages || *stages; *noList {
		p.Listing = storage.NoListing
	}
	p.array, p.quota = storage.Array(*dir), rate.NewLimiter(1, p.Quota)
	if p.MountsDie {
		go p.takeMountsAlong()
	}

	socket := strings.TrimPrefix(os.Getenv("CSI_ENDPOINT"), "unix://")
	if err := os.RemoveAll(socket); err != nil {
		log.Fatal(err)
	}
	listener, err := net.Listen("unix", socket)
	if err != nil {
		log.Fatal(err)
	}
	server := grpc.NewServer(grpc.UnaryInterceptor(p.intercept))
	csi.RegisterIdentityServer(server, &p)
	csi.RegisterControllerServer(server, &p)
	csi.RegisterNodeServer(server, &p)
	log.Fatal(server.Serve(listener))
}

// intercept applies injected faults and logs the calls that concern a disk.
func (p *plugin) intercept(ctx context.Context, req any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	call := storage.Call{Method: storage.Method(path.Base(info.FullMethod)), Host: p.host, Start: time.Now()}
	if r, ok := req.(interface{ GetVolumeId() string }); ok {
		call.Disk = r.GetVolumeId()
	}
	if r, ok := req.(interface{ GetNodeId() string }); ok {
		call.Host = r.GetNodeId()
	}
	fault, err := p.array.TakeFault(call.Method, call.Disk)
	if err != nil {
		return nil, err
	}
	time.Sleep(fault.Delay)

	var reply any
	if fault.Code == codes.OK {
		reply, err = handle(ctx, req)
	} else {
		err = status.Error(fault.Code, "operation locked by an injected fault")
	}
	if call.Disk != "" {
		call.End, call.Code = time.Now(), status.Code(err)
		if err := p.array.Record(call); err != nil {
			return nil, err
		}
	}
	return reply, err
}

func (p *plugin) GetPluginInfo(context.Context, *csi.GetPluginInfoRequest) (*csi.GetPluginInfoResponse, error) {
	return &csi.GetPluginInfoResponse{Name: p.Provider, VendorVersion: "1.0.0"}, nil
}

func (p *plugin) Probe(context.Context, *csi.ProbeRequest) (*csi.ProbeResponse, error) {
	return &csi.ProbeResponse{}, nil
}

func (p *plugin) GetPluginCapabilities(context.Context, *csi.GetPluginCapabilitiesRequest) (*csi.GetPluginCapabilitiesResponse, error) {
	reply := &csi.GetPluginCapabilitiesResponse{}
	for kind, has := range map[csi.PluginCapability_Service_Type]bool{
		csi.PluginCapability_Service_CONTROLLER_SERVICE:               !p.NoController,
		csi.PluginCapability_Service_VOLUME_ACCESSIBILITY_CONSTRAINTS: p.Zone != "",
	} {
		if has {
			reply.Capabilities = append(reply.Capabilities, &csi.PluginCapability{
				Type: &csi.PluginCapability_Service_{Service: &csi.PluginCapability_Service{Type: kind}},
			})
		}
	}
	return reply, nil
}

var errIncomplete = status.Error(codes.InvalidArgument, "a required field is missing")
