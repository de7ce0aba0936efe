package snapshot

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-msgpack/v2/codec"
	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

type fields = map[string]any

const secret = "hunter2"

func row(kind rowType, value any) []byte {
	var encoded []byte
	codec.NewEncoderBytes(&encoded, handle).MustEncode(value)
	return append([]byte{byte(kind)}, encoded...)
}

// stuckRows has a claim whose allocation is gone, among rows that we do not know.
var stuckRows = slices.Concat([]byte{0x80},
	row(5, []fields{{"Index": 1.5, "Blob": bytes.Repeat([]byte{0xc1}, 300)}}),
	row(12, fields{"SecretID": secret}),
	row(rowNode, fields{"ID": "n1", "Name": "worker-1", "Status": "down", "SecretID": secret, "StatusUpdatedAt": 1700000000 - 3600}),
	row(rowPlugin, fields{"ID": "nfs"}),
	row(rowVolume, fields{"ID": "db", "Namespace": "default", "PluginID": "nfs", "Secrets": fields{"password": secret},
		"WriteAllocs": fields{"a1": nil}, "WriteClaims": fields{"a1": fields{"NodeID": "n1", "Mode": 1}}}),
)

const metaText = `{"ID": "2-40-1700000000000", "Index": 40}`

// writeArchive repeats more after the first rows.
func writeArchive(t testing.TB, to io.Writer, rows []byte, times int, more func(int) []byte) {
	zipped, err := gzip.NewWriterLevel(to, gzip.BestSpeed)
	require.NoError(t, err)
	archive, sums := tar.NewWriter(zipped), ""
	add := func(name string, first []byte, times int) {
		size := len(first)
		if times > 0 {
			size += times * len(more(0))
		}
		require.NoError(t, archive.WriteHeader(&tar.Header{Name: name, Size: int64(size)}))
		hash := sha256.New()
		for i, next := 0, first; i <= times; i++ {
			if i > 0 {
				next = more(i)
			}
			_, err := io.MultiWriter(archive, hash).Write(next)
			require.NoError(t, err)
		}
		sums += fmt.Sprintf("%x  %s\n", hash.Sum(nil), name)
	}
	add(metaFile, []byte(metaText), 0)
	add(stateFile, rows, times)
	add(sumsFile, []byte(sums), 0)
	require.NoError(t, archive.Close())
	require.NoError(t, zipped.Close())
}

func archiveOf(t testing.TB, rows []byte) []byte {
	var archive bytes.Buffer
	writeArchive(t, &archive, rows, 0, nil)
	return archive.Bytes()
}

func TestArchive(t *testing.T) {
	state, err := ReadArchive(bytes.NewReader(archiveOf(t, stuckRows)))
	require.NoError(t, err)
	report, err := state.Examine(t.Context(), decide.Config{})
	require.NoError(t, err)
	require.Equal(t, &api.Snapshot{Index: 40, TakenAt: time.Unix(1700000000, 0)}, report.Snapshot)
	require.Equal(t, api.KindHeldClaim, report.Findings[0].Kind)
	require.NotContains(t, fmt.Sprint(report), secret)
}

func rezipped(t *testing.T, archive []byte, old, replacement string) []byte {
	unzipped, err := gzip.NewReader(bytes.NewReader(archive))
	require.NoError(t, err)
	plain, err := io.ReadAll(unzipped)
	require.NoError(t, err)
	var out bytes.Buffer
	zipped := gzip.NewWriter(&out)
	_, err = zipped.Write(bytes.Replace(plain, []byte(old), []byte(replacement), 1))
	require.NoError(t, err)
	require.NoError(t, zipped.Close())
	return out.Bytes()
}

func TestBadArchives(t *testing.T) {
	good := archiveOf(t, stuckRows)
	for cut := 20; cut < len(good); cut++ {
		_, err := ReadArchive(bytes.NewReader(good[:cut]))
		require.ErrorIs(t, err, ErrDamaged, "cut at %d", cut)
	}
	for name, tc := range map[string]struct {
		archive []byte
		want    string
	}{
		"empty":          {nil, "not a Nomad snapshot"},
		"text":           {[]byte("job {}"), "not a Nomad snapshot"},
		"Consul's":       {archiveOf(t, row(0x81, "LastIndex")), "not a Nomad snapshot"},
		"changed state":  {rezipped(t, good, "worker-1", "worker-2"), "state.bin is missing or does not match"},
		"changed meta":   {rezipped(t, good, `"Index": 40`, `"Index": 41`), "meta.json is missing or does not match"},
		"a huge length":  {archiveOf(t, []byte{0x80, 12, 0xdb, 0xff, 0xff, 0xff, 0xff}), "row 1 cannot be read"},
		"endless depth":  {archiveOf(t, append([]byte{0x80, 0}, bytes.Repeat([]byte{0x91}, 1<<20)...)), "row 1 cannot be read"},
		"the wrong type": {archiveOf(t, append([]byte{0x80}, row(rowNode, fields{"ModifyIndex": secret})...)), "row 1 cannot be read"},
	} {
		_, err := ReadArchive(bytes.NewReader(tc.archive))
		require.ErrorContains(t, err, tc.want, name)
		require.NotContains(t, err.Error(), secret)
	}
}

func TestDataDirectory(t *testing.T) {
	dir := t.TempDir()
	_, err := Open(dir)
	require.ErrorIs(t, err, ErrNotSnapshot)
	store, err := raft.NewFileSnapshotStore(filepath.Join(dir, "server", "raft"), 2, io.Discard)
	require.NoError(t, err)
	_, err = Open(dir)
	require.ErrorIs(t, err, errNoSnapshotYet)

	var latest string
	for _, index := range []uint64{9, 10} {
		_, transport := raft.NewInmemTransport("")
		sink, err := store.Create(1, index, 1, raft.Configuration{}, 1, transport)
		require.NoError(t, err)
		_, err = sink.Write(stuckRows)
		require.NoError(t, err)
		require.NoError(t, sink.Close())
		latest = filepath.Join(dir, "server", "raft", "snapshots", sink.ID())
	}
	for _, path := range []string{dir, filepath.Join(dir, "server"), filepath.Dir(latest), latest} {
		state, err := Open(path)
		require.NoError(t, err)
		require.EqualValues(t, 10, state.Index)
		require.Len(t, state.volumes, 1)
	}
	require.NoError(t, os.WriteFile(filepath.Join(latest, stateFile), bytes.Replace(stuckRows, []byte("db"), []byte("bd"), 1), 0o600))
	_, err = Open(dir)
	require.ErrorIs(t, err, ErrDamaged)
}

// FuzzRead feeds the rows directly as well, since no changed archive gets past its checksums.
func FuzzRead(f *testing.F) {
	f.Add(stuckRows)
	f.Add(archiveOf(f, stuckRows))
	f.Add(slices.Concat(stuckRows, allocRow(1, true), row(rowJob, fields{"ID": "j", "TaskGroups": []fields{{"Count": 2}}}), row(rowEval, fields{"JobID": "j", "Status": "blocked"})))
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, read := range []func(io.Reader) (*State, error){ReadArchive, readRows} {
			state, err := read(bytes.NewReader(data))
			if err != nil {
				require.Regexp(t, "damaged|not a Nomad snapshot", err.Error())
				continue
			}
			_, err = state.Examine(t.Context(), decide.Config{})
			require.NoError(t, err)
		}
	})
}

// allocRow is about 4 kB, like an allocation with a small job, and always of one length.
func allocRow(n int, usesCSI bool) []byte {
	env := fields{}
	for i := range 60 {
		env[fmt.Sprint("SETTING_", i)] = strings.Repeat("x", 50)
	}
	kind := map[bool]string{true: "csi", false: "nil"}[usesCSI]
	return row(rowAlloc, fields{
		"ID": fmt.Sprintf("%036d", n), "Namespace": "default", "JobID": "j", "TaskGroup": "g", "NodeID": "n1", "ClientStatus": "running",
		"Job": fields{"TaskGroups": []fields{{"Name": "g", "Volumes": fields{"v": fields{"Type": kind, "Source": "db"}}, "Tasks": []fields{{"Env": env}}}}},
	})
}

// BenchmarkGigabyte reports this process's peak memory, so run it alone. One allocation in ten uses a CSI volume.
func BenchmarkGigabyte(b *testing.B) {
	path := filepath.Join(b.TempDir(), "big.snap")
	f, err := os.Create(path)
	require.NoError(b, err)
	writeArchive(b, f, stuckRows, 1<<30/len(allocRow(0, true)), func(n int) []byte { return allocRow(n, n%10 == 0) })
	require.NoError(b, f.Close())
	b.SetBytes(1 << 30)
	for b.Loop() {
		report, err := Examine(b.Context(), path, decide.Config{})
		require.NoError(b, err)
		require.NotEmpty(b, report.Findings)
	}
	status, err := os.ReadFile("/proc/self/status")
	require.NoError(b, err)
	kB, err := strconv.ParseFloat(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]), 64)
	require.NoError(b, err)
	b.ReportMetric(kB*1024/1e6, "peak-MB")
}
