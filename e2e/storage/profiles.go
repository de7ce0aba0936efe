package storage

import (
	"time"

	"google.golang.org/grpc/codes"
)

// Profile names a set of habits that the test plugin can take on.
type Profile string

// The profiles. Each bears the name of the driver whose habits it imitates, and shares no code with it.
const (
	Instant      Profile = "instant"
	Share        Profile = "share"
	Fuse         Profile = "fuse"
	Hetzner      Profile = "hetzner"
	DigitalOcean Profile = "digitalocean"
	EBS          Profile = "ebs"
	GCE          Profile = "gce"
	Linode       Profile = "linode"
	Vultr        Profile = "vultr"
	Scaleway     Profile = "scaleway"
	Ceph         Profile = "ceph"
	Linstor      Profile = "linstor"
	HostPath     Profile = "hostpath"
)

// Flag is the plugin's argument for the profile.
func (p Profile) Flag() string { return "-profile=" + string(p) }

// AttachStep is what a plugin's attach does.
type AttachStep int

// The kinds of attach step.
const (
	// Exclusive gives the disk to one host, and a detach stops that host's writes.
	Exclusive AttachStep = iota
	// Empty is only noted: any host can mount the disk, and a detach stops nothing.
	Empty
	// None means that the plugin has no such step.
	None
)

// Listing is how a plugin lists its disks.
type Listing int

// The kinds of listing.
const (
	// Pages is what the CSI spec asks for, in pages that are shorter than asked.
	Pages Listing = iota
	NoListing
	// Replicas names every host that ever had a disk. Its second page is empty and repeats its token.
	Replicas
	// LongPages holds 500 disks, however few were asked for.
	LongPages
	// VoidedTokens forgets a listing's token when another listing starts.
	VoidedTokens
)

// Habits is how the plugin behaves. The zero value is an instant, well-behaved array.
type Habits struct {
	Provider     string
	AttachStep   AttachStep
	Listing      Listing
	NoController bool

	// DetachTime is how long taking a disk from a host takes. The detach ends even if its caller gives up.
	DetachTime time.Duration
	// AnswersEarly reports success before the detach has ended.
	AnswersEarly bool
	// HangsFor is how long a detach waits for a running machine to unmount, before it fails.
	HangsFor time.Duration
	// HostBusy and DiskBusy answer a call while a detach is under way on its host, or of its disk.
	HostBusy, DiskBusy codes.Code
	// Quota is how many calls can be made at once. One comes back each second.
	Quota int
	// WrongHost and MissingDisk answer a detach that names one.
	WrongHost, MissingDisk codes.Code
	// IgnoresHost detaches from whichever host has the disk.
	IgnoresHost bool

	Stages bool
	// Watched refuses to stage a disk that a running machine has mounted.
	Watched bool
	// MountsDie ends a node's mounts with its plugin's process.
	MountsDie  bool
	MaxVolumes int64
	Zone       string
}

// Profiles gives each profile's habits.
var Profiles = map[Profile]Habits{
	Instant: {Provider: "disks.test"},
	Share:   {Provider: "smb.csi.k8s.io", AttachStep: None, Listing: NoListing, Stages: true},
	Fuse:    {Provider: "csi.juicefs.com", AttachStep: None, Listing: NoListing, NoController: true, MountsDie: true},
	Hetzner: {Provider: "csi.hetzner.cloud", Listing: NoListing, DetachTime: 3 * time.Second, HostBusy: codes.Unavailable,
		Quota: 40, MaxVolumes: 16, Zone: "north"},
	DigitalOcean: {Provider: "dobs.csi.digitalocean.com", DetachTime: time.Second, HostBusy: codes.Aborted, Quota: 40, Stages: true,
		MaxVolumes: 7, Zone: "north"},
	EBS:      {Provider: "ebs.csi.aws.com", Listing: NoListing, DetachTime: 2 * time.Second, HangsFor: 40 * time.Second, DiskBusy: codes.Aborted},
	GCE:      {Provider: "pd.csi.storage.gke.io", Listing: VoidedTokens, DetachTime: 2 * time.Second, DiskBusy: codes.Aborted},
	Linode:   {Provider: "linodebs.csi.linode.com", Listing: LongPages, DetachTime: 5 * time.Second, Stages: true, MaxVolumes: 8},
	Vultr:    {Provider: "block.csi.vultr.com", Listing: NoListing, DetachTime: 4 * time.Second, AnswersEarly: true, MissingDisk: codes.Internal, MaxVolumes: 11},
	Scaleway: {Provider: "csi.scaleway.com", DetachTime: time.Second, IgnoresHost: true, MaxVolumes: 16},
	Ceph:     {Provider: "rbd.csi.ceph.com", AttachStep: Empty, Listing: NoListing, Stages: true, Watched: true},
	Linstor:  {Provider: "linstor.csi.linbit.com", AttachStep: Empty, Listing: Replicas},
	HostPath: {Provider: "hostpath.csi.k8s.io", AttachStep: Empty, Listing: NoListing, WrongHost: codes.NotFound},
}
