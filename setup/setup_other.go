//go:build !linux

package setup

import (
	"context"
	"errors"
)

// Run refuses.
func Run(context.Context, Options, Console) (Outcome, error) {
	return Outcome{}, errors.New(`setup needs Linux with systemd. Here, run "nomad-csi csi watch" as a service, and give the nodes a fence`)
}
