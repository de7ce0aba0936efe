package config

import (
	"cmp"
	"os"
	"path/filepath"
)

// SetupDir is where "csi setup" keeps its part of the config with this path.
func SetupDir(path string) string { return filepath.Join(filepath.Dir(path), "setup.d") }

// setupFiles belong to the packaged config alone, so that a file which is named beside it says all.
func setupFiles(path string) (paths []string) {
	if absolute, _ := filepath.Abs(path); absolute != Packaged { // with no working directory, it is not that
		return nil
	}
	entries, _ := os.ReadDir(SetupDir(path)) // setup has not run
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == ".hcl" {
			paths = append(paths, filepath.Join(SetupDir(path), entry.Name()))
		}
	}
	return paths
}

// fillFrom takes those of setup's settings that the user has left unset. A node belongs to the first fence that covers it.
func (f *file) fillFrom(setup file) {
	if setup.Nomad != nil {
		f.Nomad = cmp.Or(f.Nomad, &nomadBlock{})
		f.Nomad.TokenFile = cmp.Or(f.Nomad.TokenFile, setup.Nomad.TokenFile)
	}
	if setup.Guard != nil {
		f.Guard = cmp.Or(f.Guard, &guardBlock{})
		if f.Guard.Watchdog = cmp.Or(f.Guard.Watchdog, setup.Guard.Watchdog); f.Guard.AgentConfig == nil {
			f.Guard.AgentConfig = setup.Guard.AgentConfig
		}
	}
	f.Fences = append(f.Fences, setup.Fences...)
}
