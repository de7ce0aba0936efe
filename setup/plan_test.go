//go:build linux

package setup

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-version"
	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/command/agent/config"
	"github.com/nomad-csi/nomad-csi/deploy"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

func lay(t *testing.T, path, text string) {
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
}

func release(name string) *version.Version { return version.Must(version.NewVersion(name)) }

// plannerFor has three machines with a share, of which this is the first. The others have guards with these windows, or none.
func plannerFor(t *testing.T, agentConfig string, otherWindow time.Duration) *planner {
	path := filepath.Join(t.TempDir(), "nomad.hcl")
	lay(t, path, "server { enabled = true }\nclient { enabled = true }\n"+agentConfig)
	args := []string{"-config", path}
	agent, err := config.ReadStock(args)
	require.NoError(t, err)
	store, c := state.New(), &cluster{oldest: release("1.11.3"), tasks: 1}
	store.Update(time.Now(), func(txn *state.Txn) {
		for i, name := range []string{"a", "b", "c"} {
			node := &structs.Node{ID: structs.NodeID(name), Name: name, Status: structs.NodeReady}
			if i > 0 && otherWindow > 0 {
				node.Guard = structs.Guard{Mode: structs.GuardWatchdog, Window: otherWindow}
			}
			txn.PutNode(node)
			c.quorum = append(c.quorum, structs.Voter{Name: name, Asked: i == 0, InTouch: true})
		}
		txn.PutPlugin(&structs.Plugin{ID: "smb", Provider: "smb.csi.k8s.io", Nodes: []structs.Instance{{NodeID: "a", Healthy: true}}})
		txn.PutVolume(&structs.Volume{Key: structs.Key{ID: "db"}, Claims: []structs.Claim{{NodeID: "a", AllocID: "x"}}})
	})
	c.view = store.View()
	c.node = c.view.Nodes["a"]
	m := &machine{self: packagedAt, service: service{name: usualUnit}, args: args, agent: agent, release: release("1.11.3"), config: &config.Config{},
		unit: usersUnit{start: startLine{program: "/usr/bin/nomad"}}}
	return &planner{Options: Options{Guard: GuardIfNeeded}, m: m, c: c, d: &disk{root: t.TempDir()}}
}

func written(t *testing.T, p *planner, path string) string {
	made, err := p.protect(nil)
	require.NoError(t, err)
	for _, file := range made.files() {
		if file.Path == path {
			return strings.Join(strings.Fields(file.New.Text), " ")
		}
	}
	return ""
}

func TestTheFailoverTimeIsNeverShorterThanIsSafe(t *testing.T) {
	for name, row := range map[string]struct {
		config  string
		others  time.Duration
		guard   GuardChoice
		want    string
		waiting bool
	}{
		"the others have no guard yet":  {want: "60s", waiting: true},
		"this is the last":              {others: 20 * time.Second, want: "20s"},
		"this one gets no guard":        {others: 20 * time.Second, guard: GuardNever, want: "60s"},
		"a guard counts on more":        {others: 45 * time.Second, want: "45s"},
		"the server's grace is longer":  {config: `server { heartbeat_grace = "2m" }`, want: "130s"},
		"it is longer than Nomad's own": {config: `server { heartbeat_grace = "10m" }`},
		"the user has set it":           {config: `server { failover_heartbeat_ttl = "4m" }`, others: 20 * time.Second},
	} {
		p := plannerFor(t, row.config, row.others)
		if row.guard != "" {
			p.Guard = row.guard
		}
		_, ttl, _ := strings.Cut(written(t, p, settingsPath), `failover_heartbeat_ttl = "`)
		ttl, _, _ = strings.Cut(ttl, `"`)
		require.Equal(t, row.want, ttl, name)
		require.Equal(t, row.waiting, p.startsFinisher, name)
	}
}

func TestOnlyWhatTheReleaseKnowsAndTheUserHasLeftIsSet(t *testing.T) {
	require.Contains(t, written(t, plannerFor(t, "", 0), settingsPath), "keep_alive_interval")
	require.NotContains(t, written(t, plannerFor(t, `rpc { keep_alive_interval = "9s" }`, 0), settingsPath), "rpc")
	old := plannerFor(t, "", 0)
	old.m.release = release("1.9.7")
	require.NotContains(t, written(t, old, settingsPath), "rpc")
}

func TestTheGuardGoesOnBeforeTheStorageIsKnown(t *testing.T) {
	for choice, want := range map[GuardChoice]bool{GuardIfNeeded: true, GuardNever: false} {
		p := plannerFor(t, "", 0)
		p.Guard = choice
		p.c.view.Plugins["smb"].Nodes = nil
		made, err := p.protect(nil)
		require.NoError(t, err)
		require.Empty(t, p.unfenced())
		require.Equal(t, want, made.startsGuard, choice)
	}
}

func TestNoRestartThatWouldStopATask(t *testing.T) {
	_, err := plannerFor(t, "leave_on_interrupt = true\nclient {\n drain_on_shutdown {}\n}\n", 0).protect(nil)
	require.ErrorContains(t, err, "drain_on_shutdown")
	old := plannerFor(t, "", 0)
	old.m.release = release("1.5.6")
	_, err = old.protect(nil)
	require.ErrorContains(t, err, "before 1.5.7")
	require.Contains(t, written(t, plannerFor(t, "", 0), dropInPath(usualUnit, dropInName)), "KillMode=process")
}

func TestAUnitIsReadAsItWouldBeWithoutUs(t *testing.T) {
	const unit, dropIn = "/lib/nomad.service", "/etc/nomad.service.d/nomad-csi.conf"
	read := func(unitText, dropInText string) (usersUnit, error) {
		d := &disk{root: t.TempDir()}
		lay(t, d.root+unit, "[Service]\n"+unitText)
		lay(t, d.root+dropIn, dropInText)
		return readUnit(d, service{name: usualUnit, files: []string{unit, dropIn}}, "/usr/bin/nomad")
	}
	u, err := read("ExecStart=/opt/nomad agent -config /etc/nomad.d\n", deploy.Text("nomad-csi.conf"))
	require.NoError(t, err)
	require.Equal(t, startLine{program: "/opt/nomad", flags: " -config /etc/nomad.d"}, u.start)
	require.Nil(t, u.handMade[0].New)

	u, err = read("ExecStart=/opt/nomad agent\n", "[Service]\nEnvironment=A=b\nExecStart=\nExecStart=/usr/bin/nomad-csi agent -csi-config /c.hcl -config /x $FLAGS\n")
	require.NoError(t, err)
	require.Equal(t, "[Service]\nEnvironment=A=b\nExecStart=\nExecStart=/opt/nomad agent -config /x $FLAGS\n", u.handMade[0].New.Text)
	require.Contains(t, u.dropIn(packagedAt), " /usr/bin/nomad-csi /opt/nomad agent -config /x $FLAGS\n")

	u, err = read("ExecStart=/usr/bin/nomad-csi agent\n", "")
	require.NoError(t, err)
	require.Equal(t, "[Service]\nExecStart=/usr/bin/nomad agent\n", u.handMade[0].New.Text)

	_, err = read("ExecStart=/bin/sh -c 'nomad agent'\n", "")
	require.ErrorContains(t, err, `starts "/bin/sh"`)
}

func TestEachReleaseGetsItsPolicy(t *testing.T) {
	for running, want := range map[string]string{"1.3.14": "1.3.0", "1.5.6": "1.4.0", "1.11.1": "1.6.0", "1.11.2": "1.11.2", "2.0.5": "1.11.2"} {
		require.Equal(t, "policy/nomad-"+want+".hcl", shippedFor(release(running)))
	}
	rules := deploy.Text("policy/nomad-1.11.2.hcl")
	due := func(stored nomad.ACLPolicy) bool { return policy{rules: rules, stored: &stored}.isDue() }
	require.False(t, due(nomad.ACLPolicy{Rules: rules}))
	require.True(t, due(nomad.ACLPolicy{Rules: deploy.Text("policy/nomad-1.6.0.hcl")}))
	require.True(t, due(nomad.ACLPolicy{Rules: "an earlier release's", Description: description("an earlier release's")}))
	require.False(t, due(nomad.ACLPolicy{Rules: "the user's", Description: description(rules)}))
}

func TestADiffShowsNoSecret(t *testing.T) {
	const secret = "0b5e1c3a-1111-2222-3333-444455556666"
	old := "Environment=NOMAD_TOKEN=" + secret + "\nExecStart=a\n"
	diff := File{Path: "/f", Old: &Content{Text: old}, New: &Content{Text: old + secret + "\n  password = \"" + secret + "\"\nExecStart=b -encrypt " + secret + "\n"}}.Diff()
	require.Contains(t, diff, "+ExecStart=b -encrypt <secret>")
	require.NotContains(t, diff, secret)
}

func TestAGuestIsFoundAndNeverGuessed(t *testing.T) {
	all := []guest{
		{ID: 101, Name: "a.lan", Status: "running", macs: []string{"m1"}}, {ID: 102, Name: "other", Status: "running", macs: []string{"m2"}},
		{ID: 103, Name: "B", Status: "running"}, {ID: 104, Name: "a", Status: "stopped", macs: []string{"m1"}},
		{ID: 105, Name: "twin", Status: "running"}, {ID: 106, Name: "twin", Status: "running"},
	}
	for want, node := range map[int]identity{101: {name: "x", hostname: "a"}, 102: {name: "b", macs: []string{"m2"}}, 103: {name: "b"}} {
		found, _, err := findGuest(all, node, "")
		require.NoError(t, err)
		require.Equal(t, want, found.ID)
	}
	for why, node := range map[string]identity{"both guest": {name: "twin"}, "sees no guest": {name: "z"}, "another machine": {name: "a", macs: []string{"m9"}, sure: true}} {
		_, _, err := findGuest(all, node, "")
		require.ErrorContains(t, err, why)
	}
}
