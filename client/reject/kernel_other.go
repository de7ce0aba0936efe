//go:build !linux

package reject

import "errors"

// NewKernel needs Linux.
func NewKernel(string) (Kernel, error) { return nil, errors.New("that needs Linux") }
