//go:build unix

package stock

import (
	"fmt"
	"os"
	"syscall"
)

// Become replaces this process with the stock binary. It returns only if that fails.
func Become(args []string) (int, error) {
	path, err := Find()
	if err != nil {
		return 1, err
	}
	return 1, fmt.Errorf("starting %s: %w", path, syscall.Exec(path, append([]string{path}, args...), os.Environ()))
}
