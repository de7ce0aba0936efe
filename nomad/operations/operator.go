// Package operations is what a person can ask for. Commands and routes call it alike.
//
// A request is decided on a loop's view, written with the caller's token, and answered with what
// that token may read. A refusal is an *api.Error.
package operations

import (
	"context"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/doctor"
	"github.com/nomad-csi/nomad-csi/nomad/executor"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// Token is what one token may read and do. Each May call returns nil, an error that is
// rpc.ErrDenied, or the failure to ask.
type Token interface {
	Volume(context.Context, structs.Key) (*structs.Volume, error)
	VolumesIn(ctx context.Context, namespace string) ([]structs.VolumeStub, error)
	Plugins(context.Context) (map[string]uint64, error)
	Namespaces(context.Context) ([]string, error)
	Variables(context.Context) (map[string]uint64, error)
	MayReadVolumes(ctx context.Context, namespace string) error
	MayReadJobs(ctx context.Context, namespace string) error
	MayRelease(ctx context.Context, namespace string) error
	MayEvaluate(ctx context.Context, namespace string) error
	MayReadNodes(context.Context) error
	MayReadPlugins(context.Context) error
	MayReadRecords(context.Context) error
	MayWriteRecords(context.Context) error
	MayManage(context.Context) error
	MayMarkNodes(context.Context) error
	MayWriteNodes(context.Context) error
	Alloc(ctx context.Context, namespace, id string) (*structs.Alloc, error)
	Offer(context.Context, structs.NodeID, []structs.Trait) (*structs.Offer, error)
	FailedDeployments(context.Context) ([]structs.FailedDeployment, error)
	ReleaseErrors(context.Context, []structs.Key) map[structs.Key]string
	TokenName(context.Context) string
	CheckToken(context.Context) error
}

// Operator is one caller. Its methods are those of api.Client.
type Operator struct {
	Loop *volumewatcher.Loop
	// Own is the token that the loop reads with. Caller and Credential are the caller's.
	Own, Caller Token
	Credential  executor.Credential
	Servers     Servers
	// Audience hears what the caller does. It is nil where nobody does.
	*Audience
	// Namespace is the default one if empty.
	Namespace string
	// DryRun makes each method that would write say what it would do instead.
	DryRun bool
	// Sparing has the doctor make do with older answers from the storage and the fences, for a caller who asks all day.
	Sparing bool
}

// request is one call of an operator's.
type request struct {
	*Operator
	ctx    context.Context
	viewer *viewer
	began  time.Time
}

func serve[Reply any](ctx context.Context, o *Operator, operation func(*request) (Reply, error)) (Reply, error) {
	r := &request{Operator: o, ctx: ctx, began: time.Now(), viewer: &viewer{ctx: ctx, caller: o.Caller, known: map[string]bool{}}}
	reply, err := operation(r)
	if r.viewer.err != nil {
		return *new(Reply), r.viewer.err // a reply that wrongly hides things would mislead
	}
	return reply, err
}

func (r *request) scene(plan *decide.Plan) doctor.Scene {
	return doctor.Scene{View: plan.View, Plan: plan, Config: r.Loop.Config, Now: plan.Now, Viewer: r.viewer}
}

func refuse(status int, format string, args ...any) error {
	return &api.Error{StatusCode: status, Message: text.Sprintf(format, args...)}
}
