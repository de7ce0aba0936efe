//go:build !linux

package observer

import (
	"context"
	"errors"

	"github.com/hashicorp/go-hclog"
)

// Run needs Linux.
func Run(context.Context, Settings, hclog.Logger) error {
	return errors.New("the observer runs only on Linux")
}
