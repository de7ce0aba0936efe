package volumespec

import (
	"slices"
	"strings"

	"github.com/nomad-csi/nomad-csi/helper/text"
)

// blocks returns the blocks that a key stands for: one, or in JSON a list of them.
func (f *File) blocks(item field) []*value {
	v, name := item.value, item.name()
	switch {
	case item.labelled:
		f.fail(item.line, "a %s block takes no label, and Nomad would ignore it: write %[1]s { ... }", name)
		return []*value{v}
	case v.kind == null:
		return nil
	case v.kind == object:
		return []*value{v}
	case v.kind == list && !slices.ContainsFunc(v.items, func(v *value) bool { return v.kind != object }):
		return v.items
	}
	f.fail(item.line, "%s is a block: write %[1]s { ... }", name)
	return nil
}

// strictFields returns the fields of a block that allows only some keys.
func (f *File) strictFields(blockName string, block *value, allowed ...string) (fields []field, whole bool) {
	whole = true
	for _, item := range block.fields {
		meant := text.Nearest(item.key, allowed)
		switch {
		case slices.Contains(allowed, item.name()):
			fields = append(fields, item)
			continue
		case meant != "":
			f.fail(item.line, "unknown key %.60q in %s: did you mean %s?", item.key, blockName, meant)
		default:
			f.fail(item.line, "unknown key %.60q in %s, which takes only %s", item.key, blockName, strings.Join(allowed, " and "))
		}
		whole = false
	}
	return fields, whole
}

// readMap merges a flat block into a map. Later values win, as in Nomad.
func (f *File) readMap(blockName string, block *value, into *map[string]string) {
	if *into == nil {
		*into = map[string]string{}
	}
	for _, item := range block.fields {
		v := item.value
		if v.kind == object || v.kind == list {
			f.fail(item.line, "%.60q in %s is a block or a list, but only plain values can go there: write it as one string", item.key, blockName)
			continue
		}
		switch {
		case v.bare != "" && v.bare != v.text && blockName == "secrets":
			f.warn(v.line, "Nomad rewrites the unquoted value of the secret %.60q, and we send the same: quote it to send it as written", item.key)
		case v.bare != "" && v.bare != v.text:
			f.warn(v.line, "Nomad sends %q for %.60s = %s, and so do we: quote it to send it as written", v.text, item.key, v.bare)
		case placeholder.MatchString(v.text):
			// Some plugins fill in such patterns themselves, and a password can look like one.
			f.warn(v.line, "%.60q in %s looks like a template, and Nomad sends it as it is: render the file unless the plugin expects that", item.key, blockName)
		}
		if old, again := (*into)[item.key]; again && old != v.text {
			f.warn(item.line, "%.60q is set twice in %s, and this one wins: remove one of them", item.key, blockName)
		}
		(*into)[item.key] = v.text
	}
}

func (f *File) readMount(block *value) {
	if f.Spec.Mount != nil {
		f.warn(block.line, "Nomad drops this second mount_options block, and so do we: join it with the first")
		return
	}
	f.Spec.Mount = &Mount{}
	fields, _ := f.strictFields("mount_options", block, "fs_type", "mount_flags")
	for _, item := range fields {
		switch v := item.value; {
		case item.name() == "fs_type":
			f.Spec.Mount.FSType = f.readName(item)
		case v.kind == null:
		case v.kind != list || slices.ContainsFunc(v.items, func(v *value) bool { return v.kind != scalar || v.bare != "" }):
			f.fail(item.line, `mount_flags is a list of strings: write it like mount_flags = ["noatime", "ro"]`)
		default:
			for _, flag := range v.items {
				if f.Spec.Mount.Flags = append(f.Spec.Mount.Flags, flag.text); placeholder.MatchString(flag.text) {
					f.warn(flag.line, "a mount flag looks like a template, and Nomad sends it as it is: render the file unless the plugin expects that")
				}
			}
		}
	}
}
