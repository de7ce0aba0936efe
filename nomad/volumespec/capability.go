package volumespec

import (
	"cmp"
	"slices"
	"strings"

	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

var modes = map[string][]string{
	"access_mode": {
		string(structs.SingleNodeWriter), string(structs.SingleNodeReader), string(structs.MultiNodeReader),
		string(structs.MultiNodeSingleWriter), string(structs.MultiNodeMultiWriter),
	},
	"attachment_mode": {string(structs.FileSystem), string(structs.BlockDevice)},
}

// otherNames are what Kubernetes and the CSI spec call the modes, as text.Fold writes them.
var otherNames = map[string]string{
	"readwriteonce": string(structs.SingleNodeWriter), "readwriteoncepod": string(structs.SingleNodeWriter), "rwo": string(structs.SingleNodeWriter),
	"readonlymany": string(structs.MultiNodeReader), "rox": string(structs.MultiNodeReader),
	"readwritemany": string(structs.MultiNodeMultiWriter), "rwx": string(structs.MultiNodeMultiWriter),
	"block": string(structs.BlockDevice), "mount": string(structs.FileSystem),
}

func (f *File) readCapability(block *value) {
	fields, whole := f.strictFields("capability", block, "access_mode", "attachment_mode")
	given := map[string]field{}
	for _, item := range fields {
		if earlier, again := given[item.name()]; again && normal(earlier.value.text) != normal(item.value.text) {
			f.fail(item.line, "%s is set twice, and Nomad would keep only one: write a capability block for each", item.name())
		}
		given[item.name()] = item
	}
	f.addCapability(block.line, given, whole)
}

func (f *File) addCapability(line int, given map[string]field, reportMissing bool) structs.Capability {
	mode := func(key string) string {
		item, ok := given[key]
		if !ok && reportMissing {
			f.fail(line, "%s is missing: give one of %s", key, strings.Join(modes[key], ", "))
		}
		if !ok || !f.isScalar(key, item) {
			return ""
		}
		return f.readMode(key, item.value)
	}
	capability := structs.Capability{AccessMode: structs.AccessMode(mode("access_mode")), AttachmentMode: structs.AttachmentMode(mode("attachment_mode"))}
	f.Spec.Capabilities = append(f.Spec.Capabilities, capability)
	return capability
}

func (f *File) readMode(key string, v *value) string {
	if mode := normal(v.text); slices.Contains(modes[key], mode) {
		return mode
	} else if whole := mode + "-only"; slices.Contains(modes[key], whole) {
		// The template of "nomad volume init" had this up to 1.7.
		f.warn(v.line, "stock Nomad would send %q, which is no mode, and we send %s: write that", mode, whole)
		return whole
	}
	if meant := cmp.Or(otherNames[text.Fold(v.text)], text.Nearest(v.text, modes[key])); slices.Contains(modes[key], meant) {
		f.fail(v.line, "%s is %.60q: did you mean %s?", key, v.text, meant)
	} else {
		f.fail(v.line, "%s is %.60q: give one of %s", key, v.text, strings.Join(modes[key], ", "))
	}
	return ""
}

// finishCapabilities takes in the top-level modes from before Nomad 1.1, then looks at the whole list.
func (f *File) finishCapabilities(scalars map[string]field) {
	oldLine := cmp.Or(scalars["access_mode"].line, scalars["attachment_mode"].line)
	switch {
	case oldLine != 0 && len(f.Spec.Capabilities) > 0:
		f.warn(oldLine, "Nomad ignores a mode outside the capability blocks: remove it")
	case oldLine != 0:
		if c := f.addCapability(oldLine, scalars, true); c.AccessMode != "" && c.AttachmentMode != "" {
			f.warn(oldLine, "top-level modes are from before Nomad 1.1, and only nomad-csi still reads them: write capability { access_mode = %q, attachment_mode = %q }",
				c.AccessMode, c.AttachmentMode)
		}
	case len(f.Spec.Capabilities) == 0:
		f.fail(1, `there is no capability block: add one, such as capability { access_mode = "single-node-writer", attachment_mode = "file-system" }`)
		return
	}
	has := func(mode structs.AttachmentMode) bool {
		return slices.ContainsFunc(f.Spec.Capabilities, func(c structs.Capability) bool { return c.AttachmentMode == mode })
	}
	switch only := f.options.AttachmentMode; {
	case only != "" && !has(only):
		f.fail(f.lines["capability"], "no capability has the attachment mode %s: add one, or change -attachment-mode", only)
	case only != "":
		f.Spec.Capabilities = slices.DeleteFunc(f.Spec.Capabilities, func(c structs.Capability) bool { return c.AttachmentMode != only })
	case has(structs.FileSystem) && has(structs.BlockDevice) && f.options.Purpose != Create:
		f.warn(f.lines["capability"], "the file has two attachment modes. That is valid, and create works, but register fails with a controller that "+
			"echoes the capabilities it confirms: keep one attachment mode, or register with -attachment-mode")
	}
}
