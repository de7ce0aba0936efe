//go:build linux

package bed

import (
	"cmp"
	"fmt"
	"strings"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/deploy"
	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/jobs"
)

// ConfigPath is nomad-csi's config on each machine.
const ConfigPath = "/etc/nomad-csi/config.hcl"

const dockerUnit = `[Service]
Type=notify
Delegate=yes
KillMode=process
Environment=` + searchPath + `
ExecStart=/opt/docker/usr/sbin/dockerd --storage-driver vfs --exec-opt native.cgroupdriver=cgroupfs --log-level warn \
  --bridge none --iptables=false --ip-forward=false --ip-masq=false

[Install]
WantedBy=multi-user.target
`

const nomadUnit = `[Unit]
After=docker.service

[Service]
ExecStart=/usr/bin/nomad agent -config /etc/nomad.d
ExecReload=/bin/sh -c 'kill -HUP $MAINPID'
KillMode=process
KillSignal=SIGINT
Restart=on-failure

[Install]
WantedBy=multi-user.target
`

// agentConfig comes after the loopback settings, and changes of them only the addresses and the drivers.
const agentConfig = `
data_dir  = "/opt/nomad"
bind_addr = "0.0.0.0"
advertise {
  http = %[1]q
  rpc  = %[1]q
  serf = %[1]q
}
acl { enabled = true }
tls {
  http                   = true
  rpc                    = true
  verify_server_hostname = true
  verify_https_client    = true
  ca_file                = "/etc/nomad.d/tls/nomad-agent-ca.pem"
  cert_file              = "/etc/nomad.d/tls/global-server-nomad.pem"
  key_file               = "/etc/nomad.d/tls/global-server-nomad-key.pem"
}
server {
  enabled          = true
  bootstrap_expect = 3
  server_join {
    retry_join     = ["10.77.0.11", "10.77.0.12", "10.77.0.13"]
    retry_interval = "1s"
  }
}
client {
  enabled                 = true
  cpu_total_compute       = 100000
  memory_total_mb         = 200000
  gc_disk_usage_threshold = 100
  options                 = { "driver.allowlist" = "raw_exec,docker" }
  host_volume "journal" { path = "/run/lab/journal" }
  meta {
    storage_id = %[2]q
    number     = "%[3]d"
  }
}
plugin "docker" {
  config {
    allow_caps = ["all"]
    volumes { enabled = true }
    gc { image = false }
  }
}
`

// install goes by "Set up by hand" in the manual, on a machine that has Docker and Nomad.
func (m *Machine) install() {
	b := m.bed
	m.Put("/etc/systemd/system/service.d/log.conf", 0o644, fmt.Sprintf("[Service]\nStandardOutput=append:%s/%s.log\n", cluster.LogDir, m.Name))
	m.Put("/etc/systemd/system/docker.service", 0o644, dockerUnit)
	m.Put("/etc/systemd/system/nomad.service", 0o644, nomadUnit)
	m.Put("/etc/nomad.d/0-loopback.hcl", 0o644, cluster.Loopback)
	m.Put("/etc/nomad.d/nomad.hcl", 0o644, fmt.Sprintf(agentConfig, m.Address, cluster.Host(m.Name), m.number)+b.options.AgentConfig)
	b.shell(fmt.Sprintf("cd %s && mkdir -p %[2]s %[3]s && cp *ca.pem *server* %[2]s && cp *ca.pem *cli* %[3]s && chown -R 65534 %[3]s",
		tlsDir, m.Path("/etc/nomad.d/tls"), m.Path("/home/operator")))
	m.Do("ln -sf /opt/stock/bin/nomad /usr/bin/nomad")
	if !b.options.Stock {
		m.Do("dpkg --force-confmiss -i /opt/tools/" + cmp.Or(b.options.Package, packageName))
	}
	if b.options.byHand() {
		m.Do(`install -D -m 644 /usr/share/nomad-csi/nomad-csi.conf /etc/systemd/system/nomad.service.d/nomad-csi.conf
			install -m 644 /usr/share/nomad-csi/nomad.d/failover.hcl /etc/nomad.d/`)
	}
	if b.options.Guarded {
		m.Put(ConfigPath, 0o640, b.guardBlock())
		m.Do("install -m 644 /usr/share/nomad-csi/nomad.d/guarded.hcl /etc/nomad.d/ && systemctl enable --now --no-block nomad-csi-guard")
	}
	m.Do("systemctl daemon-reload && systemctl enable --now --no-block docker nomad")
}

func (o Options) byHand() bool { return !o.Stock && !o.Plain }

func (b *Bed) guardBlock() string {
	if !b.options.Guarded {
		return ""
	}
	return "guard { watchdog = \"none\" }\n"
}

// Config is nomad-csi's on each machine.
func (b *Bed) Config() string {
	config := "nomad { token_file = \"token\" }\n" + b.guardBlock() + b.options.Config + "\n"
	if b.options.Fenced {
		config += fmt.Sprintf("fence \"power\" {\ncommand = \"/opt/tools/fence_dev\"\nnodes = [\"m*\"]\noptions = { ip = %q }\n}\n", powerSwitch)
	}
	return config
}

// secure gives the watchers their token by a reload.
func (b *Bed) secure() {
	b.Leader()
	b.Await("the ACL bootstrap", func() bool {
		token, _, err := b.API.ACLTokens().Bootstrap(nil)
		if err == nil {
			b.Manager = token.SecretID
		}
		return err == nil
	})
	b.Leader()
	b.Looker, b.Operator = b.ShippedToken("look").SecretID, b.ShippedToken("operate").SecretID
	if !b.options.byHand() {
		return
	}
	b.AddNamespace("nomad-csi")
	watcher := b.ShippedToken("nomad-1.11.2", "failover")
	for _, m := range b.Machines {
		m.Put("/etc/nomad-csi/token", 0o600, watcher.SecretID+"\n")
		m.Put(ConfigPath, 0o640, b.Config())
		m.Do("systemctl reload nomad")
	}
	for _, m := range b.Machines {
		b.Await("the watcher on "+m.Name, func() bool { return strings.Contains(m.Log(), "watching the region") })
	}
}

// AddNamespace registers one.
func (b *Bed) AddNamespace(name string) {
	_, err := b.API.Namespaces().Register(&nomad.Namespace{Name: name}, nil)
	require.NoError(b.t, err)
}

// ShippedToken makes a token that has exactly these of the shipped policies, and is named for the last.
func (b *Bed) ShippedToken(files ...string) *nomad.ACLToken {
	token := &nomad.ACLToken{Type: "client"}
	for _, file := range files {
		token.Name = cmp.Or(map[string]string{"nomad-1.11.2": "nomad-csi"}[file], "nomad-csi-"+file)
		_, err := b.API.ACLPolicies().Upsert(&nomad.ACLPolicy{Name: token.Name, Rules: deploy.Text("policy/" + file + ".hcl")}, nil)
		require.NoError(b.t, err)
		token.Policies = append(token.Policies, token.Name)
	}
	token, _, err := b.API.ACLTokens().Create(token, nil)
	require.NoError(b.t, err)
	return token
}

func (m *Machine) loadImages() {
	for _, program := range []string{"writer", "testplugin"} {
		load := fmt.Sprintf(`tar -C /opt/tools -c %[1]s | docker import -c 'ENTRYPOINT ["/%[1]s"]' - %s`, program, jobs.ImageOf(program))
		m.bed.Await("Docker on "+m.Name, func() bool { return m.Try(load).Code == 0 })
	}
}
