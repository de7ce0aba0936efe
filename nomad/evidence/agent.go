// Package evidence finds out whether a machine is off, with fence agents in the ClusterLabs convention.
package evidence

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"
	"unicode"

	"github.com/nomad-csi/nomad-csi/helper/text"
)

// The defaults of an agent's settings.
const (
	DefaultTimeout = time.Minute
	DefaultRetries = 2
)

const (
	exitOff    = 2
	retryPause = time.Second
	outputKept = 256 << 10 // enough for the longest metadata
)

// Agent is a configured fence agent.
type Agent struct {
	Command string
	// Options may hold passwords. They go to the agent's stdin and nowhere else.
	Options map[string]string
	// Timeout is for one run of the command. Zero is the default, to which a power-off adds the agent's own waits.
	Timeout time.Duration
	Retries int
	// Shared means that these options serve several machines, so the plug must pick one.
	Shared bool

	known atomic.Pointer[parameters]
}

func (a *Agent) timeout() time.Duration { return cmp.Or(a.Timeout, DefaultTimeout) }

var secretName = regexp.MustCompile(`(?i)pass|secret|token|key|kg|community|credential`)

// Digest changes with whatever may point the agent at another device. It is stored, so no secret goes into it.
func (a *Agent) Digest() string {
	open := maps.Clone(a.Options)
	maps.DeleteFunc(open, func(name, _ string) bool { return secretName.MatchString(name) })
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q", a.Command, open))
	return fmt.Sprintf("%x", sum[:4])
}

var optionName = regexp.MustCompile(`^[A-Za-z0-9_-]+$`)

// ownOptions name the action or the target, also under the older names that agents still accept.
var ownOptions = []string{"action", "option", "plug", "port", "nodename"}

// CheckOption says why an option cannot be passed to an agent. The error does not hold the value.
func CheckOption(name, value string) error {
	switch {
	case !optionName.MatchString(name):
		return fmt.Errorf("the option name %q may have only letters, digits, - and _", name)
	case slices.Contains(ownOptions, strings.ToLower(name)):
		return fmt.Errorf("the option %q is set by nomad-csi: use the fence's action and plugs instead", name)
	case !oneLine(value):
		return fmt.Errorf("the option %q has a line break or control character, which would start another option: remove it", name)
	}
	return nil
}

// CheckPlug says why a name cannot be the target of an agent.
func CheckPlug(plug string) error {
	// Agents take a comma for a list of machines, and strip spaces and quotes.
	if plug == "" || !oneLine(plug) || strings.ContainsAny(plug, `,"`) || strings.TrimSpace(plug) != plug {
		return fmt.Errorf("%q cannot be sent to a fence agent as one machine: give the node a plain name in the fence's plugs", plug)
	}
	return nil
}

func oneLine(s string) bool {
	return !strings.ContainsFunc(s, func(r rune) bool { return unicode.IsControl(r) || r == '\u2028' || r == '\u2029' })
}

var saysOff = regexp.MustCompile(`(?m)^Status: OFF\s*$`)

// IsOff asks whether a machine is off. Some agents also exit 2 for bad arguments, so it takes both
// that code and the words.
func (a *Agent) IsOff(ctx context.Context, plug string) (bool, error) {
	code, output, err := a.run(ctx, "status", plug, a.timeout())
	switch {
	case err != nil:
		return false, err
	case code == 0:
		return false, nil
	case code == exitOff && saysOff.Match(output):
		return true, nil
	}
	return false, a.failure("status", code, output)
}

// PowerOff switches a machine off, and returns nil only once the agent also reports it as off.
func (a *Agent) PowerOff(ctx context.Context, plug string, stillWanted func() bool) error {
	err := a.powerOff(ctx, plug)
	for range a.Retries {
		if err == nil {
			break
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(retryPause):
		}
		if !stillWanted() {
			break
		}
		err = a.powerOff(ctx, plug)
	}
	return err
}

// PowerOn is for the end of a drill. The watcher never switches a machine on.
func (a *Agent) PowerOn(ctx context.Context, plug string) error {
	code, output, err := a.run(ctx, "on", plug, a.offTimeout(ctx))
	if err == nil && code != 0 {
		return a.failure("on", code, output)
	}
	return err
}

func (a *Agent) powerOff(ctx context.Context, plug string) error {
	code, output, err := a.run(ctx, "off", plug, a.offTimeout(ctx))
	if err != nil {
		return err
	}
	if code != 0 {
		return a.failure("off", code, output)
	}
	off, err := a.IsOff(ctx, plug)
	if err == nil && !off {
		return fmt.Errorf("%s accepted the power-off, but says that the machine is on", a.Command)
	}
	return err
}

func (a *Agent) run(ctx context.Context, action, plug string, timeout time.Duration) (code int, output []byte, err error) {
	if err := CheckPlug(plug); err != nil {
		return 0, nil, err
	}
	if err := a.CheckAim(ctx); err != nil {
		return 0, nil, err
	}
	var input strings.Builder
	for _, name := range slices.Sorted(maps.Keys(a.Options)) {
		if err := CheckOption(name, a.Options[name]); err != nil {
			return 0, nil, err
		}
		fmt.Fprintf(&input, "%s=%s\n", name, a.Options[name])
	}
	return a.execute(ctx, action, input.String()+"plug="+plug+"\n", timeout)
}

// execute passes no arguments: with any, an agent ignores its stdin and falls back to reboot.
func (a *Agent) execute(ctx context.Context, action, options string, timeout time.Duration) (code int, output []byte, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var kept tail
	cmd := exec.CommandContext(ctx, a.Command)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = strings.NewReader(options+"action="+action+"\n"), &kept, &kept, time.Second
	cmd.Env = slices.DeleteFunc(os.Environ(), func(setting string) bool { return strings.HasPrefix(setting, "NOMAD_") })
	killWithChildren(cmd)
	err = cmd.Run()
	switch {
	case ctx.Err() != nil:
		return 0, nil, fmt.Errorf("%s gave no answer to %q within %s: check that it can reach its device, or raise the fence's timeout", a.Command, action, timeout)
	case err != nil && !errors.As(err, new(*exec.ExitError)):
		return 0, nil, fmt.Errorf("running the fence agent: %w", err)
	}
	return cmd.ProcessState.ExitCode(), kept, nil
}

// usageHint follows the cause of most failures.
var usageHint = regexp.MustCompile(`(?m)^.*(Please use '-h' for usage|validate-all failed).*$`)

// failure quotes the agent's last line that says something, without the option values that it may have echoed.
func (a *Agent) failure(action string, code int, output []byte) error {
	said := strings.TrimSpace(usageHint.ReplaceAllString(string(output), ""))
	said = said[strings.LastIndexByte(said, '\n')+1:]
	var pairs []string
	for _, value := range slices.SortedFunc(maps.Values(a.Options), func(a, b string) int { return len(b) - len(a) }) {
		if len(value) > 1 { // a switch's value is no secret, and is in many a message
			pairs = append(pairs, value, "<option>")
		}
	}
	return fmt.Errorf("%s failed at %q with exit code %d: %.200s", a.Command, action, code,
		text.Printable(strings.NewReplacer(pairs...).Replace(said)))
}

// tail keeps the end of what is written to it.
type tail []byte

func (t *tail) Write(p []byte) (int, error) {
	*t = append(*t, p...)
	*t = (*t)[max(0, len(*t)-outputKept):]
	return len(p), nil
}
