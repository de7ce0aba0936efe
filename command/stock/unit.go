package stock

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/coreos/go-systemd/v22/unit"
)

// unitDirs are where systemd looks, in its own order.
var unitDirs = []string{"/etc/systemd/system", "/run/systemd/system", "/usr/local/lib/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system"}

// startedByUnit lists the programs that nomad.service has ever been told to start. Our drop-in
// replaces that line, and a unit's PATH seldom has a directory such as /opt/nomad.
func startedByUnit() (programs []string) {
	for _, dir := range unitDirs {
		dropIns, _ := filepath.Glob(dir + "/nomad.service.d/*.conf") // the pattern is valid
		slices.Reverse(dropIns)
		for _, path := range append(dropIns, dir+"/nomad.service") {
			text, _ := os.ReadFile(path) // one that cannot be read names none
			options, _ := unit.DeserializeOptions(strings.NewReader(string(text)))
			for _, option := range options {
				// A wrapper, such as a shell, has other words after it.
				if words := strings.Fields(option.Value); option.Name == "ExecStart" && len(words) > 1 && words[1] == "agent" {
					programs = append(programs, strings.Trim(words[0], `-@:+!"`))
				}
			}
		}
	}
	return programs
}
