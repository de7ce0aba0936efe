package checker

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func line(alloc string, second int) Line {
	return Line{Alloc: alloc, Node: "node-" + alloc, Disk: "db", Seq: second, Time: time.Unix(int64(second), 0)}
}

func TestCheck(t *testing.T) {
	refused := line("a", 5)
	refused.Failed = true
	disk := func(lines ...Line) map[string][]Line { return map[string][]Line{"db": lines} }
	interleaved := disk(line("a", 1), line("b", 2), line("a", 3))

	for name, tc := range map[string]struct {
		history History
		want    []Harm
	}{
		"clean handover":             {History{Disks: disk(line("a", 1), line("b", 2)), Journals: [][]Line{{line("a", 1)}}}, nil},
		"interleaved":                {History{Disks: interleaved}, []Harm{TwoWriters}},
		"handed back":                {History{Disks: disk(line("a", 1), line("b", 1), line("a", 1), line("a", 2))}, nil},
		"restarted beside the other": {History{Disks: disk(line("a", 1), line("b", 1), line("a", 1), line("b", 2))}, []Harm{TwoWriters}},
		"shared disk":                {History{Disks: interleaved, Shared: map[string]bool{"db": true}}, nil},
		"acknowledged, lost":         {History{Disks: disk(line("a", 1)), Journals: [][]Line{{line("a", 1), line("a", 2)}}}, []Harm{LostLine}},
		"pulled":                     {History{Journals: [][]Line{{refused}}}, []Harm{PulledDisk}},
		"cut off":                    {History{Journals: [][]Line{{refused}}, Outages: []Outage{{Node: "node-a", Start: time.Unix(4, 0)}}}, nil},
		"pulled after an outage": {History{
			Journals: [][]Line{{refused}},
			Outages:  []Outage{{Node: "node-a", Start: time.Unix(1, 0), End: time.Unix(2, 0)}},
		}, []Harm{PulledDisk}},
	} {
		t.Run(name, func(t *testing.T) {
			var got []Harm
			for _, v := range tc.history.Check() {
				got = append(got, v.Harm)
			}
			require.Equal(t, tc.want, got)
		})
	}
}

func TestReadLinesSkipsAnUnfinishedLine(t *testing.T) {
	want := line("a b", 1)
	path := filepath.Join(t.TempDir(), "data")
	require.NoError(t, os.WriteFile(path, []byte(want.Text()+`"half`), 0o600))
	got, err := ReadLines(path)
	require.NoError(t, err)
	require.Equal(t, []Line{want}, got)
}
