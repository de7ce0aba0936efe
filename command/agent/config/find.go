package config

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
)

// Setting names the config file where no flag does.
const Setting = "NOMAD_CSI_CONFIG"

// Packaged is the config file where nothing names one. Only tests change it.
var Packaged = "/etc/nomad-csi/config.hcl"

// Find returns the path of the config, or "" for none. Unnamed means that it is the packaged one,
// and that nobody asked for that.
func Find(flag string) (path string, unnamed bool) {
	if path := cmp.Or(flag, os.Getenv(Setting)); path != "" {
		return path, false
	}
	if _, err := os.Stat(Packaged); errors.Is(err, fs.ErrNotExist) {
		return "", false
	}
	return Packaged, true
}

// LoadFound is Load for the path that Find returns.
func LoadFound(flag string) (*Config, error) {
	path, _ := Find(flag)
	return Load(path)
}
