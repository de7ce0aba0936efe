package rpc

import (
	"encoding/json"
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
		{"pause", `{"since":"2030-01-02T03:04:05Z"}`, structs.Pause{Since: since}},
	} {
		read, err := decodeRecord(row.path, items{Format: "1", Record: row.text})
		require.NoError(t, err)
		require.Equal(t, row.record, read)
		written, err := json.Marshal(row.record)
		require.NoError(t, err)
		require.JSONEq(t, row.text, string(written))
	}
}

func TestRecordThatCannotBeReadNamesItsCure(t *testing.T) {
	_, err := decodeRecord("pause", items{Format: "2", Record: "{}"})
	require.ErrorIs(t, err, ErrBadRecord)
	require.ErrorContains(t, err, "Upgrade nomad-csi")
	_, err = decodeRecord("node/edited", items{Format: "1", Record: `{"node_id":"n1"}`})
	require.ErrorContains(t, err, "nomad var purge -namespace nomad-csi node/edited")
}
