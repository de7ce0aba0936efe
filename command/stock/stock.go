// Package stock finds and runs the user's own Nomad binary.
package stock

import (
	"context"
	"debug/buildinfo"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"syscall"
)

// Setting names the stock binary outright.
const Setting = "NOMAD_CSI_STOCK"

// ErrMissing means that none is named, and none was found.
var ErrMissing = errors.New("no stock nomad binary on PATH or in nomad.service: install Nomad, or set " + Setting + " to its path")

// Find returns the path of the stock binary.
func Find() (string, error) {
	if named := os.Getenv(Setting); named != "" {
		path, err := exec.LookPath(named)
		if err != nil {
			return "", fmt.Errorf("%s is %q, which is not a program: set it to the path of the stock nomad binary", Setting, named)
		}
		if IsOurs(path) {
			return "", fmt.Errorf("%s is %q, which is nomad-csi itself: set it to the path of the stock nomad binary", Setting, named)
		}
		return path, nil
	}
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		// As in exec.LookPath, a relative entry is not trusted.
		if path, err := exec.LookPath(filepath.Join(dir, "nomad")); err == nil && filepath.IsAbs(dir) && !IsOurs(path) {
			return path, nil
		}
	}
	for _, program := range startedByUnit() {
		if path, err := exec.LookPath(program); err == nil && !IsOurs(path) {
			return path, nil
		}
	}
	return "", ErrMissing
}

// IsOurs knows a link, a copy and another release of this program alike. Two of them would
// otherwise hand a command back and forth for ever.
func IsOurs(path string) bool {
	own, ok := debug.ReadBuildInfo()
	other, err := buildinfo.ReadFile(path)
	return ok && err == nil && other.Path == own.Path
}

// Output is what the stock binary prints, if it succeeds before the context ends.
func Output(ctx context.Context, args []string, stdin io.Reader) ([]byte, error) {
	path, err := Find()
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Stdin = stdin
	return cmd.Output()
}

// Run runs the stock binary as a child and returns its exit code.
func Run(args []string, stdin io.Reader, stdout, stderr io.Writer) (int, error) {
	path, err := Find()
	if err != nil {
		return 1, err
	}
	cmd := exec.Command(path, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, stdout, stderr
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	defer func() {
		signal.Stop(signals)
		close(signals)
	}()
	if err := cmd.Start(); err != nil {
		return 1, err
	}
	go func() {
		for s := range signals {
			_ = cmd.Process.Signal(s) // it may have ended
		}
	}()
	if err := cmd.Wait(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		return 1, err
	}
	if code := cmd.ProcessState.ExitCode(); code >= 0 {
		return code, nil
	}
	return 1, nil // a signal ended it
}
