package volumespec

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/nomad-csi/nomad-csi/helper/text"
)

var (
	scalarKeys = []string{
		"type", "id", "name", "namespace", "plugin_id", "external_id", "snapshot_id", "clone_id",
		"capacity_min", "capacity_max", "capacity", "access_mode", "attachment_mode",
	}
	blockKeys = []string{"capability", "mount_options", "secrets", "parameters", "context", "topology_request"}
	// homes says in which block a key belongs that is found at the top.
	homes = map[string]string{
		"fs_type": "mount_options", "mount_flags": "mount_options",
		"required": "topology_request", "preferred": "topology_request", "topology": "topology_request", "segments": "topology_request",
	}
)

func isKnownKey(key string) bool {
	return slices.Contains(scalarKeys, key) || slices.Contains(blockKeys, key) || homes[key] != ""
}

func (f *File) readVolume(root *value) {
	scalars := map[string]field{}
	for _, item := range root.fields {
		if slices.Contains(scalarKeys, item.name()) {
			scalars[item.name()] = item
		}
	}
	if f.Host = scalars["type"].value != nil && normal(scalars["type"].value.text) == "host"; f.Host || !f.checkShape(root) {
		return
	}
	for _, item := range root.fields {
		f.readField(item, scalars)
		f.lines[item.name()] = item.line
	}
	f.readCapacities(scalars)
	f.finishCapabilities(scalars)
	f.checkRequired(scalars)
	f.checkPurpose()
}

// checkShape looks for a file that is not one bare volume.
func (f *File) checkShape(root *value) bool {
	if len(root.fields) == 0 {
		f.fail(1, `the file is empty: it needs at least type = "csi", id, plugin_id and a capability block`)
		return false
	}
	seen := map[string]*value{}
	firstRepeat := 0
	for _, item := range root.fields {
		switch name := item.name(); {
		case name == "volume" && item.value.kind != scalar, name == "job" && item.labelled:
			f.fail(item.line, "a volume file has no %s block: write one volume's keys at the top level", name)
			return false
		case name == "volumes" && item.value.kind == list, name == "requestedcapabilities":
			f.fail(item.line, "this is the JSON of Nomad's HTTP API, not a volume file: write type, id, plugin_id and capability at the top level")
			return false
		case seen[name] != nil && slices.Contains(scalarKeys, name):
			if firstRepeat = cmp.Or(firstRepeat, item.line); name == "id" && seen[name].text != item.value.text {
				f.fail(firstRepeat, "a second volume starts here, and Nomad would merge the two: one volume to a file")
				return false
			}
		}
		seen[item.name()] = item.value
	}
	return true
}

func (f *File) readField(item field, scalars map[string]field) {
	spec, name := &f.Spec, item.name()
	if last, ok := scalars[name]; ok && last.value != item.value {
		if last.value.text != item.value.text {
			f.warn(item.line, "%s is set again on line %d, which wins: remove one of them", name, last.line)
		}
		return
	}
	texts := map[string]*string{
		"id": &spec.ID, "name": &spec.Name, "namespace": &spec.Namespace, "plugin_id": &spec.PluginID,
		"external_id": &spec.ExternalID, "snapshot_id": &spec.SnapshotID, "clone_id": &spec.CloneID,
	}
	maps := map[string]*map[string]string{"secrets": &spec.Secrets, "parameters": &spec.Parameters, "context": &spec.Context}
	switch {
	case texts[name] != nil:
		*texts[name] = f.readName(item)
	case maps[name] != nil:
		for _, block := range f.blocks(item) {
			f.readMap(name, block, maps[name])
		}
	case name == "capability":
		for _, block := range f.blocks(item) {
			f.readCapability(block)
		}
	case name == "mount_options":
		for _, block := range f.blocks(item) {
			f.readMount(block)
		}
	case name == "topology_request":
		f.readTopology(item)
	case !slices.Contains(scalarKeys, name):
		f.unknownKey(item, scalars)
	}
}

// unknownKey takes a typo for an error, since the setting would be lost, and anything else for a note.
func (f *File) unknownKey(item field, scalars map[string]field) {
	meant := text.Nearest(item.key, slices.Concat(scalarKeys, blockKeys))
	_, alreadySet := scalars[meant]
	switch {
	case homes[item.name()] != "":
		f.fail(item.line, "Nomad would ignore %s here: move it into a %s block", item.name(), homes[item.name()])
	case meant != "" && !alreadySet:
		f.fail(item.line, "Nomad would ignore the unknown key %.60q: did you mean %s?", item.key, meant)
	default:
		f.warn(item.line, "Nomad ignores %.60q: remove it, or make it a comment", item.key)
	}
}

var placeholder = regexp.MustCompile(`\$\{[^}]+\}|\{\{.+\}\}|\[\[.+\]\]`)

// readName reads a value that names something, where any change would name something else.
func (f *File) readName(item field) string {
	v, name := item.value, item.name()
	switch {
	case !f.isScalar(name, item):
	case placeholder.MatchString(v.text):
		f.fail(v.line, "%s is %.60q: %s", name, v.text, notRendered)
	case v.bare != "" && v.bare != v.text:
		f.fail(v.line, "Nomad would read %s = %s as %q: put it in double quotes", name, v.bare, v.text)
	case text.Printable(v.text) != v.text || strings.TrimSpace(v.text) != v.text:
		severity := Warning
		if name == "plugin_id" || name == "namespace" {
			severity = Error
		}
		f.report(severity, v.line, "%s is %+.60q, with a space at an end or an invisible character that Nomad keeps: remove it", name, v.text)
	}
	return v.text
}

func (f *File) isScalar(name string, item field) bool {
	ok := item.value.kind == scalar || item.value.kind == null
	if !ok {
		f.fail(item.line, `%s takes one value, not a block or a list: write it as key = "value"`, name)
	}
	return ok
}

func (f *File) checkRequired(scalars map[string]field) {
	spec := f.Spec
	if item, ok := scalars["type"]; !ok {
		f.fail(1, `type is missing: add type = "csi"`)
	} else if f.isScalar("type", item) && normal(item.value.text) != "csi" {
		f.fail(item.line, `type is %.60q: write "csi"`, item.value.text)
	}
	if spec.ID == "" {
		f.fail(f.lines["id"], "id is missing: add the name that jobs will give as the volume's source")
	}
	if spec.PluginID == "" {
		f.fail(f.lines["plugin_id"], `plugin_id is missing: add an ID from "nomad-csi plugin status"`)
	}
	if spec.SnapshotID != "" && spec.CloneID != "" {
		f.fail(f.lines["clone_id"], "snapshot_id and clone_id are both set: keep one")
	}
	switch {
	case strings.Contains(spec.ID, "/") || spec.ID == "." || spec.ID == "..":
		f.fail(f.lines["id"], "Nomad's HTTP API cannot take %.60q as an ID: leave out the / and use - or _", spec.ID)
	case strings.ContainsAny(spec.ID, "?#%"):
		f.warn(f.lines["id"], "Nomad's own commands cannot find an ID with ?, # or %% in it: use - or _")
	}
}

func (f *File) checkPurpose() {
	spec := f.Spec
	if f.options.Purpose == Register && spec.ExternalID == "" {
		f.warn(f.lines["id"], "there is no external_id, so Nomad will give the storage the volume's own ID: add the storage's ID for the disk")
	}
	if f.options.Purpose != Create {
		return
	}
	if spec.Name == "" {
		f.fail(f.lines["name"], "name is missing: add the name that the storage should give the new disk")
	}
	if spec.ExternalID != "" {
		f.warn(f.lines["external_id"], `create ignores external_id and asks for a new disk: use "volume register" for one that exists`)
	}
}

// normal is a keyword with no regard to letter case or the spaces around it.
func normal(word string) string { return strings.ToLower(strings.TrimSpace(word)) }
