// Package deploy holds the files that the packages install, so that a bare binary can set a machine up too.
package deploy

import (
	"embed"
	"io/fs"
)

//go:embed config.hcl nomad-csi.conf nomad-csi-guard.service nomad-csi-guard.conf nomad.d policy plugin-*.nomad.hcl
var files embed.FS

// Text gives one of the files. It panics for a name that is not among them.
func Text(name string) string {
	text, err := files.ReadFile(name)
	if err != nil {
		panic(err)
	}
	return string(text)
}

// Names lists the files that match a pattern.
func Names(pattern string) []string {
	names, _ := fs.Glob(files, pattern) // a bad pattern matches none
	return names
}
