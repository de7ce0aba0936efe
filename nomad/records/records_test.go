package records

import (
	"encoding/json"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// TestFormat1 pins what is stored in users' clusters. Never change a row: add a format and a migration.
func TestFormat1(t *testing.T) {
	since := time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)
	for _, row := range []struct {
		path, text string
		record     structs.Record
	}{
		{"node/7eb9f876c2b4eacaba4f55c3f6b99bee", `{"node_id":"n1","name":"worker-1","hosts":{"san":"i-1"},"fenced":true}`,
			structs.NodeRecord{NodeID: "n1", Name: "worker-1", Hosts: map[string]structs.HostID{"san": "i-1"}, Fenced: true}},
		{"plugin/32de2509d1092d92074cd40bb6ea8c5a", `{"plugin":"san","provider":"disks.example","attaches":true,"detach_fences":true,"release_after_ns":-1}`,
			structs.PluginRecord{Plugin: "san", Provider: "disks.example", Attaches: true, DetachFences: true, ReleaseAfter: structs.Never}},
		{"owed/78e243f9415842b242a0395aa7f1fa40", `{"plugin":"san","external_id":"vol-1","host":"i-1","namespace":"default","volume_id":"db","node_id":"n1","evidence":"power","outage":7,"since":"2030-01-02T03:04:05Z"}`,
			structs.OwedDetach{Plugin: "san", ExternalID: "vol-1", Host: "i-1", Namespace: "default", VolumeID: "db", NodeID: "n1", Evidence: structs.EvidencePower, Outage: 7, Since: since}},
		{"out-of-service/7eb9f876c2b4eacaba4f55c3f6b99bee", `{"node_id":"n1","name":"worker-1","outage":7,"since":"2030-01-02T03:04:05Z"}`,
			structs.Mark{NodeID: "n1", Name: "worker-1", Outage: 7, Since: since}},
		{"detach/32de2509d1092d92074cd40bb6ea8c5a", `{"plugin":"san","external_id":"vol-1","host":"i-1","leader":"10.0.0.1:4647","since":"2030-01-02T03:04:05Z"}`,
			structs.DetachSlot{Plugin: "san", ExternalID: "vol-1", Host: "i-1", Leader: "10.0.0.1:4647", Since: since}},
		{"detach/32de2509d1092d92074cd40bb6ea8c5a", `{"plugin":"san","external_id":"vol-1","host":"i-1","leader":"10.0.0.1:4647","since":"2030-01-02T03:04:05Z","unlisted":true,"begun":9}`,
			structs.DetachSlot{Plugin: "san", ExternalID: "vol-1", Host: "i-1", Leader: "10.0.0.1:4647", Since: since, Unlisted: true, Begun: 9}},
		{"eligibility/7eb9f876c2b4eacaba4f55c3f6b99bee", `{"node_id":"n1","name":"worker-1","eligible":true,"closed":true}`,
			structs.Eligibility{NodeID: "n1", Name: "worker-1", Eligible: true, Closed: true}},
		{"watcher/7eb9f876c2b4eacaba4f55c3f6b99bee", `{"id":"n1","host":"pi","since":"2030-01-02T03:04:05Z","plugin_blocks":["san"]}`,
			structs.Presence{ID: "n1", Host: "pi", Since: since, PluginBlocks: []string{"san"}}},
		{"notify/7eb9f876c2b4eacaba4f55c3f6b99bee", `{"name":"n1","why":"it does not answer","since":"2030-01-02T03:04:05Z"}`,
			structs.NotifyFailure{Name: "n1", Why: "it does not answer", Since: since}},
		{"drill/22ba0ff04611f88823baac7ba54b9161", `{"plugin":"san","fault":"power","at":"2030-01-02T03:04:05Z","moved":true,"outage_seconds":2.5,"overlap_seconds":0,"lost_writes":1,"detach":"not-measured"}`,
			structs.DrillResult{Plugin: "san", Fault: "power", At: since, Moved: true, OutageSeconds: 2.5, LostWrites: 1, Detach: "not-measured"}},
		{"pause", `{"since":"2030-01-02T03:04:05Z"}`, structs.Pause{Since: since}},
	} {
		read, err := decode(row.path, "1", row.text)
		require.NoError(t, err)
		require.Equal(t, row.record, read)
		written, err := json.Marshal(row.record)
		require.NoError(t, err)
		require.JSONEq(t, row.text, string(written))
	}
}

func decode(path, format, text string) (structs.Record, error) {
	return Decode(structs.Variable{Path: path, Items: structs.Items{Format: format, Record: text}})
}

// The file holds what a watcher of 0.1.0 stored on a real cluster. Never change it.
func TestVariablesOfTheFirstReleaseOpenWhole(t *testing.T) {
	text, err := os.ReadFile("testdata/variables-0.1.0.json")
	require.NoError(t, err)
	var stored map[string]structs.Items
	require.NoError(t, json.Unmarshal(text, &stored))
	require.Len(t, stored, 7)
	for path, items := range stored {
		require.True(t, Known(path), path)
		record, err := Decode(structs.Variable{Path: path, Items: items})
		require.NoError(t, err)
		again, err := Encode(record, 0)
		require.NoError(t, err)
		require.Equal(t, structs.Variable{Path: path, Items: items}, again)
	}
}

func TestNewerAndDamagedRecordsAreToldApart(t *testing.T) {
	_, err := decode("pause", "2", "{}")
	require.ErrorIs(t, err, ErrNewer)
	require.ErrorContains(t, err, "Upgrade nomad-csi")
	_, err = decode("node/edited", "1", `{"node_id":"n1"}`)
	require.ErrorIs(t, err, ErrDamaged)
	for _, path := range []string{"history/1", "pause/1", "node"} {
		require.False(t, Known(path), path)
	}
}

func TestFormat1OfTheHistory(t *testing.T) {
	stored := structs.Variable{Path: "history/0000000007", Items: structs.Items{Format: "1", Record: `{"number":7,"entries":[{"at":"2030-01-02T03:04:05Z","kind":"released",` +
		`"node_id":"n1","node_name":"pi","namespace":"default","job":"web","evidence":"power","actor":"ops","detail":"why","volumes":["db"]}]}`}}
	page, err := DecodeAs[structs.HistoryPage](stored)
	require.NoError(t, err)
	again, err := Encode(page, 0)
	require.NoError(t, err)
	require.Equal(t, stored, again)
}
