package guest

import (
	"encoding/json"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/e2e/cluster"
)

// softdogFires is the last line of a kernel that softdog resets. A plain reset proves nothing, since a panic gives one too.
const softdogFires = "Initiating system reboot"

func (g *Guest) followEvents() {
	var err error
	cluster.Within(cluster.Patience, func() bool { g.monitor, err = net.Dial("unix", qmp); return err == nil })
	require.NoError(g.t, err)
	go func() {
		for messages, soft, hard := json.NewDecoder(g.monitor), 0, false; ; {
			var message struct {
				Event         string
				Return, Error json.RawMessage
			}
			if messages.Decode(&message) != nil {
				return
			}
			said := strings.Count(g.Console.Log(), softdogFires)
			g.mu.Lock()
			switch {
			case message.Event == "WATCHDOG":
				hard = true
			case message.Event == "RESET" && (hard || said > soft):
				g.fired, soft, hard = append(g.fired, time.Now()), said, false
			case message.Event == "SHUTDOWN":
				g.off++
			}
			g.mu.Unlock()
			if message.Return != nil || message.Error != nil {
				g.replies <- message.Return
			}
		}
	}()
	g.command("qmp_capabilities", "{}")
}

func (g *Guest) command(name, arguments string) json.RawMessage {
	g.t.Helper()
	_, err := fmt.Fprintf(g.monitor, `{"execute": %q, "arguments": %s}`, name, arguments)
	require.NoError(g.t, err)
	reply := <-g.replies
	require.NotNil(g.t, reply, "qemu refused %s", name)
	return reply
}

// Fired lists when a watchdog has reset the guest.
func (g *Guest) Fired() []time.Time {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.fired
}

// PowerOffs counts the times that the guest has switched itself off.
func (g *Guest) PowerOffs() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.off
}

// PowerOn boots a guest that is off.
func (g *Guest) PowerOn() {
	g.command("system_reset", "{}")
	g.command("cont", "{}")
}

// Ext4Writes counts the writes that the second disk has taken.
func (g *Guest) Ext4Writes() int {
	var disks []struct {
		Device string
		Stats  struct {
			Writes int `json:"wr_operations"`
		}
	}
	require.NoError(g.t, json.Unmarshal(g.command("query-blockstats", "{}"), &disks))
	require.Equal(g.t, "ext4", disks[1].Device)
	return disks[1].Stats.Writes
}

// SlowExt4 gives the second disk a part of its speed. With 1 it has all of it again.
func (g *Guest) SlowExt4(times int) {
	g.command("block_set_io_throttle", fmt.Sprintf(`{"device": "ext4", "bps": 0, "bps_rd": 0, "bps_wr": %d, "iops": 0, "iops_rd": 0, "iops_wr": 0}`, ext4Speed/times))
}
