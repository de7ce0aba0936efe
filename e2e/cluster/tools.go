package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/nomad-csi/nomad-csi/e2e/stock"
)

const (
	module       = "github.com/nomad-csi/nomad-csi"
	toolsSetting = "DEV_CLUSTER_TOOLS"
)

// Tools are the programs that a cluster runs. They are got outside the sandbox, where there is a network.
type Tools struct {
	Dir     string
	Nomad   string
	Release string
}

// BuildTools builds our programs into dir and gets stock Nomad: the binary that NOMAD_BINARY
// names, or else the release in NOMAD_VERSION. NOMAD_CSI_BINARY names a nomad-csi to use instead of ours.
func BuildTools(ctx context.Context, dir string) (Tools, error) {
	build := exec.CommandContext(ctx, "go", "build", "-o", dir+"/",
		module, module+"/e2e/cmd/testplugin", module+"/e2e/cmd/writer", module+"/e2e/cmd/fence_dev")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		return Tools{}, fmt.Errorf("go build: %w\n%s", err, out)
	}
	if installed := os.Getenv("NOMAD_CSI_BINARY"); installed != "" {
		built := filepath.Join(dir, "nomad-csi")
		if _, err := os.Stat(installed); err != nil || !filepath.IsAbs(installed) {
			return Tools{}, fmt.Errorf("NOMAD_CSI_BINARY is %q: give the full path of an installed nomad-csi", installed)
		}
		if err := errors.Join(os.Remove(built), os.Symlink(installed, built)); err != nil {
			return Tools{}, err
		}
	}
	binary, err := stock.Get(ctx, os.Stderr)
	if err != nil {
		return Tools{}, err
	}
	return Tools{Dir: dir, Nomad: binary.Path, Release: binary.Release.String()}, nil
}

// Setting is the environment entry that hands the tools to a sandbox.
func (t Tools) Setting() string {
	text, _ := json.Marshal(t) // three strings cannot fail
	return toolsSetting + "=" + string(text)
}

// InheritedTools reads what Setting handed over.
func InheritedTools() (Tools, error) {
	var tools Tools
	err := json.Unmarshal([]byte(os.Getenv(toolsSetting)), &tools)
	return tools, err
}

// Install links the tools into BinDir and puts that first on PATH.
func (t Tools) Install() error {
	entries, err := os.ReadDir(t.Dir)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(BinDir, 0o755); err != nil {
		return err
	}
	for _, entry := range entries {
		if err := os.Symlink(filepath.Join(t.Dir, entry.Name()), filepath.Join(BinDir, entry.Name())); err != nil {
			return err
		}
	}
	if err := os.Symlink(t.Nomad, Nomad); err != nil {
		return err
	}
	return os.Setenv("PATH", BinDir+":"+os.Getenv("PATH"))
}
