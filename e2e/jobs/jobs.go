// Package jobs holds the job files of the dev cluster.
package jobs

import (
	"embed"
	"strconv"
	"strings"
	"text/template"
	"time"
)

//go:embed *.tmpl
var files embed.FS

var templates = template.Must(template.New("").Funcs(template.FuncMap{
	"quote": func(s string) string { return strings.ReplaceAll(strconv.Quote(s), "${", "$${") },
	"image": ImageOf,
	// Nomad would interpolate such an ID in a task's arguments. Those plugins mount nothing.
	"directory": strings.NewReplacer("$", "", `"`, "").Replace,
}).ParseFS(files, "*.tmpl"))

// PluginType is the part of CSI that a plugin task serves.
type PluginType string

// The plugin types.
const (
	Controller PluginType = "controller"
	Node       PluginType = "node"
	Monolith   PluginType = "monolith"
)

// Plugin is a job that runs a CSI plugin: the test plugin, unless Command is set.
type Plugin struct {
	Name, ID string
	Type     PluginType
	// Prefer and Only name a node.
	Prefer, Only string
	// Count makes it a service on so many nodes. A controller is one on one node unless that is set.
	Count   int
	Command string
	Args    []string
	NoLogs  bool
}

// HCL is the job file.
func (p Plugin) HCL() (string, error) { return render("plugin.nomad.tmpl", p) }

// Writer is a job that runs the test workload on a volume.
type Writer struct {
	Name, Namespace, Volume string
	// Datacenter is dc1, where the real workers are, unless set.
	Datacenter string
	// Prefer and Only name a node.
	Prefer, Only               string
	AccessMode                 string
	Count, Revision            int
	PerAlloc, ReadOnly, Canary bool
	// Strict keeps the allocation unknown, not lost, when its node falls silent.
	Strict             bool
	HasDisconnectBlock bool
	// Reconcile is keep_replacement unless set.
	Reconcile string
	// NoReplace asks for no replacement of a strict job's allocation.
	NoReplace bool
	System    bool
	// AutoRevert rolls a version back that is not healthy within 15 s.
	AutoRevert bool
	// RescheduleDelay is 5 s unless set.
	RescheduleDelay time.Duration
	ShutdownDelay   time.Duration
	// FailAfter makes the task fail for good.
	FailAfter time.Duration
	// Poststop is how long a poststop task goes on writing.
	Poststop time.Duration
	Secret   string
	// Docker runs it from its image.
	Docker bool
	// Idle writes nothing.
	Idle bool
	// Keeps holds the file open and locked, and never flushes it.
	Keeps bool
	// Durable is for a real file system: it makes the file, and flushes each line.
	Durable bool
	// NoLogs spares the node a process. It needs Nomad 1.6.
	NoLogs bool
	// Every is the time between lines: 50 ms unless set.
	Every time.Duration
	// Chroot makes the volume its root. It needs Docker.
	Chroot bool
	// Checked has a health check on whose failure it is restarted. Restarts lets a task that ends start again.
	Checked, Restarts bool
}

// ImageOf names the image that runs a program. Nomad would pull one that is tagged latest.
func ImageOf(program string) string { return program + ":1" }

// HCL is the job file.
func (w Writer) HCL() (string, error) { return render("writer.nomad.tmpl", w) }

func render[Job Plugin | Writer](name string, job Job) (string, error) {
	var text strings.Builder
	err := templates.ExecuteTemplate(&text, name, job)
	return text.String(), err
}
