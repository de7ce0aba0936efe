package observer

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/nomad-csi/nomad-csi/helper/backoff"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
)

// Settings are all that an observer is told.
type Settings struct {
	// StateDir and AllocDir are the Nomad client's.
	StateDir, AllocDir string
	Connection         rpc.Config
	LogJSON            bool
}

// childSetting marks an observer that gets its settings from its parent, and ends with it.
const childSetting = "NOMAD_CSI_OBSERVES"

const restartAfter = 5 * time.Second

// Beside keeps an observer running until the context ends. It gets a process of its own, since one with a
// thread that waits for a mount may be unable to end.
func Beside(ctx context.Context, settings Settings, log hclog.Logger) {
	settings.Connection.Token, settings.Connection.TokenFile = "", ""
	for ; ctx.Err() == nil; backoff.Sleep(ctx, restartAfter) {
		if err := runChild(ctx, settings); ctx.Err() == nil {
			log.Warn("the observer ended, so a dead mount goes unseen until it is back", "outcome", err)
		}
	}
}

func runChild(ctx context.Context, settings Settings) error {
	cmd := exec.Command("/proc/self/exe", "csi", "observe")
	cmd.Args[0], cmd.Env, cmd.Stdout, cmd.Stderr = "nomad-csi-observer", append(os.Environ(), childSetting+"=1", "NOTIFY_SOCKET="), os.Stdout, os.Stderr
	input, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return err
	}
	defer input.Close()
	ended := make(chan error, 1)
	go func() { ended <- errors.Join(json.NewEncoder(input).Encode(settings), cmd.Wait()) }()
	select {
	case err := <-ended:
		return err
	case <-ctx.Done():
		return nil
	}
}

// IsChild reports whether Beside has started this process.
func IsChild() bool { return os.Getenv(childSetting) != "" }

// FromParent reads such a process's settings. The context ends when its parent does.
func FromParent(ctx context.Context) (_ context.Context, settings Settings, err error) {
	err = json.NewDecoder(os.Stdin).Decode(&settings)
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		_, _ = io.Copy(io.Discard, os.Stdin) // a failure too means that the parent has gone
	}()
	return ctx, settings, err
}
