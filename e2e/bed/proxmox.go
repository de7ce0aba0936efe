//go:build linux

package bed

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/stretchr/testify/require"
)

// The machines know the imitation of Proxmox by the name that the manual uses.
const (
	ProxmoxHost     = "pve.example.com"
	ProxmoxPassword = `s3cret "${x}" &=`
)

type object = map[string]any

// ServeProxmox has the machines as the guests 101 to 103, beside a template and a stopped copy with the same names.
// Guest 102 has another name than its machine, if renamed is set.
func (b *Bed) ServeProxmox(renamed bool) {
	mux := http.NewServeMux()
	serve := func(pattern string, answer func() any) {
		mux.HandleFunc(strings.Replace(pattern, " ", " /api2/json/", 1), func(w http.ResponseWriter, r *http.Request) {
			if cookie, _ := r.Cookie("PVEAuthCookie"); (cookie == nil || cookie.Value != "ticket") && r.FormValue("password") != ProxmoxPassword {
				http.Error(w, "", http.StatusUnauthorized)
				return
			}
			_ = json.NewEncoder(w).Encode(object{"data": answer()}) // the caller has gone
		})
	}
	status := func(m *Machine) string { return map[bool]string{true: "running", false: "stopped"}[m.On()] }
	guests := func() any {
		all := []object{
			{"vmid": 900, "name": "m1", "node": "pve1", "type": "qemu", "status": "stopped", "template": 1},
			{"vmid": 901, "name": "m3", "node": "pve1", "type": "qemu", "status": "stopped"},
		}
		for _, m := range b.Machines {
			name := m.Name + ".lan"
			if renamed && m.number == 2 {
				name = "other"
			}
			all = append(all, object{"vmid": 100 + m.number, "name": name, "node": "pve1", "type": "qemu", "status": status(m)})
		}
		return all
	}
	serve("POST access/ticket", func() any { return object{"ticket": "ticket", "CSRFPreventionToken": "c"} })
	serve("GET nodes", func() any { return []object{{"node": "pve1"}} })
	serve("GET cluster/resources", guests)
	serve("GET nodes/pve1/qemu", guests)
	for _, m := range b.Machines {
		path := fmt.Sprintf("nodes/pve1/qemu/%d/", 100+m.number)
		serve("GET "+path+"config", func() any { return object{"cores": 2, "net0": "virtio=" + strings.ToUpper(m.mac()) + ",bridge=vmbr0"} })
		serve("GET "+path+"status/current", func() any { return object{"status": status(m)} })
		serve("POST "+path+"status/stop", func() any { m.PowerOff(); return "task" })
		serve("POST "+path+"status/start", func() any { m.PowerOn(); return "task" })
	}
	b.name(ProxmoxHost)
	server := httptest.NewUnstartedServer(mux)
	var err error
	server.Listener, err = net.Listen("tcp", hub+":8006")
	require.NoError(b.t, err)
	server.StartTLS()
}
