// Package drill stages a real fault under a writer of its own, on a scratch volume, and measures what follows.
package drill

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/varstore"
	"github.com/nomad-csi/nomad-csi/nomad/volumespec"
)

// Options are the operator's.
type Options struct {
	Namespace, Volume string
	// Template, if set, is what a volume is made from.
	Template *volumespec.Spec
	Node     string
	Fault    api.DrillFault
	// Driver is chosen if empty, and User is the driver's own.
	Driver Driver
	User   string
	// Length is how long the job has to move. If zero, it follows from the forecast.
	Length time.Duration
	DryRun bool
}

// Service is a watcher, or the same work in this process.
type Service interface {
	CheckDrill(ctx context.Context, node string, fault api.DrillFault) (*api.DrillTarget, error)
	RecordDrill(ctx context.Context, node string, result api.DrillResult) (*api.DrillResult, error)
	FindClaims(ctx context.Context, prefix string) (*api.VolumeClaims, error)
	Blockers(context.Context) ([]api.Hold, error)
	Detach(ctx context.Context, id string, options api.DetachOptions) (*api.Release, error)
	Protection(ctx context.Context, node string) (*api.Protection, error)
	History(context.Context, api.HistoryFilter) (*api.History, error)
}

// Switch is a machine's power.
type Switch interface {
	IsOff(context.Context) (bool, error)
	Set(ctx context.Context, on bool) error
}

// Drill is one, with all that it acts through.
type Drill struct {
	Options
	Nomad *nomad.Client
	// Connect is called again and again, since a fault may take the watcher away.
	Connect func(ctx context.Context, namespace string) (Service, error)
	// Command runs one of this program's own.
	Command func(ctx context.Context, stdin string, args ...string) error
	// SwitchFor is nil for a node that no fence of ours may switch.
	SwitchFor func(node string) Switch
	Progress  func(format string, args ...any)
	// Confirm is given what is about to happen, and the other work that this will hit.
	Confirm func(what string, hit []string) error

	store varstore.Store
	run   structs.DrillRun
	scene
	logs
}

// Report is a drill's outcome. Its fields are the command's JSON.
type Report struct {
	api.DrillResult
	Passed              bool
	Namespace, VolumeID string
	NodeID, NodeName    string
	// MovedTo is the node of the first new write, and MoveSeconds the time from the fault to that.
	MovedTo     string  `json:",omitempty"`
	MoveSeconds float64 `json:",omitempty"`
	// Forecast is what "csi protection" said beforehand. A drain has none.
	Forecast *api.Forecast `json:",omitempty"`
	Timeline []Event
}

// Event is one line of the timeline. Seconds are from the fault.
type Event struct {
	Seconds float64
	Text    string
}

// Run gives a report if the fault was staged and measured, also with an error of the clean-up. A dry run gives none.
func (d *Drill) Run(ctx context.Context) (report *Report, err error) {
	defer func() { err = explain(err) }()
	if d.store = (varstore.Store{API: d.Nomad}); !d.DryRun {
		release, err := d.takeTurn(ctx)
		if err != nil {
			return nil, err
		}
		defer release()
		if err := d.cleanUpEarlier(ctx); err != nil {
			return nil, err
		}
	}
	d.run = structs.DrillRun{ID: strings.ToLower(rand.Text()[:8]), Namespace: d.Namespace, Volume: d.Volume, Fault: structs.DrillFault(d.Fault)}
	if err := d.check(ctx); err != nil || d.DryRun {
		return nil, err
	}
	if err := d.save(ctx); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, d.cleanUp(context.WithoutCancel(ctx))) }()
	if err := d.start(ctx); err != nil {
		return nil, err
	}
	if report, err = d.stage(ctx); err != nil {
		return nil, err
	}
	return report, d.record(ctx, report)
}

func explain(err error) error {
	if rpc.HasStatus(err, http.StatusForbidden) {
		return fmt.Errorf("%w. A drill needs a token with the policy operate.hcl, or a management token, in NOMAD_TOKEN", err)
	}
	return err
}

func (d *Drill) takeTurn(ctx context.Context) (release func(), err error) {
	if _, _, err := d.Nomad.Variables().List(d.reading(ctx)); rpc.HasStatus(err, http.StatusNotFound) {
		return nil, errors.New("a drill needs Nomad 1.4 or later, for the Variable from which a later run cleans up")
	}
	if err := d.store.Prepare(ctx); err != nil {
		return nil, err
	}
	host, _ := os.Hostname() // it is only for people
	return d.store.TakeTurn(ctx, fmt.Sprintf("a drill on %s (process %d)", host, os.Getpid()), func(holder string) error {
		return fmt.Errorf("%s is under way: run this again when that has ended", holder)
	})
}

func (d *Drill) save(ctx context.Context) error { return d.store.Write(ctx, d.run) }

func (d *Drill) reading(ctx context.Context) *nomad.QueryOptions {
	return (&nomad.QueryOptions{Namespace: d.run.Namespace}).WithContext(ctx)
}

func (d *Drill) writing(ctx context.Context) *nomad.WriteOptions {
	return (&nomad.WriteOptions{Namespace: d.run.Namespace}).WithContext(ctx)
}

// ask makes one call of a service's.
func ask[Reply any](ctx context.Context, d *Drill, call func(Service) (Reply, error)) (Reply, error) {
	service, err := d.Connect(ctx, d.run.Namespace)
	if err != nil {
		return *new(Reply), err
	}
	return call(service)
}

func (d *Drill) record(ctx context.Context, report *Report) error {
	return patiently(ctx, func() error {
		_, err := ask(ctx, d, func(s Service) (*api.DrillResult, error) {
			return s.RecordDrill(ctx, report.NodeID, report.DrillResult)
		})
		if err != nil {
			return fmt.Errorf("the result is not in the history: %w", err)
		}
		return nil
	})
}
