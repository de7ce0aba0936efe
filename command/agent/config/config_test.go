package config

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/helper/text/resaved"
	"github.com/nomad-csi/nomad-csi/nomad/evidence"
	"github.com/nomad-csi/nomad-csi/nomad/outage"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

const whole = `api { listen = "0.0.0.0:4649" }
nomad {
  address     = "https://127.0.0.1:4646"
  rpc_address = "127.0.0.1:4647"
  token_file  = "token"
}
plugin "linstor" {
  detach_fences = true
  release_after = "90s"
  replace_broken = false
}
plugin "*" {
  release_after = "never"
}
fence "proxmox" {
  command = "/bin/sh"
  nodes   = ["Worker-*"]
  plugs   = { Worker-1 = "101" }
  action  = "status"
  options = { ip = "pve.example.com", ssl = 1 }
}
`

func write(t *testing.T, dir, name, source string) string {
	path := filepath.Join(dir, name)
	require.NoError(t, os.WriteFile(path, []byte(source), 0o600))
	return path
}

func TestLoad(t *testing.T) {
	dir := t.TempDir()
	want := &Config{
		API:   API{Listen: "0.0.0.0:4649"},
		Nomad: rpc.Config{Address: "https://127.0.0.1:4646", RPCAddress: "127.0.0.1:4647", TokenFile: filepath.Join(dir, "token")},
		Rules: decide.Config{
			Plugins: map[string]decide.PluginRules{"linstor": {DetachFences: new(true), ReplaceBroken: new(false), ReleaseAfter: 90 * time.Second}, "*": {ReleaseAfter: structs.Never}},
			Fences:  outage.Fences{{Name: "proxmox", Nodes: []string{"Worker-*"}, Plugs: map[string]string{"Worker-1": "101"}}},
		},
		Fences: map[string]*evidence.Agent{"proxmox": {
			Command: "/bin/sh", Options: map[string]string{"ip": "pve.example.com", "ssl": "1"}, Retries: 2, Shared: true,
		}},
	}
	want.Rules.Fences[0].Digest = want.Fences["proxmox"].Digest()
	forms := resaved.Forms(whole)
	forms["as it is"] = whole
	forms["capitals"] = strings.NewReplacer("plugin ", "Plugin ", "release_after", "RELEASE_AFTER", "true", "True", "never", "Never", "90s", "90 S", "status", "STATUS").Replace(whole)
	for form, source := range forms {
		got, err := Load(write(t, dir, "config.hcl", source))
		require.NoError(t, err, form)
		got.fenceAt, got.Path, got.Digest = nil, "", want.Digest
		require.Equal(t, want, got, form)
	}
	got, err := Load(write(t, dir, "config.json", `{"plugin": {"*": {"release_after": "never"}}}`))
	require.NoError(t, err)
	require.Equal(t, structs.Never, got.Rules.Plugins["*"].ReleaseAfter)

	_, err = Load("../../../deploy/config.hcl")
	require.NoError(t, err)
}

func TestEachFaultHasItsLineAndFix(t *testing.T) {
	for mistake, want := range map[[2]string]string{
		{"detach_fences", "detach_fence"}:        `:8: .*Did you mean "detach_fences"`,
		{"api {", "apis {"}:                      `:1: .*Did you mean "api"`,
		{"0.0.0.0:4649", "4649"}:                 `:1: .*a host and a port`,
		{"https://127", "127"}:                   `:3: .*must be a URL`,
		{`token_file  =`, `cert_file =`}:         `:2: cert_file and key_file go together`,
		{`"90s"`, `90`}:                          `:9: .*like "90s"`,
		{`"90s"`, `"0s"`}:                        `:9: .*or "never"`,
		{`"90s"`, `“90s”`}:                       `:9: curly quotes`,
		{`"*"`, `"linstor"`}:                     `:12: there is already a plugin`,
		{"/bin/sh", "/bin/sh -p hunter2"}:        `:16: .*put any arguments in options`,
		{"Worker-*", "Worker-["}:                 `:17: .*not a valid pattern`,
		{`"101"`, `"101,102"`}:                   `:18: .*as one machine`,
		{`"status"`, `"reboot"`}:                 `:19: .*write "off"`,
		{"ssl = 1", `action = "reboot"`}:         `:20: .*set by nomad-csi`,
		{"pve.example.com", `hunter2\nplug=102`}: `:20: .*line break`,
		{`"pve.example.com"`, `hunter2`}:         `:20: a value needs double quotes`,
	} {
		_, err := Load(write(t, t.TempDir(), "config.hcl", strings.Replace(whole, mistake[0], mistake[1], 1)))
		require.Error(t, err, mistake[1])
		require.Regexp(t, want, err.Error())
		require.NotContains(t, err.Error(), "hunter2")
	}
}

func TestReadStock(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, "a.hcl", "bind_addr = \"10.1.2.3\"\nserver { enabled = true }\nports { http = 5646 }\n")
	write(t, dir, "b.json", `{"region": "eu", "addresses": {"http": "{{ \"127.0.0.2\" }} 10.1.2.3"}, "tls": [{"http": true, "rpc": true, "ca_file": "/ca"}]}`)
	write(t, dir, "notes.txt", "not config")

	stock, err := ReadStock([]string{"-log-level", "debug", "-config", dir})
	require.NoError(t, err)
	require.True(t, stock.IsServer())
	connection, err := stock.Connection()
	require.NoError(t, err)
	require.Equal(t, rpc.Config{
		Address: "https://127.0.0.2:5646", RPCAddress: "10.1.2.3:4647", RPCTLS: new(true), Region: "eu", ServerName: "server.eu.nomad", AnyServerName: true, CAFile: "/ca",
	}, connection)

	_, err = ReadStock([]string{"-config", write(t, t.TempDir(), "broken.hcl", "ports { http = 99999999999999999999 }")})
	require.ErrorContains(t, err, "not valid HCL")

	for server, args := range map[bool][]string{true: {"-dev", "-bind=0.0.0.0"}, false: {"-client", "-servers=10.1.2.3", "-server=false"}} {
		stock, err := ReadStock(args)
		require.NoError(t, err)
		require.Equal(t, server, stock.IsServer())
		connection, err := stock.Connection()
		require.NoError(t, err)
		require.Equal(t, "127.0.0.1:4647", connection.RPCAddress)
	}
}

// These are the real agents. Their metadata reaches no device.
func TestFenceThatCannotTellItsMachinesApartIsRefused(t *testing.T) {
	block := func(name, agent, settings string) string {
		return fmt.Sprintf("fence %q {\ncommand = \"/usr/sbin/fence_%s\"\n%s\n}\n", name, agent, strings.ReplaceAll(settings, ";", "\n"))
	}
	const bmc = `;options = { ip = "127.0.0.1" }`
	for source, refused := range map[string]bool{
		block("a", "ipmilan", `nodes = ["worker-*"]`+bmc):                                                  true,
		block("a", "redfish", `nodes = ["w1", "w2"]`+bmc):                                                  true,
		block("a", "ilo", `plugs = { w1 = "1", w2 = "2" }`+bmc):                                            true,
		block("a", "ipmilan", `nodes = ["w?"];options = { port_as_ip = "0" }`):                             true,
		block("a", "ipmilan", `nodes = ["w1"]`+bmc) + block("b", "ipmilan", `nodes = ["w2"]`+bmc):          true,
		block("a", "dummy", `nodes = ["w1", "w2"]`):                                                        true,
		block("a", "ipmilan", `nodes = ["w1"];plugs = { w1 = "1" }`+bmc):                                   false,
		block("a", "ipmilan", `plugs = { w1 = "10.0.0.1", w2 = "10.0.0.2" };options = { port_as_ip = 1 }`): false,
		block("a", "virsh", `nodes = ["worker-*"]`+bmc):                                                    false,
	} {
		config, err := Load(write(t, t.TempDir(), "config.hcl", source))
		require.NoError(t, err, "these tests need the fence-agents package")
		if err = config.CheckFences(t.Context()); refused {
			require.ErrorContains(t, err, `config.hcl:1: fence "a"`, source)
			require.ErrorContains(t, err, "in node_options", source)
		} else {
			require.NoError(t, err, source)
		}
	}
}

func TestNodeOptionsGiveEachNodeAFenceOfItsOwn(t *testing.T) {
	config, err := Load(write(t, t.TempDir(), "config.hcl", `
failover { purge_off_nodes = true }
fence "bmc" {
  command      = "/bin/sh"
  nodes        = ["a", "rack-*"]
  plugs        = { b = "7" }
  options      = { username = "admin", password = "shared" }
  node_options = { a = { ip = "10.0.0.1" }, b = { ip = "10.0.0.2", password = "own" } }
}`))
	require.NoError(t, err)
	require.Equal(t, decide.PurgeUnlessHarmful, config.Rules.Purge)
	for node, want := range map[string]struct {
		plug    string
		options map[string]string
	}{
		"a":      {"a", map[string]string{"username": "admin", "password": "shared", "ip": "10.0.0.1"}},
		"b":      {"7", map[string]string{"username": "admin", "password": "own", "ip": "10.0.0.2"}},
		"rack-1": {"rack-1", map[string]string{"username": "admin", "password": "shared"}},
	} {
		_, machine := config.Rules.Fences.For(node)
		require.Equal(t, want.plug, machine.Plug)
		require.Equal(t, want.options, config.Fences[machine.Fence].Options)
		require.Equal(t, node == "rack-1", config.Fences[machine.Fence].Shared)
	}
	_, err = Load(write(t, t.TempDir(), "config.hcl", "fence \"a\" {\ncommand = \"/bin/sh\"\nnode_options = { a = { action = \"reboot\" } }\n}"))
	require.ErrorContains(t, err, `config.hcl:3: the option "action" is set by nomad-csi`)
}
