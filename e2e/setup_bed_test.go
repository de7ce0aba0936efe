//go:build bed

package e2e

import (
	"encoding/json"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/nomad-csi/nomad-csi/e2e/bed"
	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/jobs"
)

const setUp = "nomad-csi csi setup -yes"

// onEach runs a line on all machines at once.
func (b ward) onEach(t *testing.T, line string, words ...string) {
	results := make([]cluster.Result, len(b.Machines))
	var runs sync.WaitGroup
	for i, m := range b.Machines {
		runs.Go(func() { results[i] = m.Administer(line) })
	}
	runs.Wait()
	for _, result := range results {
		says(t, 0, result, words...)
	}
	b.Leader()
}

// filesOf changes with any file that setup could touch.
func filesOf(m *bed.Machine) string {
	return m.Do("find /etc/nomad.d /etc/nomad-csi /etc/systemd/system /var/lib/nomad-csi ! -type d -printf '%p %m %U ' -exec md5sum {} ';' 2>/dev/null | sort")
}

func agentPid(m *bed.Machine) string { return m.Do("systemctl show -p MainPID nomad") }

func runsOurs(m *bed.Machine) bool { return m.Try("pgrep -f '^nomad-csi-watcher'").Code == 0 }

func (b ward) failoverTTL(m *bed.Machine) time.Duration {
	var self struct {
		Config struct {
			Server struct{ FailoverHeartbeatTTL time.Duration }
		}
	}
	b.NoError(json.Unmarshal([]byte(m.Do("nomad operator api -X GET /v1/agent/self", bed.OperatorEnv(b.Manager)...)), &self))
	return self.Config.Server.FailoverHeartbeatTTL
}

// acl names the tokens and policies that are not the bed's people's.
func (b ward) acl() (names []string) {
	tokens, _, err := b.API.ACLTokens().List(nil)
	b.NoError(err)
	policies, _, err := b.API.ACLPolicies().List(nil)
	b.NoError(err)
	for _, token := range tokens {
		names = append(names, "token "+token.Name)
	}
	for _, policy := range policies {
		names = append(names, "policy "+policy.Name)
	}
	slices.Sort(names)
	return slices.DeleteFunc(names, func(name string) bool {
		return strings.HasSuffix(name, "look") || strings.HasSuffix(name, "operate") || strings.Contains(name, "Bootstrap")
	})
}

// requireUnbroken allows for the machines' sharing two cores.
func (b ward) requireUnbroken(kinds ...bed.Kind) {
	for _, kind := range kinds {
		b.Len(b.Journals(kind), 1, "the job was replaced")
		b.Less(b.LongestGap(kind), 3*time.Second)
	}
}

func TestBedSetupOnAllMachinesAtOnceAndBack(t *testing.T) {
	onBed(t, bed.Options{Plain: true}, func(b ward) {
		b.RunPlugins(bed.Share, bed.Disk)
		leader := b.Leader()
		b.RunJobs(leader, jobs.Writer{}, bed.Share, bed.Disk)
		plain := filesOf(leader)
		says(t, 1, leader.Try(setUp), "--preserve-env=NOMAD_TOKEN")
		says(t, 1, leader.Operate(b.Manager, setUp), "needs root")
		says(t, 1, leader.Try(setUp, "NOMAD_TOKEN="+b.Operator), "management token")
		says(t, 1, leader.Administer("nomad-csi csi setup"), "Step 1", "Add -yes")
		says(t, 0, leader.Administer("nomad-csi csi setup -dry-run"), "ACLs are on, and TLS is on", "+++ /etc/nomad-csi/nomad.d/setup.hcl", "+<secret>", "container")
		b.Equal(plain, filesOf(leader))
		b.Empty(b.acl())

		b.onEach(t, setUp, "Protection")
		b.Await("the last restart", func() bool {
			return !slices.ContainsFunc(b.Machines, func(m *bed.Machine) bool { return m.Try("systemctl is-active nomad-csi-setup").Code == 0 })
		})
		says(t, 0, leader.Operate(b.Looker, "nomad-csi csi protection"), "0 not protected")
		b.requireUnbroken(bed.Share, bed.Disk)
		for _, m := range b.Machines {
			b.Equal(20*time.Second, b.failoverTTL(m))
			b.Equal("600 0\n", m.Do("stat -c '%a %u' /etc/nomad-csi/setup.d/token"))
			b.Empty(m.Try("grep -rlsF " + b.Manager + " /etc/nomad* /etc/systemd /var/lib/nomad-csi /run/systemd /proc/[0-9]*/environ").Stdout)
			b.NotContains(m.Log(), b.Manager)
			before, pid := filesOf(m), agentPid(m)
			says(t, 0, m.Try(setUp), "Nothing to change")
			says(t, 0, m.Try("nomad-csi csi config validate"), "is valid")
			b.Equal(before+pid, filesOf(m)+agentPid(m))
		}

		// Removing the package leaves a Nomad that starts.
		other := b.Others(b.Leader())[0]
		other.Do("dpkg -r nomad-csi && systemctl restart nomad")
		b.awaitAgent(other)
		b.NotEqual(20*time.Second, b.failoverTTL(other))
		other.Do("dpkg -i /opt/tools/nomad-csi.deb")

		b.onEach(t, setUp+" -undo", "runs plain Nomad")
		b.Empty(b.acl())
		b.Equal(plain, filesOf(leader))
		for _, m := range b.Machines {
			b.Await("nomad-csi to end on "+m.Name, func() bool { return m.Try("pgrep -f '^(/usr/bin/)?nomad-csi'").Code != 0 })
		}
		says(t, 0, leader.Administer(setUp+" -undo"), "Nothing to change")
		b.requireUnbroken(bed.Share, bed.Disk)
	})
}

func (b ward) awaitAgent(m *bed.Machine) {
	b.Await("Nomad on "+m.Name, func() bool { return m.Try("nomad node status -self", bed.OperatorEnv(b.Manager)...).Code == 0 })
	b.AwaitWell()
}

func TestBedSetupThatFailsOrIsKilled(t *testing.T) {
	onBed(t, bed.Options{Plain: true, AgentConfig: `server { failover_heartbeat_ttl = "90s" }`}, func(b ward) {
		b.RunPlugins(bed.Share)
		m, other := b.Others(b.Leader())[0], b.Others(b.Leader())[1]
		b.RunJobs(m, jobs.Writer{}, bed.Share)

		m.Put("/etc/nomad.d/mistake.hcl", 0o644, "clinet {}\n")
		pid := agentPid(m)
		says(t, 1, m.Administer(setUp), "would not start again", "clinet")
		b.Equal(pid, agentPid(m))
		m.Do("rm /etc/nomad.d/mistake.hcl")

		const trap = "/etc/systemd/system/nomad.service.d/trap.conf"
		m.Put(trap, 0o644, "[Service]\nExecStartPre=/bin/sh -c '! test -e /etc/nomad-csi/nomad.d/setup.hcl'\n")
		m.Do("systemctl daemon-reload")
		plain := filesOf(m)
		says(t, 1, m.Administer(setUp), "Everything is as it was")
		b.Equal(plain, filesOf(m))
		b.Empty(b.acl())
		b.False(runsOurs(m))

		// This run dies with Nomad down, and unable to start.
		m.Put(trap, 0o644, "[Service]\nRestart=no\nExecStartPre=/bin/sh -c '! test -e /etc/nomad-csi/nomad.d/setup.hcl || test -e /run/fixed || { pkill -9 -f \"^nomad-csi csi setup\"; false; }'\n")
		m.Do("systemctl daemon-reload")
		b.NotZero(m.Administer(setUp).Code)
		b.NotZero(m.Try("systemctl is-active nomad").Code)

		// Meanwhile the cluster cannot spare another server.
		waiting := make(chan cluster.Result)
		pid = agentPid(other)
		go func() { waiting <- other.Administer(setUp + " >/run/said") }()
		b.Await("the other run to wait", func() bool { return other.Try("grep -q 'can spare this server: 1 of 3' /run/said").Code == 0 })
		b.Equal(pid, agentPid(other))

		m.Do("touch /run/fixed")
		says(t, 0, m.Administer(setUp), "Put this machine back", "Nomad is back")
		says(t, 0, <-waiting)
		b.True(runsOurs(m) && runsOurs(other))
		b.Equal(90*time.Second, b.failoverTTL(m), "the user's setting has gone")
		b.Equal([]string{"policy nomad-csi", "policy nomad-csi-failover", "token nomad-csi on " + m.Name, "token nomad-csi on " + other.Name}, b.acl())
	})
}

func TestBedSetupTakesOverAnInstallByHand(t *testing.T) {
	onBed(t, bed.Options{Guarded: true, Config: `plugin "*" { replace_broken = false }`}, func(b ward) {
		b.RunPlugins(bed.Share)
		removed := b.follower()
		b.RunJobs(b.Leader(), jobs.Writer{}, bed.Share)
		before := b.acl()
		for _, m := range b.Others(removed) {
			says(t, 0, m.Administer(setUp), "put in by hand", "0 not protected")
			b.Equal("0-loopback.hcl\nnomad-csi-guard.hcl\nnomad.hcl\ntls\nzz-nomad-csi.conf\n", m.Do("ls /etc/nomad.d; ls /etc/systemd/system/nomad.service.d"))
			b.Equal(b.Config(), m.Do("cat "+bed.ConfigPath))
			b.Equal(20*time.Second, b.failoverTTL(m))
			says(t, 0, m.Try(setUp), "Nothing to change")
		}
		b.Leader()
		b.Equal(before, b.acl())

		removed.Do("dpkg -r nomad-csi && systemctl restart nomad")
		b.awaitAgent(removed)
		removed.Do("dpkg -i /opt/tools/nomad-csi.deb")
		for _, m := range b.Machines {
			b.Equal(before, b.acl(), "the others' token has gone before them")
			says(t, 0, m.Administer(setUp+" -undo"))
			b.Leader()
		}
		b.Empty(b.acl())
		b.requireUnbroken(bed.Share)
	})
}

func TestBedSetupFindsProxmoxAndTheDrillCutsPower(t *testing.T) {
	onBed(t, bed.Options{Plain: true}, func(b ward) {
		b.ServeProxmox(true)
		b.RunPlugins(bed.Disk)
		m1, m2, m3 := b.Machines[0], b.Machines[1], b.Machines[2]
		const fenced = setUp + " -guard=off -proxmox=" + bed.ProxmoxHost + " -proxmox-password-file=/root/password"
		for _, m := range b.Machines {
			m.Put("/root/password", 0o600, "\ufeff"+bed.ProxmoxPassword+"\r\n")
			m.Put("/root/db.hcl", 0o644, bed.VolumeFile("db", bed.Disk))
		}
		says(t, 1, m1.Administer(fenced), "not trusted", "-proxmox-insecure")
		says(t, 1, m1.Administer(strings.Replace(fenced, "/root/password", "/etc/hostname", 1)+" -proxmox-insecure"), "password of fence@pve is wrong")
		says(t, 1, m1.Administer(fenced+" -proxmox-insecure -proxmox-guest m1=103"), "would power off another machine")
		says(t, 1, m1.Administer(fenced+" -proxmox-insecure -proxmox-guest m2=901"), "the fence cannot tell")
		unnamed := m1.Administer(fenced + " -proxmox-insecure -dry-run")
		says(t, 0, unnamed, `"m1" is guest 101, by its MAC address`, `"m3" is guest 103, by its name`, `Node "m2" gets no fence`)
		b.NotContains(unnamed.Output(), "s3cret")
		says(t, 0, m2.Administer(fenced+" -proxmox-insecure -dry-run"), `"m2" is guest 102, by its MAC address`)
		b.onEach(t, fenced+" -proxmox-insecure -proxmox-guest m2=102")
		says(t, 0, m3.Try(setUp+" -guard=off"), "Nothing to change")
		b.awaitFence()

		victim := b.Leader()
		here, third := b.Others(victim)[0], b.Others(victim)[1]
		line := "nomad-csi csi drill -volume-file /root/db.hcl -fault power -node " + victim.Name
		says(t, 1, victim.Administer(line+" -yes"), "run it on another machine")
		third.Do("systemctl stop nomad")
		says(t, 1, here.Administer(line+" -yes"), "would cost the quorum", third.Name+" is out of touch")
		third.Do("systemctl start nomad")
		b.awaitAgent(third)
		b.AwaitPlugin(string(bed.Disk), 2, 3)

		report := b.drill(0, here.Administer(line+" -yes -json"))
		b.True(report.Passed)
		b.Positive(report.OutageSeconds)
		b.NotNil(report.Forecast)
		b.True(victim.On(), "the machine was left off")
		b.AwaitWell()
		b.requireNoDrill("disk")
	})
}

// requireNoDrill takes the disks that there should be.
func (b ward) requireNoDrill(disks ...string) {
	b.Leader()
	left, _, err := b.API.Jobs().List(&nomad.QueryOptions{Namespace: "*", Prefix: "nomad-csi-drill"})
	b.NoError(err)
	b.Empty(left)
	stored, err := b.Storage.Disks()
	b.NoError(err)
	b.ElementsMatch(disks, stored)
}

// A server that is no client runs as a user of its own, and a client has neither the package nor a config directory.
func TestBedSetupFindsOtherLayouts(t *testing.T) {
	onBed(t, bed.Options{Plain: true}, func(b ward) {
		server, client := b.Machines[0], b.Machines[1]
		for _, m := range b.Machines {
			m.Do("systemctl disable --now nomad && mkdir -p /srv/conf /srv/data && mv /etc/nomad.d/0-loopback.hcl /srv/conf && rm -r /etc/nomad.d")
		}
		says(t, 1, server.Try(setUp), "no service runs a Nomad agent")
		addresses := func(m *bed.Machine) string {
			return "data_dir = \"/srv/data\"\nbind_addr = \"0.0.0.0\"\nports { http = 5656 }\nadvertise {\nhttp = \"" + m.Address + "\"\nrpc = \"" + m.Address + "\"\nserf = \"" + m.Address + "\"\n}\n"
		}
		server.Put("/srv/conf/nomad.hcl", 0o644, addresses(server)+"server {\nenabled = true\nbootstrap_expect = 1\n}\n")
		server.Put("/etc/systemd/system/brain.service", 0o644, "[Service]\nUser=nobody\nWorkingDirectory=/srv\nEnvironment=WHERE=conf\nExecStart=/opt/stock/bin/nomad agent \\\n  -config $WHERE\n")
		server.Do("chown nobody /srv/data && chgrp nogroup " + bed.ConfigPath + " && systemctl daemon-reload && systemctl start brain")
		client.Put("/srv/conf/nomad.hcl", 0o644, addresses(client)+"client {\nenabled = true\ncpu_total_compute = 1000\nservers = [\""+server.Address+"\"]\n}\n")
		client.Put("/etc/systemd/system/worker.service", 0o644, "[Service]\nExecStart=/usr/bin/nomad agent -config=/srv/conf/0-loopback.hcl -config=/srv/conf/nomad.hcl\n")
		client.Do("cp /usr/bin/nomad-csi /tmp/ && cp /usr/bin/nomad-csi /usr/local/bin/ && dpkg -P nomad-csi && systemctl start worker")
		b.Await("the client", func() bool {
			return client.Try("nomad node status -address http://127.0.0.1:5656 | grep ready").Code == 0
		})

		says(t, 1, client.Try("/tmp/"+setUp), "only root can change")
		working := map[*bed.Machine]string{server: "watching the region", client: "the servers have this guard's label"}
		for m, line := range map[*bed.Machine]string{server: setUp, client: "/usr/local/bin/" + setUp + " -guard=on"} {
			plain := filesOf(m)
			says(t, 0, m.Administer(line), "ACLs are off", "Nomad is back", "0 volumes in use")
			says(t, 0, m.Administer(line), "Nothing to change")
			b.Await(working[m], func() bool { return strings.Contains(m.Log(), working[m]) })
			says(t, 0, m.Administer(line+" -undo"), "runs plain Nomad")
			b.Equal(plain, filesOf(m))
		}
	})
}
