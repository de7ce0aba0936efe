package config

import "github.com/hashicorp/hcl/v2"

// file is the config as it is written. Each At field is where the value before it stands.
type file struct {
	API      *apiBlock      `hcl:"api,block"`
	Nomad    *nomadBlock    `hcl:"nomad,block"`
	Guard    *guardBlock    `hcl:"guard,block"`
	Failover *failoverBlock `hcl:"failover,block"`
	Plugins  []pluginBlock  `hcl:"plugin,block"`
	Fences   []fenceBlock   `hcl:"fence,block"`
	Notify   []notifyBlock  `hcl:"notify,block"`
}

type apiBlock struct {
	At           hcl.Range `hcl:",def_range"`
	Listen       string    `hcl:"listen,optional"`
	ListenAt     hcl.Range `hcl:"listen,attr_range"`
	MaxProxied   *int      `hcl:"max_proxied,optional"`
	MaxProxiedAt hcl.Range `hcl:"max_proxied,attr_range"`
	URL          string    `hcl:"url,optional"`
	URLAt        hcl.Range `hcl:"url,attr_range"`
	CertFile     string    `hcl:"cert_file,optional"`
	KeyFile      string    `hcl:"key_file,optional"`
}

type nomadBlock struct {
	At                   hcl.Range `hcl:",def_range"`
	Address              string    `hcl:"address,optional"`
	AddressAt            hcl.Range `hcl:"address,attr_range"`
	RPCAddress           string    `hcl:"rpc_address,optional"`
	RPCAddressAt         hcl.Range `hcl:"rpc_address,attr_range"`
	RPCTLS               *bool     `hcl:"rpc_tls,optional"`
	Region               string    `hcl:"region,optional"`
	ServerName           string    `hcl:"tls_server_name,optional"`
	VerifyServerHostname *bool     `hcl:"verify_server_hostname,optional"`
	TokenFile            string    `hcl:"token_file,optional"`
	CAFile               string    `hcl:"ca_file,optional"`
	CertFile             string    `hcl:"cert_file,optional"`
	KeyFile              string    `hcl:"key_file,optional"`
}

type guardBlock struct {
	AgentConfig  []string  `hcl:"agent_config,optional"`
	DataDir      string    `hcl:"data_dir,optional"`
	Watchdog     string    `hcl:"watchdog,optional"`
	WatchdogAt   hcl.Range `hcl:"watchdog,attr_range"`
	Mark         string    `hcl:"mark,optional"`
	MarkAt       hcl.Range `hcl:"mark,attr_range"`
	Window       *string   `hcl:"window,optional"`
	WindowAt     hcl.Range `hcl:"window,attr_range"`
	PauseLimit   *string   `hcl:"pause_limit,optional"`
	PauseLimitAt hcl.Range `hcl:"pause_limit,attr_range"`
}

type failoverBlock struct {
	PurgeOffNodes     *bool `hcl:"purge_off_nodes,optional"`
	ReplaceSleeping   *bool `hcl:"replace_sleeping,optional"`
	RejectDeadServers *bool `hcl:"reject_dead_servers,optional"`
}

type pluginBlock struct {
	ID                 string    `hcl:"id,label"`
	At                 hcl.Range `hcl:",def_range"`
	DetachFences       *bool     `hcl:"detach_fences,optional"`
	ReleaseAfter       *string   `hcl:"release_after,optional"`
	ReleaseAfterAt     hcl.Range `hcl:"release_after,attr_range"`
	ReplaceBroken      *bool     `hcl:"replace_broken,optional"`
	RemoveStaleAfter   *string   `hcl:"remove_stale_after,optional"`
	RemoveStaleAfterAt hcl.Range `hcl:"remove_stale_after,attr_range"`
}

type fenceBlock struct {
	Name                string                       `hcl:"name,label"`
	At                  hcl.Range                    `hcl:",def_range"`
	Command             string                       `hcl:"command"`
	CommandAt           hcl.Range                    `hcl:"command,attr_range"`
	Nodes               []string                     `hcl:"nodes,optional"`
	NodesAt             hcl.Range                    `hcl:"nodes,attr_range"`
	Plugs               map[string]string            `hcl:"plugs,optional"`
	PlugsAt             hcl.Range                    `hcl:"plugs,attr_range"`
	Action              string                       `hcl:"action,optional"`
	ActionAt            hcl.Range                    `hcl:"action,attr_range"`
	Options             map[string]string            `hcl:"options,optional"`
	OptionsAt           hcl.Range                    `hcl:"options,attr_range"`
	NodeOptions         map[string]map[string]string `hcl:"node_options,optional"`
	NodeOptionsAt       hcl.Range                    `hcl:"node_options,attr_range"`
	Timeout             *string                      `hcl:"timeout,optional"`
	TimeoutAt           hcl.Range                    `hcl:"timeout,attr_range"`
	Retries             *int                         `hcl:"retries,optional"`
	RetriesAt           hcl.Range                    `hcl:"retries,attr_range"`
	IncludeDisconnected bool                         `hcl:"include_disconnected,optional"`
}

type notifyBlock struct {
	Name          string            `hcl:"name,label"`
	At            hcl.Range         `hcl:",def_range"`
	URL           string            `hcl:"url"`
	URLAt         hcl.Range         `hcl:"url,attr_range"`
	Format        string            `hcl:"format,optional"`
	FormatAt      hcl.Range         `hcl:"format,attr_range"`
	MinSeverity   string            `hcl:"min_severity,optional"`
	MinSeverityAt hcl.Range         `hcl:"min_severity,attr_range"`
	Headers       map[string]string `hcl:"headers,optional"`
	HeadersAt     hcl.Range         `hcl:"headers,attr_range"`
}
