package drill

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/drill/writer"
	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// begin stages the fault, and returns its time and its name. A drain goes on until its context ends.
func (d *Drill) begin(ctx context.Context, length time.Duration, drained chan<- error) (time.Time, string, error) {
	switch d.Fault {
	case api.FaultPartition:
		at, err := d.cut(ctx, length)
		return at, text.Sprintf("Node %q is cut off from the servers, for %s.", d.node.Name, length), err
	case api.FaultPower:
		at, err := d.powerOff(ctx)
		return at, text.Sprintf("Node %q loses power.", d.node.Name), err
	}
	go func() { drained <- d.Command(ctx, "", "node", "drain", "-enable", "-yes", "-ignore-system", d.node.ID) }()
	return time.Now(), text.Sprintf("The drain of node %q begins.", d.node.Name), nil
}

// setCut writes the node's meta, or takes the key away.
func (d *Drill) setCut(ctx context.Context, order *string) error {
	_, err := d.Nomad.Nodes().Meta().Apply(&nomad.NodeMetaApplyRequest{NodeID: string(d.run.NodeID), Meta: map[string]*string{structs.CutMetaKey: order}}, d.reading(ctx))
	return err
}

// cut has the node's observer do it, which says so just before.
func (d *Drill) cut(ctx context.Context, length time.Duration) (at time.Time, err error) {
	if err := d.setCut(ctx, new(structs.CutOrder{Alloc: d.writers[0].ID, For: length}.String())); err != nil {
		return at, err
	}
	err = until(ctx, time.Minute, func() (taken bool, err error) {
		at, taken, err = d.cutReport(ctx)
		return taken, err
	})
	if errors.Is(err, errTimeUp) {
		err = fmt.Errorf("the observer of node %q has not taken the order for the cut: see that it runs, and is of this release", d.node.Name)
	}
	return at, err
}

func (d *Drill) cutReport(ctx context.Context) (at time.Time, taken bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	node, _, unread := d.Nomad.Nodes().Info(d.node.ID, d.reading(ctx))
	if unread != nil {
		return at, false, nil //nolint:nilerr // it may have been the leader
	}
	for _, event := range node.Events {
		var report structs.Report
		if json.Unmarshal([]byte(event.Details[structs.ReportDetail]), &report) != nil || report.Cut.Alloc != d.writers[0].ID {
			continue
		}
		if report.Cut.Failure != "" {
			return at, false, fmt.Errorf("node %q cannot cut itself off, which needs nftables in its kernel: %s", d.node.Name, report.Cut.Failure)
		} else if !taken {
			at, taken = d.writers[0].ours(event.Timestamp), true
		}
	}
	return at, taken, nil
}

const (
	plugPatience = 10 * time.Minute
	// goneAfter is how long a node is not heard before its plug is taken to be out.
	goneAfter = 3 * time.Second
)

// powerOff reads the writer up to its end, which is then the time of the fault.
func (d *Drill) powerOff(ctx context.Context) (time.Time, error) {
	old, switched := d.writers[0], make(chan error, 1)
	if power := d.SwitchFor(d.node.Name); power != nil {
		d.Progress("Powering node %q off.", d.node.Name)
		go func() { switched <- power.Set(context.WithoutCancel(ctx), false) }()
	} else {
		d.Progress("Cut the power of node %q now: pull its plug, or stop its virtual machine. Do not shut it down.", d.node.Name)
		switched = nil
	}
	err := until(ctx, plugPatience, func() (bool, error) {
		select {
		case err := <-switched:
			return true, err
		default:
		}
		d.follow(ctx)
		return switched == nil && time.Since(old.heardAt) > goneAfter, nil
	})
	if errors.Is(err, errTimeUp) {
		err = fmt.Errorf("node %q still runs after %s", d.node.Name, plugPatience)
	}
	return old.ours(slices.MaxFunc(old.times(writer.Wrote), time.Time.Compare)), err
}

// restore brings the node back as it was.
func (d *Drill) restore(ctx context.Context) error {
	node, _, unread := d.Nomad.Nodes().Info(string(d.run.NodeID), d.reading(ctx))
	if unread == nil && (d.run.Staged && d.run.Fault == structs.DrillFault(api.FaultDrain) || !d.run.Eligible) {
		if _, err := d.Nomad.Nodes().UpdateDrain(node.ID, nil, d.run.Eligible, d.writing(ctx)); err != nil {
			return err
		}
		if _, err := d.Nomad.Nodes().ToggleEligibility(node.ID, d.run.Eligible, d.writing(ctx)); err != nil {
			return err
		}
	}
	if !d.run.Staged || d.run.Fault == structs.DrillFault(api.FaultDrain) {
		return nil
	}
	if unread == nil && node.Status == nomad.NodeStatusReady && node.Meta[structs.CutMetaKey] != "" {
		bounded, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		_ = d.setCut(bounded, nil) // an order that stays is never carried out again
	}
	if power := d.SwitchFor(d.run.NodeName); power != nil {
		if off, err := power.IsOff(ctx); err != nil || !off {
			return err
		}
		d.Progress("Powering node %q on again.", d.run.NodeName)
		return power.Set(ctx, true)
	}
	if unread != nil || node.Status != nomad.NodeStatusReady {
		d.Progress("If node %q is off, switch it on again.", d.run.NodeName)
	}
	return nil
}
