package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/sandbox"
	"github.com/nomad-csi/nomad-csi/nomad/volumespec"
)

// entry is a key with a literal, or with any number of blocks.
type entry struct {
	key, literal string
	blocks       [][]entry
}

type author struct{ *rand.Rand }

func (a author) pick(among ...string) string { return among[a.IntN(len(among))] }

// some makes a key with up to so many blocks, and mostly one.
func (a author) some(key string, most int, body func() []entry) entry {
	e := entry{key: key}
	for range max(1, a.IntN(most+1)) {
		e.blocks = append(e.blocks, body())
	}
	return e
}

func (a author) pairs() (all []entry) {
	for _, i := range a.Perm(3)[:a.IntN(4)] {
		all = append(all, entry{key: []string{"rack", "zone", "a.b/c"}[i], literal: a.pick(`"left"`, `""`, `"ü \"x\"\n"`, `"a$b"`, `7`, `"007"`)})
	}
	return all
}

func (a author) volume() []entry {
	all := []entry{
		{key: "type", literal: a.pick(`"csi"`, `"CSI"`)}, {key: a.pick("id", "ID"), literal: `"db"`}, {key: "plugin_id", literal: `"san"`},
		a.some("capability", 3, func() []entry {
			return []entry{
				{key: "access_mode", literal: a.pick(`"single-node-writer"`, `"multi-node-reader-only"`, `"multi-node-multi-writer"`)},
				{key: "attachment_mode", literal: a.pick(`"file-system"`, `"block-device"`)},
			}
		}),
	}
	wish := func(name string) entry {
		return a.some(name, 2, func() []entry {
			return []entry{a.some("topology", 3, func() []entry { return []entry{a.some("segments", 2, a.pairs)} })}
		})
	}
	for _, optional := range []entry{
		{key: "name", literal: a.pick(`"db"`, `12`)}, {key: "external_id", literal: `"disk-7"`}, {key: "owner", literal: `"me"`},
		{key: a.pick("snapshot_id", "clone_id"), literal: `"s1"`},
		{key: "capacity_min", literal: a.pick(`"1GiB"`, `"1.5 g"`, `1048576`, `""`)}, {key: "capacity_max", literal: a.pick(`"20G"`, `"1TiB"`)},
		a.some("secrets", 2, a.pairs), a.some("parameters", 2, a.pairs), a.some("context", 2, a.pairs),
		a.some("mount_options", 2, func() []entry {
			return []entry{{key: "fs_type", literal: a.pick(`"ext4"`, `"xfs"`)}, {key: "mount_flags", literal: a.pick(`["ro"]`, `["a", "b=c"]`, `[]`)}}[:1+a.IntN(2)]
		}),
		a.some("topology_request", 2, func() []entry { return []entry{wish("required"), wish("preferred")}[a.IntN(2):] }),
	} {
		if a.IntN(3) > 0 {
			all = append(all, optional)
		}
	}
	a.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	return all
}

func (a author) asHCL(entries []entry) (text string) {
	for _, e := range entries {
		if key := strconv.Quote(e.key); e.blocks == nil {
			text += key + " = " + e.literal + "\n"
		}
		for _, block := range e.blocks {
			text += e.key + a.pick(" {\n", " = {\n") + a.asHCL(block) + "}\n"
		}
	}
	return text
}

func (a author) asJSON(entries []entry) string {
	var members []string
	for _, e := range entries {
		var blocks []string
		for _, block := range e.blocks {
			blocks = append(blocks, a.asJSON(block))
		}
		value := e.literal + strings.Join(blocks, ", ")
		if len(blocks) > 1 || len(blocks) == 1 && a.IntN(2) == 0 {
			value = "[" + value + "]"
		}
		members = append(members, strconv.Quote(e.key)+": "+value)
	}
	return "{" + strings.Join(members, ",\n") + "}"
}

// sentByStock is the volume that the stock binary makes of a file, or nil if it refuses the file.
func sentByStock(file string) *nomad.CSIVolume {
	var request nomad.CSIVolumeRegisterRequest
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_ = json.Unmarshal(body, &request) // a request that is no registration leaves it empty
		_, _ = w.Write(body)
	}))
	cluster.Command{Argv: []string{tools.Nomad, "volume", "register", "-address", server.URL, "-"}, Stdin: file}.Run()
	if server.Close(); len(request.Volumes) == 0 {
		return nil
	}
	volume := request.Volumes[0]
	// Empty and unset mean the same.
	if asked := volume.RequestedTopologies; asked != nil && len(asked.Required)+len(asked.Preferred) == 0 {
		volume.RequestedTopologies = nil
	}
	if mount := volume.MountOptions; mount != nil && len(mount.MountFlags) == 0 {
		mount.MountFlags = nil
	}
	for _, pairs := range []*map[string]string{(*map[string]string)(&volume.Secrets), &volume.Parameters, &volume.Context} {
		if len(*pairs) == 0 {
			*pairs = nil
		}
	}
	return volume
}

// checkMeaning reports whether stock accepts the file.
func checkMeaning(t *testing.T, file string) bool {
	theirs := sentByStock(file)
	if theirs == nil {
		return false
	}
	read := volumespec.Read([]byte(file), volumespec.Options{Purpose: volumespec.Register})
	said := fmt.Sprint(read.Problems())
	require.True(t, read.Valid(), "%s\n%s", file, said)
	ours := sentByStock(read.Spec.HCL())
	require.NotNil(t, ours, file)
	if strings.Contains(said, "stock Nomad would keep only the first") || strings.Contains(said, "stock Nomad would drop a topology_request") {
		ours.RequestedTopologies = theirs.RequestedTopologies
	}
	if strings.Contains(said, "which is no mode") {
		ours.RequestedCapabilities = theirs.RequestedCapabilities
	}
	require.Equal(t, theirs, ours, "%s\n%s", file, said)
	return true
}

// TestAFileThatStockAcceptsKeepsItsMeaning allows a difference only where a warning names it. SEED picks the files, and FILES their number.
func TestAFileThatStockAcceptsKeepsItsMeaning(t *testing.T) {
	isolated(t, func() {
		seed, _ := strconv.ParseUint(os.Getenv("SEED"), 10, 64) // unset is 0
		files, _ := strconv.Atoi(os.Getenv("FILES"))
		files = max(files, 30)
		a, accepted := author{rand.New(rand.NewPCG(seed, 0))}, 0
		for range files {
			for _, write := range []func([]entry) string{a.asHCL, a.asJSON} {
				if checkMeaning(t, write(a.volume())) {
					accepted++
				}
			}
		}
		require.Greater(t, accepted, files, "stock refuses most of the files")

		const plainObjectsInAList = `{"type": "csi", "id": "db", "plugin_id": "san", "external_id": "disk-7",
			"capability": [{"access_mode": "single-node-writer", "attachment_mode": "file-system"}],
			"topology_request": [{"preferred": {"topology": [{"segments": {"zone": "north"}}]}}]}`
		require.True(t, checkMeaning(t, plainObjectsInAList))

		for _, flag := range []string{"-json=false", "-json"} {
			path := filepath.Join(sandbox.Dir, "template"+flag)
			require.Zero(t, cluster.Command{Argv: []string{tools.Nomad, "volume", "init", flag, path}}.Run().Code)
			template, err := os.ReadFile(path)
			require.NoError(t, err)
			require.True(t, checkMeaning(t, string(template)), path)
		}
	})
}
