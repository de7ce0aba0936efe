//go:build !linux

package writer

import "errors"

// Main refuses.
func Main() error { return errors.New("a drill's writer needs Linux") }
