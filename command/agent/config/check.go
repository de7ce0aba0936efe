package config

import (
	"cmp"
	"fmt"
	"net"
	"net/url"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/hcl/v2"

	"github.com/nomad-csi/nomad-csi/nomad/evidence"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// checker turns a file into a config, and gathers its faults.
type checker struct {
	dir    string
	faults hcl.Diagnostics
}

func (c *checker) fail(at hcl.Range, format string, args ...any) {
	c.faults = append(c.faults, &hcl.Diagnostic{Severity: hcl.DiagError, Summary: fmt.Sprintf(format, args...), Subject: &at})
}

func (c *checker) check(f file) *Config {
	config := &Config{
		API: c.api(*cmp.Or(f.API, &apiBlock{})), Nomad: c.nomad(*cmp.Or(f.Nomad, &nomadBlock{})),
		Rules:  decide.Config{Plugins: map[string]decide.PluginRules{}},
		Fences: map[string]*evidence.Agent{},
		Guard:  c.guard(*cmp.Or(f.Guard, &guardBlock{})), fenceAt: map[string]hcl.Range{},
	}
	for _, block := range f.Plugins {
		if _, again := config.Rules.Plugins[block.ID]; again {
			c.fail(block.At, "there is already a plugin %q block: join the two", block.ID)
		}
		config.Rules.Plugins[block.ID] = decide.PluginRules{
			DetachFences:     block.DetachFences,
			ReplaceBroken:    block.ReplaceBroken,
			ReleaseAfter:     c.timer(block.ReleaseAfter, block.ReleaseAfterAt),
			RemoveStaleAfter: c.timer(block.RemoveStaleAfter, block.RemoveStaleAfterAt),
		}
	}
	config.setFailover(*cmp.Or(f.Failover, &failoverBlock{}))
	c.fences(config, f.Fences)
	config.Notify = c.endpoints(f.Notify)
	return config
}

func (c *Config) setFailover(b failoverBlock) {
	isOff := func(setting *bool) bool { return setting != nil && !*setting }
	c.Rules.LetSleep, c.WaitsForDeadServers = isOff(b.ReplaceSleeping), isOff(b.RejectDeadServers)
	if isOff(b.PurgeOffNodes) {
		c.Rules.Purge = decide.PurgeNever
	} else if b.PurgeOffNodes != nil {
		c.Rules.Purge = decide.PurgeUnlessHarmful
	}
}

// path takes a relative path from the config file's directory.
func (c *checker) path(name string) string {
	if name == "" || filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(c.dir, name)
}

func (c *checker) api(b apiBlock) API {
	listen := cmp.Or(strings.TrimSpace(b.Listen), DefaultListen)
	c.hostPort("listen", listen, b.ListenAt, DefaultListen)
	c.keyPair(b.CertFile, b.KeyFile, b.At)
	address := strings.TrimRight(strings.TrimSpace(b.URL), "/")
	if address != "" {
		c.webAddress(address, b.URLAt)
	}
	if b.MaxProxied != nil && *b.MaxProxied < 1 {
		c.fail(b.MaxProxiedAt, "max_proxied is %d: give a little less than Nomad's http_max_conns_per_client", *b.MaxProxied)
	}
	return API{Listen: listen, URL: address, MaxProxied: *cmp.Or(b.MaxProxied, new(0)), CertFile: c.path(b.CertFile), KeyFile: c.path(b.KeyFile)}
}

func (c *checker) nomad(b nomadBlock) rpc.Config {
	address, rpcAddress := strings.TrimSpace(b.Address), strings.TrimSpace(b.RPCAddress)
	if _, err := rpc.ParseAddress(address); err != nil {
		c.fail(b.AddressAt, "%v", err)
	}
	if rpcAddress != "" {
		c.hostPort("rpc_address", rpcAddress, b.RPCAddressAt, "127.0.0.1:4647")
	}
	c.keyPair(b.CertFile, b.KeyFile, b.At)
	return rpc.Config{
		Address: address, RPCAddress: rpcAddress, RPCTLS: b.RPCTLS, Region: b.Region,
		ServerName: strings.TrimSpace(b.ServerName), AnyServerName: b.VerifyServerHostname != nil && !*b.VerifyServerHostname,
		TokenFile: c.path(b.TokenFile), CAFile: c.path(b.CAFile), CertFile: c.path(b.CertFile), KeyFile: c.path(b.KeyFile),
	}
}

func (c *checker) hostPort(key, value string, at hcl.Range, example string) {
	_, port, err := net.SplitHostPort(value)
	if _, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil {
		c.fail(at, "%s is %q: write a host and a port, such as %q", key, value, example)
	}
}

// webAddress does not repeat the value, which may be a secret.
func (c *checker) webAddress(value string, at hcl.Range) {
	if target, err := url.Parse(value); err != nil || target.Host == "" || target.Scheme != "http" && target.Scheme != "https" {
		c.fail(at, "url is not valid: write one that starts with https:// or http://")
	}
}

func (c *checker) keyPair(cert, key string, at hcl.Range) {
	if (cert == "") != (key == "") {
		c.fail(at, "cert_file and key_file go together: give both")
	}
}

func (c *checker) timer(value *string, at hcl.Range) time.Duration {
	if value != nil && strings.EqualFold(strings.TrimSpace(*value), "never") {
		return structs.Never
	}
	return c.duration(value, at, `, or "never"`)
}

func (c *checker) duration(value *string, at hcl.Range, alternative string) time.Duration {
	if value == nil {
		return 0
	}
	d, err := time.ParseDuration(strings.ToLower(strings.Join(strings.Fields(*value), "")))
	if err != nil || d < time.Second {
		c.fail(at, `%q is not a time of a second or more: write it like "90s" or "5m"%s`, *value, alternative)
	}
	return d
}
