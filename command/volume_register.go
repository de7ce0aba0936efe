package command

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/nomad-csi/nomad-csi/command/stock"
	"github.com/nomad-csi/nomad-csi/nomad/doctor"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumespec"
)

// slowAfter is how long a command stays silent while it waits for a storage plugin.
const slowAfter = 5 * time.Second

const attachmentFlag = "attachment-mode"

// volumeRegister is both "volume register" and "volume create".
type volumeRegister struct {
	meta
	create bool
}

func (c *volumeRegister) purpose() volumespec.Purpose {
	if c.create {
		return volumespec.Create
	}
	return volumespec.Register
}

func (c *volumeRegister) name() string { return "volume " + string(c.purpose()) }
func (c *volumeRegister) Synopsis() string {
	return "Check a volume file, then " + string(c.purpose()) + " it"
}
func (*volumeRegister) flagNames() []string {
	return []string{"-" + attachmentFlag, "-" + yesFlag, "-" + dryRunFlag}
}

func (c *volumeRegister) Help() string {
	return stockHelp(c.name(), `
  A CSI volume's file is checked first, as by "nomad-csi volume validate", and an
  error stops the command before anything is sent. It asks before it registers a
  disk that is for one writer under a second ID.
`, `
  -attachment-mode=<file-system|block-device>
    Use only the file's capabilities that have this mode. With many controllers,
    Nomad cannot register a volume that has both.
`+yesHelp+dryRunHelp, c.name()+" db.hcl")
}

func (c *volumeRegister) Run(args []string) int { return c.ui.exit(c.run(context.Background(), args)) }

func (c *volumeRegister) run(ctx context.Context, args []string) (int, error) {
	flags := c.writerFlagSet()
	mode := flags.String(attachmentFlag, "", "")
	yes := flags.Bool(yesFlag, false, "")
	line := readStockLine(flags, args, attachmentFlag, yesFlag)
	if len(line.args) != 1 {
		return stock.Become(line.with(c.name(), line.args...))
	}
	only := structs.AttachmentMode(strings.ToLower(*mode))
	if only != "" && only != structs.FileSystem && only != structs.BlockDevice {
		return 1, fmt.Errorf("-%s is %q: give %s or %s", attachmentFlag, *mode, structs.FileSystem, structs.BlockDevice)
	}
	path := line.args[0]
	raw, err := c.ui.readInput(path)
	if err != nil {
		return 1, err
	}
	file := volumespec.Read(raw, volumespec.Options{Purpose: c.purpose(), AttachmentMode: only})
	if file.Host {
		if info, err := os.Stat(path); path != "-" && err == nil && info.Mode().IsRegular() {
			return stock.Become(line.with(c.name(), path))
		}
		return stock.Run(line.with(c.name(), "-"), bytes.NewReader(raw), c.ui.out, c.ui.err) // a pipe cannot be read twice
	}
	var s *session
	var plugin *nomad.CSIPlugin
	if file.Valid() {
		if s, err = c.connect(ctx); err == nil {
			plugin, err = file.CheckOnline(ctx, s.nomad, *s.namespace)
		}
	}
	if c.ui.listProblems(path, file); err != nil || !file.Valid() {
		return 1, err
	}
	if file.AddsWriter {
		if err := c.ui.confirm("Register the disk a second time?", *yes || c.dryRun); err != nil {
			return 1, err
		}
	}
	if err := c.ui.confirmWrite(ctx, s, *yes || c.dryRun); err != nil {
		return 1, err
	}
	if c.dryRun {
		c.ui.say("Would %s volume %q with plugin %q. %s", c.purpose(), file.Spec.ID, file.Spec.PluginID, dryRunDone)
		return 0, nil
	}
	return c.send(line, file.Spec, s, plugin)
}

func (c *volumeRegister) send(line stockLine, spec volumespec.Spec, s *session, plugin *nomad.CSIPlugin) (int, error) {
	slow := time.AfterFunc(slowAfter, func() { c.explainWait(s, plugin) })
	var complaint strings.Builder
	code, err := stock.Run(line.with(c.name(), "-"), strings.NewReader(spec.HCL()), c.ui.out, &complaint)
	slow.Stop()
	said := rpc.Tidy(complaint.String())
	fix := rpc.FixFor(said)
	for _, secret := range spec.Sensitive() {
		if len(secret) >= shortestSecret {
			said = strings.ReplaceAll(said, secret, "<hidden>")
		}
	}
	for complaintLine := range strings.Lines(said) {
		c.ui.note("%s", strings.TrimRight(complaintLine, "\n"))
	}
	if code != 0 {
		c.ui.fix(c.ui.err, fix, "")
	}
	return code, err
}

// shortestSecret keeps a mount flag such as "ro" from being blanked out of every word.
const shortestSecret = 4

func (c *volumeRegister) explainWait(s *session, plugin *nomad.CSIPlugin) {
	if plugin == nil || len(plugin.Controllers) == 0 {
		c.ui.warn("Still waiting for Nomad, which gives the plugin's controller two minutes.")
		return
	}
	c.ui.warn("Still waiting for the controller of plugin %q. Nomad gives it two minutes.", plugin.ID)
	c.ui.field(c.ui.err, "Why", "Most often it cannot reach the provider's API: it lacks HTTPS_PROXY or NO_PROXY, its credentials are missing or wrong, or its node has no route there.")
	for _, nodeID := range slices.Sorted(maps.Keys(plugin.Controllers)) {
		if info := plugin.Controllers[nodeID]; info.Healthy {
			c.ui.fix(c.ui.err, fmt.Sprintf("Read the log of allocation %s on node %s.", structs.ShortID(info.AllocID), nodeName(s, nodeID)), doctor.InstanceLogs(info.AllocID))
		}
	}
}

func nodeName(s *session, id string) string {
	if api, err := s.nomad.API(); err == nil {
		if node, _, err := api.Nodes().Info(id, nil); err == nil {
			return fmt.Sprintf("%q", node.Name)
		}
	}
	return structs.ShortID(id)
}
