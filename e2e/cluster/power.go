package cluster

import (
	"fmt"
	"net"
	"net/http"
)

// PowerSwitch is where fence_dev finds the machines.
const PowerSwitch = "127.0.0.1:4690"

// Fence is a nomad-csi config block for the fence agent that really kills workers.
func Fence(settings string) string {
	return fmt.Sprintf("fence \"dev\" {\n  command = %q\n  nodes = [\"worker-*\"]\n  options = { ip = %q }\n  %s\n}\n",
		BinDir+"/fence_dev", PowerSwitch, settings)
}

// PowerAsks counts the questions to the switch about a worker.
func (c *Cluster) PowerAsks(name string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.workers[name].powerAsks
}

// servePowerSwitch answers fence_dev for as long as the sandbox lasts.
func (c *Cluster) servePowerSwitch() {
	listener, err := net.Listen("tcp", PowerSwitch)
	c.must(err)
	mux := http.NewServeMux()
	mux.HandleFunc("POST /{plug}/{action}", func(w http.ResponseWriter, r *http.Request) {
		name := r.PathValue("plug")
		c.mu.Lock()
		machine, known := c.workers[name]
		if known && r.PathValue("action") == "status" {
			machine.powerAsks++
		}
		c.mu.Unlock()
		if !known {
			http.Error(w, "no such machine", http.StatusNotFound)
			return
		}
		verbs := map[string]func(string){
			"status": func(string) {}, "off": c.PowerOff, "on": c.PowerOn,
			"partition": c.Partition, "heal": c.Heal, "reinstall": c.Reinstall, "purge": c.Purge,
		}
		verb := verbs[r.PathValue("action")]
		if verb == nil {
			http.Error(w, "no such action", http.StatusBadRequest)
			return
		}
		verb(name)
		fmt.Fprint(w, map[bool]string{true: "ON", false: "OFF"}[c.PoweredOn(name)])
	})
	go func() { _ = http.Serve(listener, mux) }()
}
