//go:build linux

package service

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/nomad-csi/nomad-csi/client/guard"
	"github.com/nomad-csi/nomad-csi/client/guard/lease"
	"github.com/nomad-csi/nomad-csi/client/guard/watchdog"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// dryRun runs the guard with every edge that could change something taken off.
func dryRun(settings Settings, machine guard.Host, servers *nomad, stop <-chan os.Signal, log hclog.Logger) error {
	terms := termsFor(settings, servers.windows(), readMemo(settings.StateDir).ServersWindow)
	if err := terms.Check(); err != nil {
		return err
	}
	log = log.Named("dry-run")
	log.Info("this is a dry run: what follows is what a guard would do, and nothing is changed")
	if terms.Mode == structs.GuardWatchdog {
		choice, err := watchdog.Machine{}.Choose(settings.Watchdog, readTrial(settings.StateDir).result())
		if errors.Is(err, watchdog.ErrNeedsSoftdog) {
			log.Info("would load softdog")
		} else if err != nil {
			return err
		}
		if choice.Remark != "" {
			log.Warn(choice.Remark)
		}
		for _, device := range slices.DeleteFunc([]string{choice.Device, choice.Spare}, func(path string) bool { return path == "" }) {
			log.Info("would open the watchdog", "device", device)
		}
		if trial := readTrial(settings.StateDir).result(); trial != nil {
			log.Info("in the last test, " + trial.String())
		}
		if err := watchdog.CheckOwnMachine(); err != nil {
			log.Warn("would refuse to start: " + err.Error())
		}
	}
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		<-stop
		cancel()
	}()
	g := guard.Guard{Host: dryHost{machine}, Watchdog: noWatchdog{}, Files: dryFiles{}, Nomad: dryNomad{servers}, Log: log, Marked: func() {}}
	_ = g.Run(ctx, guard.Saved{Terms: terms}) // only the context ends it
	return nil
}

type dryHost struct{ guard.Host }

func (h dryHost) Do(work lease.Work) (lease.Survey, error) {
	if work.Verb == lease.Evict || work.Verb == lease.Abandon {
		return lease.Survey{}, fmt.Errorf("in a dry run, though a volume %s", work.Why)
	}
	if work.Verb != lease.Freeze {
		return lease.Survey{}, nil
	}
	found, err := h.Host.Do(lease.Work{Verb: lease.Await, Holdings: work.Holdings})
	return lease.Survey{Occupied: found.Occupied}, err
}

func (dryHost) PowerOff() error { return nil }

type dryFiles struct{}

func (dryFiles) Save(guard.Saved) error    { return nil }
func (dryFiles) SetMark(lease.Terms) error { return nil }
func (dryFiles) RemoveMark() error         { return nil }
func (dryFiles) Note(bool, string)         {}
func (dryFiles) Clear() error              { return nil }

// dryNomad takes a read of a ready node for a heartbeat.
type dryNomad struct{ *nomad }

func (n dryNomad) Heartbeat(ctx context.Context, server string) (rpc.Beat, error) {
	node, err := n.Node(ctx, server, 0, 0)
	if err == nil && node.Status != structs.NodeReady {
		err = fmt.Errorf("the node is %s", node.Status)
	}
	return rpc.Beat{Node: node.ID}, err
}

func (dryNomad) Announce(context.Context, string, time.Time, string, structs.Duty) error { return nil }
