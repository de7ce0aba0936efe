//go:build linux

package setup

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/coreos/go-systemd/v22/unit"

	"github.com/nomad-csi/nomad-csi/command/stock"
	"github.com/nomad-csi/nomad-csi/deploy"
)

// dropInName sorts after any of the user's, since the last start line counts.
const dropInName = "zz-nomad-csi.conf"

const (
	ownFile    = "# Written by \"nomad-csi csi setup\". Put your own settings in another file, where they win.\n"
	packagedAt = "/usr/bin/nomad-csi"
)

func dropInPath(unitName, name string) string { return filepath.Join(unitDir, unitName+".d", name) }

// startLine is an ExecStart, as it is written.
type startLine struct{ prefix, program, flags string }

var (
	startPattern = regexp.MustCompile(`(?s)^([-+!]*)"?([\w./-]+)"?\s+agent\b(.*)$`)
	ownStart     = regexp.MustCompile(`(?m)^(ExecStart\s*=\s*[-+!]*)"?[\w./-]+"?(\s+agent\b)`)
	ownFlag      = regexp.MustCompile(`\s+--?csi-config[= ]\S+`)
	ownReload    = regexp.MustCompile(`(?m)^ExecReload\s*=.*\scsi config reload\s.*\n?`)
)

func (l startLine) isOurs() bool {
	return filepath.Base(l.program) == "nomad-csi" || stock.IsOurs(l.program)
}

func optionsIn(text string) []*unit.UnitOption {
	options, _ := unit.DeserializeOptions(strings.NewReader(text)) // systemd too passes over what it cannot read
	return options
}

// usersUnit is the unit as it would be without us.
type usersUnit struct {
	start    startLine
	killMode string
	// handMade takes nomad-csi out of the files that an operator has put it in.
	handMade []File
}

// readUnit takes the stock program for a line that names only ours.
func readUnit(d *disk, s service, stockProgram string) (u usersUnit, err error) {
	var raw string
	for i, path := range s.files {
		content := d.read(path)
		if content == nil || filepath.Base(path) == dropInName {
			continue
		}
		before, options := u.start, optionsIn(content.Text)
		for _, option := range options {
			switch option.Name {
			case "KillMode":
				u.killMode = option.Value
			case "ExecStart":
				if raw, u.start = option.Value, (startLine{}); startPattern.MatchString(raw) {
					parts := startPattern.FindStringSubmatch(raw)
					u.start = startLine{parts[1], parts[2], parts[3]}
				}
			}
		}
		if u.start == before || !u.start.isOurs() {
			continue
		}
		if u.start.program, u.start.flags = stockProgram, ownFlag.ReplaceAllString(u.start.flags, ""); before.program != "" {
			u.start.program = before.program
		}
		plain := ownReload.ReplaceAllString(ownFlag.ReplaceAllString(ownStart.ReplaceAllString(content.Text, "${1}"+u.start.program+"$2"), ""), "")
		onlyStarts := !slices.ContainsFunc(optionsIn(plain), func(o *unit.UnitOption) bool { return o.Name != "ExecStart" })
		if i > 0 && onlyStarts && sameSettings(u.start.flags, before.flags) {
			u.handMade = append(u.handMade, d.remove(path))
		} else {
			u.handMade = append(u.handMade, d.put(path, plain, content.Mode, content.Owner))
		}
	}
	if program, _, _ := strings.Cut(raw, " "); u.start.program == "" {
		return u, fmt.Errorf(`%s starts %q, and setup can only stand in front of a plain "nomad agent": have its ExecStart run Nomad itself, or see "Set up by hand" in the manual`, s.name, program)
	}
	return u, nil
}

// dropIn leaves Nomad to start by itself if our binary or our settings have gone. Those come first, so that the user's win.
func (u usersUnit) dropIn(self string) string {
	text := fmt.Sprintf(`# Written by "nomad-csi csi setup". Run that again after you have changed the unit's ExecStart.
# Without nomad-csi, this starts plain Nomad.
[Service]
ExecStart=
ExecStart=%s/bin/sh -c 'if [ -x "$$0" ] && [ -d %[2]s ]; then export %s="$$1"; shift 2; set -- "$$0" agent -config=%[2]s "$$@"; fi; exec "$$@"' %[4]s %s agent%s
ExecReload=/bin/sh -c '[ ! -x "$$0" ] || exec "$$0" csi config reload "$$1"' %[4]s $MAINPID
`, u.start.prefix, settingsDir, stock.Setting, self, u.start.program, u.start.flags)
	if u.killMode != "process" && u.killMode != "none" {
		text += "# A restart would otherwise end the tasks along with the agent.\nKillMode=process\n"
	}
	return text
}

const markLink = "nomad-csi-guard.hcl"

// guardUnits are nil where the package's serve.
func guardUnits(d *disk, self, unitName string, readsUsualDir bool) (files []File) {
	if self != packagedAt || d.read(filepath.Join(packagedUnits, guardUnit)) == nil {
		files = append(files, d.put(filepath.Join(unitDir, guardUnit), strings.ReplaceAll(deploy.Text(guardUnit), packagedAt, self), public, 0))
	} else if unitName == usualUnit && readsUsualDir {
		return nil
	}
	link := strings.ReplaceAll(deploy.Text("nomad-csi-guard.conf"), "/etc/nomad.d/", settingsDir+"/")
	return append(files, d.put(dropInPath(unitName, "nomad-csi-guard.conf"), link, public, 0))
}
