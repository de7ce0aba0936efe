package volumespec

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// HCL writes the volume for the stock binary. It holds the secrets, so it goes to a pipe and nowhere else.
func (s Spec) HCL() string {
	var out strings.Builder
	out.WriteString("type = \"csi\"\n")
	for _, pair := range [][2]string{
		{"id", s.ID}, {"name", s.Name}, {"namespace", s.Namespace}, {"plugin_id", s.PluginID},
		{"external_id", s.ExternalID}, {"snapshot_id", s.SnapshotID}, {"clone_id", s.CloneID},
		{"capacity_min", number(s.CapacityMin)}, {"capacity_max", number(s.CapacityMax)}, {"capacity", number(s.Capacity)},
	} {
		if pair[1] != "" {
			fmt.Fprintf(&out, "%s = %s\n", pair[0], quote(pair[1]))
		}
	}
	for _, c := range s.Capabilities {
		fmt.Fprintf(&out, "capability {\naccess_mode = %q\nattachment_mode = %q\n}\n", c.AccessMode, c.AttachmentMode)
	}
	if s.Mount != nil {
		fmt.Fprintf(&out, "mount_options {\nfs_type = %s\n", quote(s.Mount.FSType))
		if len(s.Mount.Flags) > 0 {
			out.WriteString("mount_flags = [")
			for _, flag := range s.Mount.Flags {
				out.WriteString(quote(flag) + ", ")
			}
			out.WriteString("]\n")
		}
		out.WriteString("}\n")
	}
	out.WriteString(mapBlock("secrets", s.Secrets) + mapBlock("parameters", s.Parameters) + mapBlock("context", s.Context))
	if s.Topology != nil {
		out.WriteString("topology_request {\n" + topologies("required", s.Topology.Required) + topologies("preferred", s.Topology.Preferred) + "}\n")
	}
	return out.String()
}

// Sensitive lists the values that must not be printed.
func (s Spec) Sensitive() []string {
	values := slices.Collect(maps.Values(s.Secrets))
	if s.Mount != nil {
		values = append(values, s.Mount.Flags...)
	}
	return values
}

func number(n int64) string {
	if n == 0 {
		return ""
	}
	return strconv.FormatInt(n, 10)
}

// quote escapes $ too: after "${", HCL takes escapes literally and waits for a closing brace.
func quote(s string) string { return strings.ReplaceAll(strconv.Quote(s), "$", `\u0024`) }

func mapBlock(name string, values map[string]string) string {
	if values == nil {
		return ""
	}
	var out strings.Builder
	for _, key := range slices.Sorted(maps.Keys(values)) {
		fmt.Fprintf(&out, "%s = %s\n", quote(key), quote(values[key]))
	}
	return name + " {\n" + out.String() + "}\n"
}

func topologies(name string, all []map[string]string) string {
	if len(all) == 0 {
		return ""
	}
	var out strings.Builder
	for _, segments := range all {
		out.WriteString("topology {\n" + mapBlock("segments", segments) + "}\n")
	}
	return name + " {\n" + out.String() + "}\n"
}
