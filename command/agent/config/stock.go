package config

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/hashicorp/go-sockaddr/template"
	"github.com/hashicorp/hcl"
	"github.com/hashicorp/hcl/hcl/ast"

	"github.com/nomad-csi/nomad-csi/nomad/rpc"
)

// Stock is what a stock agent's flags and files say about how to reach it.
type Stock struct {
	// Unread are the configs that were left to the agent, since reading would have used them up.
	Unread []string

	// sources has the file that each setting comes from.
	settings, sources map[string]string
}

// wanted are the settings that are kept. The files also hold secrets.
var wanted = map[string]bool{
	"server.enabled": true, "client.enabled": true, "region": true, "bind_addr": true, "addresses.http": true, "addresses.rpc": true,
	"ports.http": true, "ports.rpc": true, "tls.http": true, "tls.rpc": true,
	"tls.verify_server_hostname": true, "tls.ca_file": true, "tls.cert_file": true, "tls.key_file": true, "data_dir": true, "client.state_dir": true, "client.alloc_dir": true,
	"server.min_heartbeat_ttl": true, "server.heartbeat_grace": true, "server.failover_heartbeat_ttl": true,
	"rpc.keep_alive_interval": true, "rpc.connection_write_timeout": true, "client.drain_on_shutdown": true, "leave_on_interrupt": true, "leave_on_terminate": true,
}

// valueFlags are the flags that stand for one of those.
var valueFlags = map[string]string{
	"bind": "bind_addr", "region": "region", "data-dir": "data_dir", "state-dir": "client.state_dir", "alloc-dir": "client.alloc_dir",
}

// ReadStock reads a stock agent's command line, and the files that it names.
func ReadStock(args []string) (Stock, error) {
	stock, flags := Stock{settings: map[string]string{}, sources: map[string]string{}}, map[string]string{}
	for i := 0; i < len(args); i++ {
		name, value, hasValue := strings.Cut(strings.TrimLeft(args[i], "-"), "=")
		if !strings.HasPrefix(args[i], "-") {
			continue
		}
		if takesValue := name == "config" || valueFlags[name] != ""; takesValue && !hasValue && i+1 < len(args) {
			i++
			value = args[i]
		}
		if key := valueFlags[name]; key != "" {
			flags[key] = value
		}
		switch name {
		case "config":
			if err := stock.readPath(value); err != nil {
				return stock, err
			}
		case "client":
			flags["client.enabled"] = cmp.Or(value, "true")
		case "server", "dev", "dev-connect", "dev-consul", "dev-vault":
			if on, err := strconv.ParseBool(value); on || err != nil {
				flags["server.enabled"] = "true"
			}
		}
	}
	for key, value := range flags {
		stock.settings[key] = value
	}
	return stock, nil
}

// ReadableOnce reports whether a path is a pipe, a terminal or the like. Only one process can read
// it, and opening it may block.
func ReadableOnce(path string) bool {
	info, err := os.Stat(path)
	ownDescriptor := path == "/dev/stdin" || strings.HasPrefix(path, "/dev/fd/") || strings.HasPrefix(path, "/proc/self/fd/")
	return ownDescriptor || err == nil && !info.Mode().IsRegular() && !info.IsDir()
}

func (s *Stock) readPath(path string) error {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return s.readFile(path)
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		name := entry.Name()
		if ext := filepath.Ext(name); entry.IsDir() || ext != ".hcl" && ext != ".json" || strings.HasPrefix(name, ".#") {
			continue
		}
		// The link to a guard's mark leads nowhere until the guard has started.
		if err := s.readFile(filepath.Join(path, name)); err != nil && !os.IsNotExist(err) {
			return err
		}
	}
	return nil
}

func (s *Stock) readFile(path string) (err error) {
	if ReadableOnce(path) {
		s.Unread = append(s.Unread, path)
		return nil
	}
	// The parser panics on some broken input, and that must not keep the agent from starting.
	defer func() {
		if recover() != nil {
			err = fmt.Errorf("%s is not valid HCL", path)
		}
	}()
	source, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	file, err := hcl.ParseBytes(source)
	if err != nil {
		return fmt.Errorf("%s is not valid HCL", path)
	}
	s.collect(path, "", file.Node)
	return nil
}

func (s Stock) collect(source, key string, node ast.Node) {
	switch n := node.(type) {
	case *ast.ObjectList:
		for _, item := range n.Items {
			path := key
			for _, part := range item.Keys {
				path += "." + strings.ToLower(strings.Trim(part.Token.Text, `"`))
			}
			s.collect(source, strings.TrimPrefix(path, "."), item.Val)
		}
	case *ast.ObjectType:
		s.note(source, key, "true") // the block is there
		s.collect(source, key, n.List)
	case *ast.ListType:
		for _, element := range n.List {
			s.collect(source, key, element)
		}
	case *ast.LiteralType:
		s.note(source, key, fmt.Sprint(n.Token.Value()))
	}
}

// note goes by Nomad, where a later false or empty value does not undo an earlier one.
func (s Stock) note(source, key, value string) {
	if wanted[key] && value != "false" && value != "" {
		s.settings[key], s.sources[key] = value, source
	}
}

// Source is the file that has the last word on a setting, or empty if none sets it.
func (s Stock) Source(key string) string { return s.sources[key] }

// DrainsAtStop reports whether the client may drain its node when it is told to stop.
func (s Stock) DrainsAtStop() bool {
	return s.on("client.drain_on_shutdown") && (s.on("leave_on_interrupt") || s.on("leave_on_terminate"))
}

// IsServer reports whether the agent will be a server.
func (s Stock) IsServer() bool { return s.on("server.enabled") }

// IsClient reports whether the agent will run tasks.
func (s Stock) IsClient() bool { return s.on("client.enabled") }

// ClientDirs are where the client keeps its state and its allocations, under this data directory or else its own. Each is empty if not known.
func (s Stock) ClientDirs(dataDir string) (state, allocs string) {
	if dataDir = cmp.Or(dataDir, s.settings["data_dir"]); dataDir != "" {
		state, allocs = filepath.Join(dataDir, "client"), filepath.Join(dataDir, "alloc")
	}
	return cmp.Or(s.settings["client.state_dir"], state), cmp.Or(s.settings["client.alloc_dir"], allocs)
}

// LocalAgent reads the config of this machine's agent, where the guard block or else Nomad's package has that.
func (c *Config) LocalAgent() (Stock, error) {
	paths := c.Guard.AgentConfig
	if paths == nil {
		paths = []string{DefaultAgentConfig}
	}
	return ReadStock(configFlags(paths))
}

func configFlags(paths []string) (args []string) {
	for _, path := range paths {
		args = append(args, "-config="+path)
	}
	return args
}

func (s Stock) on(key string) bool {
	on, _ := strconv.ParseBool(s.settings[key]) // unset is off
	return on
}

// Connection is the way to this very agent. Its own certificates serve if the config gives none.
func (s Stock) Connection() (rpc.Config, error) {
	httpAddress, err := s.address("http", "4646")
	if err != nil {
		return rpc.Config{}, err
	}
	rpcAddress, err := s.address("rpc", "4647")
	config := rpc.Config{
		Address: "http://" + httpAddress, RPCAddress: rpcAddress, RPCTLS: new(s.on("tls.rpc")), Region: cmp.Or(s.settings["region"], "global"),
	}
	if s.on("tls.http") {
		config.Address, config.ServerName = "https://"+httpAddress, map[bool]string{true: "server.", false: "client."}[s.IsServer()]+config.Region+".nomad"
	}
	if s.on("tls.http") || s.on("tls.rpc") {
		config.CAFile, config.CertFile, config.KeyFile = s.settings["tls.ca_file"], s.settings["tls.cert_file"], s.settings["tls.key_file"]
		config.AnyServerName = !s.on("tls.verify_server_hostname")
	}
	return config, err
}

func (s Stock) address(service, port string) (string, error) {
	hosts, err := template.Parse(cmp.Or(s.settings["addresses."+service], s.settings["bind_addr"]))
	if err != nil {
		return "", fmt.Errorf("the agent's %s address: %w", service, err)
	}
	host, _, _ := strings.Cut(strings.TrimSpace(hosts), " ")
	if ip := net.ParseIP(strings.Trim(host, "[]")); host == "" || ip.IsUnspecified() {
		host = "127.0.0.1"
	}
	return net.JoinHostPort(strings.Trim(host, "[]"), cmp.Or(s.settings["ports."+service], port)), nil
}
