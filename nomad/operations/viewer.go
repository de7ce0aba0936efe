package operations

import (
	"context"
	"errors"

	"github.com/nomad-csi/nomad-csi/nomad/rpc"
)

// viewer asks Nomad what a caller may read, once for each thing in a request.
type viewer struct {
	ctx    context.Context
	caller Token
	known  map[string]bool
	// err is the first failure to ask.
	err error
}

func (v *viewer) may(what string, ask func(context.Context) error) bool {
	may, asked := v.known[what]
	if !asked {
		err := ask(v.ctx)
		if err != nil && !errors.Is(err, rpc.ErrDenied) && v.err == nil {
			v.err = err
		}
		may = err == nil
		v.known[what] = may
	}
	return may
}

func (v *viewer) Volumes(namespace string) bool {
	return v.may("volumes in "+namespace, func(ctx context.Context) error { return v.caller.MayReadVolumes(ctx, namespace) })
}

func (v *viewer) Jobs(namespace string) bool {
	return v.may("jobs in "+namespace, func(ctx context.Context) error { return v.caller.MayReadJobs(ctx, namespace) })
}

func (v *viewer) Nodes() bool   { return v.may("nodes", v.caller.MayReadNodes) }
func (v *viewer) Plugins() bool { return v.may("plugins", v.caller.MayReadPlugins) }
func (v *viewer) Records() bool { return v.may("records", v.caller.MayReadRecords) }
