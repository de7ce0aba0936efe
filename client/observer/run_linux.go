package observer

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"

	"github.com/nomad-csi/nomad-csi/helper/backoff"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
)

// Run observes this machine until the context ends. While another observer does so, it stands by.
func Run(ctx context.Context, settings Settings, log hclog.Logger) error {
	giveWay()
	machine, err := newHost(settings.AllocDir)
	if err != nil {
		return fmt.Errorf("the observer needs root, and the agent's own mounts and processes: %w", err)
	}
	client, err := rpc.New(settings.Connection)
	if err != nil {
		return err
	}
	if _, err := rpc.CredentialIn(settings.StateDir); err != nil {
		log.Info("waiting for the Nomad client's first start", "state_dir", hclog.Quote(settings.StateDir))
	}
	for ; ctx.Err() == nil; backoff.Sleep(ctx, lookEvery) {
		if _, err := rpc.CredentialIn(settings.StateDir); err != nil {
			continue
		}
		lock, err := os.OpenFile(filepath.Join(settings.StateDir, "nomad-csi-observer.lock"), os.O_CREATE|os.O_RDWR, 0o600)
		if err != nil {
			return err
		}
		if unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil {
			log.Info("observing this node's CSI mounts")
			(&Observer{Machine: machine, Nomad: client.AsNode(settings.StateDir), Cutter: &firewall{nomad: client, allocDir: settings.AllocDir}, Log: log}).Run(ctx)
		}
		lock.Close() // now, since a thread that waits for a mount can outlast us
	}
	return nil
}

// giveWay drops the precedence that a guard's child is born with.
func giveWay() {
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("0"), 0) // what fails here only leaves it ahead
	threads, _ := os.ReadDir("/proc/self/task")
	for _, thread := range threads {
		id, _ := strconv.Atoi(thread.Name())
		_ = unix.Setpriority(unix.PRIO_PROCESS, id, 0)
	}
}
