package volumespec

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/helper/text/resaved"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

func sample(t testing.TB, name string) string {
	raw, err := os.ReadFile("testdata/" + name)
	require.NoError(t, err)
	return string(raw)
}

func read(source string) *File { return Read([]byte(source), Options{Purpose: Validate}) }

func printed(f *File) string {
	var lines []string
	for _, p := range f.Problems() {
		lines = append(lines, fmt.Sprintf("%d: %s: %s", p.Line, p.Severity, p.Message))
	}
	return strings.Join(lines, "\n")
}

func result(f *File) string {
	switch {
	case !f.Valid():
		return "error"
	case len(f.Problems()) > 0:
		return "warn"
	}
	return "ok"
}

var cleanSpec = Spec{
	ID: "db", Name: "db", PluginID: "san", ExternalID: "disk-7",
	Capabilities: []structs.Capability{{AccessMode: structs.SingleNodeWriter, AttachmentMode: structs.FileSystem}},
}

// TestExpected checks every row of EXPECTED.tsv. says spells out its third column.
func TestExpected(t *testing.T) {
	says := map[string]string{
		"old-syntax.hcl":           `capability \{ access_mode = "single-node-writer", attachment_mode = "file-system" \}`,
		"curly-quotes.hcl":         `^2: .*curly quotes.*straight`,
		"mode-typo.hcl":            `^9: .*did you mean file-system`,
		"kubernetes-mode.hcl":      `^8: .*did you mean single-node-writer`,
		"mode-missing.hcl":         `^7: .*attachment_mode is missing.*file-system, block-device`,
		"key-typo.hcl":             `^5: .*did you mean external_id`,
		"unknown-key.hcl":          `^6: .*Nomad ignores "owner"`,
		"two-attachment-modes.hcl": `create works.*register fails.*echoes.*keep one attachment mode`,
		"unrendered-template.hcl":  `^2: .*template was not rendered`,
		"literal-values.hcl":       `(?s)"1".*quote it.*"504".*"1.5"`,
		"decimal-comma.hcl":        `^6: .*ambiguous.*15 GB`,
		"min-over-max.hcl":         `1073741824 bytes.*1000000000 bytes`,
		"two-volumes.hcl":          `^12: .*one volume to a file`,
		"topology-typo.hcl":        `^15: .*did you mean segments`,
		"missing-comma.json":       `^12: .*comma is missing.*drop mount_options`,
		"required-list.json":       `^11: .*stock Nomad would keep only the first`,
		"spare-reader.hcl":         `^13: .*we send single-node-reader-only`,
	}
	for _, row := range strings.Split(strings.TrimRight(sample(t, "EXPECTED.tsv"), "\n"), "\n")[1:] {
		columns := strings.Split(row, "\t")
		t.Run(columns[0], func(t *testing.T) {
			f := read(sample(t, columns[0]))
			require.Equal(t, columns[1], result(f), printed(f))
			if columns[1] != "ok" {
				require.NotEmpty(t, says[columns[0]])
				require.Regexp(t, says[columns[0]], printed(f))
			}
			if columns[1] == "ok" && f.Spec.Topology == nil || strings.Contains(columns[2], "same volume") {
				require.Equal(t, cleanSpec, f.Spec)
			}
		})
	}
	require.Equal(t, map[string]string{"encrypted": "1", "mode": "504", "ratio": "1.5"}, read(sample(t, "literal-values.hcl")).Spec.Parameters)
	require.Equal(t, []map[string]string{{"rack": "left"}, {"room": "cellar"}}, read(sample(t, "two-segments.hcl")).Spec.Topology.Required)
	require.Equal(t, []map[string]string{{"rack": "left"}, {"rack": "right"}}, read(sample(t, "required-list.json")).Spec.Topology.Required)
	require.Equal(t, structs.SingleNodeReader, read(sample(t, "spare-reader.hcl")).Spec.Capabilities[1].AccessMode)
}

func TestResavedFilesReadAlike(t *testing.T) {
	for _, name := range []string{"clean.hcl", "clean.json"} {
		forms := resaved.Forms(sample(t, name))
		forms["capital keys and modes"] = strings.NewReplacer("type", "TYPE", "csi", "CSI", "capability", "Capability",
			"access_mode", "Access_Mode", "file-system", " File-System\u00a0").Replace(sample(t, name))
		for form, source := range forms {
			f := read(source)
			require.Empty(t, f.Problems(), "%s with %s", name, form)
			require.Equal(t, cleanSpec, f.Spec, "%s with %s", name, form)
		}
	}
	crlf := read(strings.ReplaceAll(sample(t, "everything.hcl"), "\n", "\r\n"))
	require.Equal(t, "first 'line'\n  second\n", crlf.Spec.Secrets["key"])
}

func TestEachKindOfFault(t *testing.T) {
	const secret = "hunter2"
	clean := sample(t, "clean.hcl")
	for added, want := range map[string]string{
		`capabilities { }`:                               `error: .*did you mean capability`,
		`capability "rw" { }`:                            `error: .*takes no label`,
		`capability { }`:                                 `(?s)access_mode is missing.*attachment_mode is missing`,
		`parameter { a = "b" }`:                          `error: .*did you mean parameters`,
		`fs_type = "ext4"`:                               `error: .*into a mount_options block`,
		`access_mode = "single-node-writer"`:             `warning: Nomad ignores a mode outside`,
		`name = "other"`:                                 `warning: name is set again`,
		`namespace = "team "`:                            `error: .*space at an end`,
		`namespace = 0123`:                               `error: .*as "83"`,
		`namespace = "${var.ns}"`:                        `error: .*not rendered`,
		`namespace = {{ ns }}`:                           `error: .*not rendered`,
		`namespace = var.ns`:                             `error: .*no variables`,
		`namespace = team`:                               `error: .*double quotes`,
		`namespace = 'team'`:                             `error: single quotes`,
		`namespace = "team`:                              `error: a closing quote`,
		`namespace =`:                                    `error: .*no value`,
		`namespace: team`:                                `error: .*YAML`,
		`capacity = "10GiB"`:                             `error: .*did you mean capacity_min`,
		`capacity_min = 10GiB`:                           `^11: error: .*double quotes`,
		`capacity_min = 10`:                              `warning: .*10 bytes`,
		`capacity_min = "10Gb"`:                          `warning: .*not bits`,
		`capacity_min = "1,024MiB"`:                      `warning: Nomad drops the comma`,
		`capacity_min = "10EiB"`:                         `error: .*more than Nomad can count`,
		`capacity_min = "-1G"`:                           `error: .*a number and a unit`,
		`capacity_min = ["1G"]`:                          `error: .*takes one value`,
		"snapshot_id = \"a\"\nclone_id = \"b\"":          `error: .*keep one`,
		"mount_options { }\nmount_options { }":           `^12: warning: .*second mount_options`,
		`mount_options { mount_flags = "hunter2" }`:      `error: mount_flags is a list`,
		`mount_options { mount_flag = ["hunter2"] }`:     `error: .*did you mean mount_flags`,
		"parameters {\ncsi.io/fs = \"x\"\n}":             `^12: error: a key with /`,
		`parameters { a = ["b"] }`:                       `error: .*only plain values`,
		"secrets {\npassword = hunter2\n}":               `^12: error: .*double quotes`,
		`secrets { password = hunter2 }`:                 `error: this is not valid HCL`,
		`secrets { password = "hunter2\q" }`:             `error: .*backslash`,
		`secrets { password = "${hunter2}" }`:            `warning: .*looks like a template`,
		`secrets { pin = 0777 }`:                         `warning: Nomad rewrites the unquoted value`,
		`secrets { pin = 99999999999999999999 }`:         `error: .*cannot be read`,
		`secrets {`:                                      `error: a closing \} is missing`,
		`topology_request { required { segments { } } }`: `error: .*takes only topology`,
		`topology_request { required { topology { } } }`: `warning: .*no segments`,
	} {
		f := read(clean + added + "\n")
		require.Regexp(t, want, printed(f), added)
		require.NotContains(t, printed(f), secret)
	}
	for source, want := range map[string]string{
		"":                                   "the file is empty",
		`volume "db" {` + clean + "}":        "has no volume block",
		`{"Volumes": [{"ID": "db"}]}`:        "JSON of Nomad's HTTP API",
		`[{"id": "a"}, {"id": "b"}]`:         "one volume to a file",
		`{"id": "a"} {"id": "b"}`:            "one volume to a file",
		"// db\n" + `{"id": "a"}`:            "not even a comment",
		`{"id": hunter2}`:                    "double quotes",
		"name = \"caf\xe9\"":                 "line 1 is not UTF-8",
		"a = " + strings.Repeat("[", 33):     "deeper than the limit of 32",
		`id = "a/b"`:                         "(?s)type is missing.*plugin_id is missing.*leave out the /",
		strings.Replace(clean, "db", "?", 1): `warning: .*cannot find an ID with \?`,
	} {
		require.Regexp(t, want, printed(read(source)), source)
		require.NotContains(t, printed(read(source)), secret)
	}
}

func TestJSONTopologyAsPlainObjectsIsKept(t *testing.T) {
	source := strings.Replace(sample(t, "clean.json"), `"type"`, `"topology_request": {"required": {"topology": {"segments": {"rack": "a\/b"}}}}, "type"`, 1)
	require.Equal(t, &Topology{Required: []map[string]string{{"rack": "a/b"}}}, read(source).Spec.Topology)
}

func TestPurposeAndAttachmentMode(t *testing.T) {
	unnamed := []byte(strings.Replace(sample(t, "clean.hcl"), `name        = "db"`, "", 1))
	require.Regexp(t, "(?s)error: name is missing.*warning: create ignores external_id", printed(Read(unnamed, Options{Purpose: Create})))
	require.Empty(t, Read(unnamed, Options{Purpose: Register}).Problems())

	block := Options{Purpose: Register, AttachmentMode: structs.BlockDevice}
	f := Read([]byte(sample(t, "two-attachment-modes.hcl")), block)
	require.Empty(t, f.Problems())
	require.Equal(t, []structs.Capability{{AccessMode: structs.SingleNodeWriter, AttachmentMode: structs.BlockDevice}}, f.Spec.Capabilities)
	require.False(t, Read(unnamed, block).Valid())

	require.True(t, read("type = \"host\"\nanything = 1").Host)
	require.True(t, read("type = \"host\"\nbroken {").Host)
}

// FuzzRead checks that no input panics, and that what we send means what we read.
func FuzzRead(f *testing.F) {
	entries, err := os.ReadDir("testdata")
	require.NoError(f, err)
	for _, entry := range entries {
		if !entry.IsDir() {
			f.Add(sample(f, entry.Name()))
		}
	}
	f.Fuzz(func(t *testing.T, source string) {
		if first := read(source); first.Valid() && !first.Host {
			second := read(first.Spec.HCL())
			require.True(t, second.Valid(), printed(second))
			require.Equal(t, first.Spec, second.Spec)
		}
	})
}
