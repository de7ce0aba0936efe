// Package observer looks at a client's CSI mounts and processes, and tells the servers what only the
// node can know. It sends no heartbeat, and changes nothing on the machine but for a drill's partition.
package observer

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/nomad-csi/nomad-csi/helper/backoff"
	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

const (
	lookEvery = 2 * time.Second
	// checkEvery is how long a report that a snapshot or later events have taken away stays missing.
	checkEvery  = 15 * time.Second
	callTimeout = 5 * time.Second
	// forgottenAfter leaves a client the time to stop an allocation that has just been purged.
	forgottenAfter = 10 * time.Second
)

// Use is a volume that is mounted for an allocation which has a process.
type Use struct{ Alloc, Volume string }

// Machine is the one that the observer runs on. No call waits for a mount.
type Machine interface {
	Look() (troubles []structs.Trouble, uses []Use, err error)
	// Survey fails unless it has accounted for every process.
	Survey() (structs.Answer, error)
}

// Nomad is the servers with the node's own credential, as rpc.Self has them.
type Nomad interface {
	FindServers(context.Context) ([]string, error)
	Node(ctx context.Context, server string, after uint64, wait time.Duration) (*structs.Node, error)
	Allocs(ctx context.Context, server string, after uint64, wait time.Duration) ([]string, uint64, error)
	Report(ctx context.Context, server, message string, report structs.Report) error
}

// Cutter stages a drill's partition.
type Cutter interface {
	// Accept is true only once for an order.
	Accept(structs.CutOrder) bool
	Cut(ctx context.Context, length time.Duration) error
}

// Observer keeps the report on its node's record true.
type Observer struct {
	Machine Machine
	Nomad   Nomad
	Cutter  Cutter
	Log     hclog.Logger

	troubles []structs.Trouble
	uses     []Use
	answer   structs.Answer
	cut      structs.CutReport
	// unlisted holds since when the servers have not listed each allocation that uses a volume.
	unlisted map[string]time.Time
}

// Run returns when the context ends.
func (o *Observer) Run(ctx context.Context) {
	var listening sync.WaitGroup
	defer listening.Wait()
	news := make(chan string, 1)
	listening.Go(func() { o.listen(ctx, news) })

	var server, complaint string
	for due := false; ctx.Err() == nil; {
		select {
		case <-ctx.Done():
			return
		case server = <-news:
			due = true
		case <-time.After(lookEvery):
		}
		troubles, uses, err := o.Machine.Look()
		if err == nil {
			due = due || !slices.Equal(troubles, o.troubles)
			o.troubles, o.uses = troubles, uses
		}
		if err == nil && due && server != "" {
			err = o.check(ctx, server)
			due = err != nil
		}
		if err != nil && err.Error() != complaint && ctx.Err() == nil {
			complaint = err.Error()
			o.Log.Warn("cannot report on this node, will retry", "error", hclog.Quote(complaint))
		}
	}
}

// listen names a server that answers, whenever the node's record has changed or is due for a check.
func (o *Observer) listen(ctx context.Context, news chan<- string) {
	var servers []string
	for index := uint64(0); ctx.Err() == nil; backoff.Sleep(ctx, lookEvery/4) {
		if len(servers) == 0 {
			servers, _ = o.Nomad.FindServers(ctx) // the agent may have yet to start
			continue
		}
		bounded, cancel := context.WithTimeout(ctx, checkEvery+callTimeout)
		node, err := o.Nomad.Node(bounded, servers[0], index, checkEvery)
		if cancel(); err != nil || node.Status == structs.NodeGone {
			servers, index = servers[1:], 0
			backoff.Sleep(ctx, lookEvery)
			continue
		}
		index = node.ModifyIndex
		select {
		case news <- servers[0]:
		case <-ctx.Done():
		}
	}
}

// check writes only what differs, so a healthy node costs one event.
func (o *Observer) check(ctx context.Context, server string) error {
	ctx, cancel := context.WithTimeout(ctx, 2*callTimeout)
	defer cancel()
	node, err := o.Nomad.Node(ctx, server, 0, 0)
	if err != nil || node.Status != structs.NodeReady || len(node.Hosts) == 0 && node.Report == nil && len(o.uses) == 0 {
		return err
	}
	forgotten, err := o.forgotten(ctx, server)
	if err != nil {
		return err
	}
	var unanswered error
	if node.Question != o.answer.Question {
		if o.answer, unanswered = o.Machine.Survey(); unanswered == nil {
			o.answer.Question = node.Question
		}
	}
	cuts := o.takeOrder(node.Cut)
	report := structs.Report{Troubles: slices.Concat(o.troubles, forgotten), Answer: o.answer, Cut: o.cut}
	if reflect.DeepEqual(node.Report, &report) {
		return unanswered
	}
	message := describe(report)
	if cuts {
		message = fmt.Sprintf("nomad-csi cuts this node off from the servers for %s, for a drill", node.Cut.For)
	}
	if err = o.Nomad.Report(ctx, server, message, report); err == nil {
		o.Log.Info("reported", "event", hclog.Quote(message))
	}
	// The report goes first, since nothing gets out afterwards.
	if cuts && err == nil {
		err = o.Cutter.Cut(ctx, node.Cut.For)
	}
	if cuts && err != nil {
		o.cut.Failure = err.Error()
	}
	return cmp.Or(err, unanswered)
}

// takeOrder reports whether the node is to cut itself off now.
func (o *Observer) takeOrder(order structs.CutOrder) bool {
	if !slices.ContainsFunc(o.uses, func(use Use) bool { return use.Alloc == order.Alloc }) || !o.Cutter.Accept(order) {
		return false
	}
	o.cut = structs.CutReport{Alloc: order.Alloc}
	return true
}

func (o *Observer) forgotten(ctx context.Context, server string) (found []structs.Trouble, err error) {
	var listed []string
	if len(o.uses) > 0 {
		if listed, _, err = o.Nomad.Allocs(ctx, server, 0, 0); err != nil {
			return nil, err
		}
	}
	unlisted := map[string]time.Time{}
	for _, use := range o.uses {
		if slices.Contains(listed, use.Alloc) {
			continue
		}
		since, known := o.unlisted[use.Alloc]
		if !known {
			since = time.Now()
		}
		if unlisted[use.Alloc] = since; time.Since(since) >= forgottenAfter {
			found = append(found, structs.Trouble{Alloc: use.Alloc, Volume: use.Volume, Fault: structs.MountForgotten})
		}
	}
	o.unlisted = unlisted
	return found, nil
}

func describe(report structs.Report) string {
	if len(report.Troubles) == 0 {
		return "nomad-csi observes this node's CSI mounts, and sees no fault"
	}
	first := report.Troubles[0]
	return fmt.Sprintf("nomad-csi sees %s, the first in volume %q of allocation %s: %s",
		text.Count(len(report.Troubles), "mount fault"), first.Volume, structs.ShortID(first.Alloc), first.Fault)
}
