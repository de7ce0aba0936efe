package doctor

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

func TestAdviceWhereAWriterCanDieAsTheLeader(t *testing.T) {
	ttl := func(d time.Duration) structs.Heartbeats { return structs.Heartbeats{FailoverHeartbeatTTL: d} }
	denied := errors.New("denied")
	for name, c := range map[string]struct {
		server  structs.Server
		fenced  bool
		guarded bool
		refused Probes
		says    string
	}{
		"no writer is a server": {server: structs.Server{Name: "other", KeepAlive: 30 * time.Second}},
		"nothing cuts it short": {server: structs.Server{Name: "pi"}, says: "has no fence and no guard"},
		"a fence does":          {server: structs.Server{Name: "pi"}, fenced: true},
		"the mark is refused":   {server: structs.Server{Name: "pi"}, fenced: true, refused: Probes{MarkRefused: denied}},
		"so is a purge":         {server: structs.Server{Name: "pi"}, fenced: true, refused: Probes{MarkRefused: denied, PurgeRefused: denied}, says: "or purge it"},
		"a purge would do harm": {server: structs.Server{Name: "pi", StrictIntroduction: true}, fenced: true, refused: Probes{MarkRefused: denied}, says: "client_introduction"},
		"guards allow less":     {server: structs.Server{Name: "pi"}, guarded: true, refused: Probes{MarkRefused: denied}, says: `"20s"`},
		"and that is enough":    {server: structs.Server{Name: "pi", Heartbeats: ttl(20 * time.Second)}, guarded: true},
		"a minute will do":      {server: structs.Server{Name: "pi", Heartbeats: ttl(time.Minute), KeepAlive: 2 * time.Second}},
		"less is too little":    {server: structs.Server{Name: "pi", Heartbeats: ttl(30 * time.Second)}, says: "can hang on a dead leader"},
		"a slow keep-alive":     {server: structs.Server{Name: "pi", KeepAlive: 30 * time.Second}, fenced: true, says: "keep_alive_interval"},
	} {
		store := state.New()
		store.Update(now, func(txn *state.Txn) {
			txn.PutNode(&structs.Node{ID: "n1", Name: "pi", Status: structs.NodeReady, Guard: map[bool]structs.Guard{true: {Mode: structs.GuardWatchdog}}[c.guarded]})
			txn.PutRecord(structs.NodeRecord{NodeID: "n1", Fenced: c.fenced}, 1)
			txn.PutVolume(volumeOf(db, "n1", structs.AllocRunning))
			txn.SetWindows(structs.Windows{Servers: []structs.Server{c.server, {Name: "second", Heartbeats: ttl(time.Minute)}}})
		})
		var said []string
		scene := sceneOf(store, Everyone{})
		scene.Config.OneOff = true
		scene.Plan = decide.Decide(scene.View, scene.Config, now, nil)
		for _, finding := range Examine(scene, c.refused).Findings {
			if finding.Kind == api.KindFailover {
				said = append(said, finding.Why+finding.Cure)
			}
		}
		if c.says == "" {
			require.Empty(t, said, name)
		} else {
			require.Len(t, said, 1, name)
			require.Contains(t, said[0], c.says, name)
		}
	}
}
