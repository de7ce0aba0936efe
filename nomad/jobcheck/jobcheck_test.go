package jobcheck

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

type lab struct {
	*structs.Group
	request                *structs.VolumeRequest
	volume                 *structs.Volume
	unknown, noPlugin, old bool
}

func (l *lab) claim(job string, mode structs.AccessMode) {
	l.volume.Claims = []structs.Claim{{Mode: structs.ClaimWrite, AccessMode: mode, Alloc: &structs.Alloc{Job: structs.Key{ID: job}, Status: structs.AllocRunning}}}
}

func TestCheck(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*lab)
		want   Kind
	}{
		"a plain job":                    {func(*lab) {}, ""},
		"a canary":                       {func(l *lab) { l.Canaries = 1 }, Canary},
		"a count":                        {func(l *lab) { l.Count = 3 }, Count},
		"a count with a volume each":     {func(l *lab) { l.Count, l.request.PerAlloc = 3, true }, ""},
		"both on a volume for many":      {func(l *lab) { l.Count, l.Canaries, l.request.AccessMode = 3, 1, structs.MultiNodeMultiWriter }, ""},
		"a mode that is lacking":         {func(l *lab) { l.request.AttachmentMode = structs.BlockDevice }, ModeLacking},
		"an earlier reader":              {func(l *lab) { l.claim("db", structs.MultiNodeReader) }, ModeRuledOut},
		"another job's claim":            {func(l *lab) { l.claim("other", structs.SingleNodeWriter) }, ModeRuledOut},
		"its own claim":                  {func(l *lab) { l.claim("db", structs.SingleNodeWriter) }, ""},
		"no volume":                      {func(l *lab) { l.volume = nil }, NoVolume},
		"a volume that cannot be read":   {func(l *lab) { l.volume, l.unknown = nil, true }, ""},
		"no plugin":                      {func(l *lab) { l.noPlugin = true }, NoPlugin},
		"a long shutdown before 1.11":    {func(l *lab) { l.StopTime, l.old = time.Minute, true }, LongShutdown},
		"a long shutdown from 1.11":      {func(l *lab) { l.StopTime = time.Minute }, ""},
		"a group that is scaled to none": {func(l *lab) { l.Count, l.volume = 0, nil }, ""},
	} {
		t.Run(name, func(t *testing.T) {
			job := &structs.Job{Key: structs.Key{ID: "db"}, Service: true, Groups: []structs.Group{{Count: 1,
				Volumes: []structs.VolumeRequest{{Source: "db", AccessMode: structs.SingleNodeWriter, AttachmentMode: structs.FileSystem}}}}}
			l := &lab{Group: &job.Groups[0], request: &job.Groups[0].Volumes[0], volume: &structs.Volume{Capabilities: []structs.Capability{
				{AccessMode: structs.SingleNodeWriter, AttachmentMode: structs.FileSystem}, {AccessMode: structs.MultiNodeMultiWriter, AttachmentMode: structs.FileSystem},
			}}}
			c.change(l)
			var got Kind
			for _, problem := range Check(job, Facts{
				Volume: func(structs.Key) (*structs.Volume, bool) { return l.volume, !l.unknown }, LacksPlugin: func(string) bool { return l.noPlugin }, FreesStoppingClaims: l.old,
			}) {
				got += problem.Kind
			}
			require.Equal(t, c.want, got)
		})
	}
}
