// Package version names this release.
package version

import (
	"runtime/debug"
	"strings"

	"golang.org/x/mod/module"
)

// Version is also that of the packages.
const Version = "0.3.0"

// Lines are the release, and then what it was built from if the build says.
func Lines() []string {
	lines := []string{"nomad-csi v" + Version}
	if build, ok := debug.ReadBuildInfo(); ok && commitOf(build) != "" {
		lines = append(lines, "nomad-csi commit "+commitOf(build))
	}
	return lines
}

// commitOf reads a clone's stamp, or else the version that "go install" has fetched, which is a commit or its tag.
func commitOf(build *debug.BuildInfo) string {
	settings := map[string]string{}
	for _, setting := range build.Settings {
		settings[setting.Key] = setting.Value
	}
	if revision := settings["vcs.revision"]; revision != "" {
		return revision[:min(len(revision), 12)] + map[string]string{"true": ", with changes"}[settings["vcs.modified"]]
	}
	if revision, err := module.PseudoVersionRev(build.Main.Version); err == nil {
		return revision
	}
	if strings.HasPrefix(build.Main.Version, "v") {
		return "tagged " + build.Main.Version
	}
	return ""
}
