//go:build !linux

package service

import (
	"errors"

	"github.com/hashicorp/go-hclog"
)

// Run refuses.
func Run(Settings, hclog.Logger) error {
	return errors.New("the guard needs Linux, for its cgroups and watchdog: use a fence for this node")
}

// TestReset refuses.
func TestReset(settings Settings, _ Asker) error { return Run(settings, nil) }
