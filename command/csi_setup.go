package command

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/term"

	"github.com/nomad-csi/nomad-csi/helper/backoff"
	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/setup"
)

type csiSetup struct {
	ui *console
	setup.Options
	yes          bool
	passwordFile string
	// confirmed is called once the operator has agreed.
	confirmed func()
}

func (*csiSetup) Synopsis() string      { return "Protect this machine, or undo that" }
func (c *csiSetup) flagNames() []string { return namesOf(c.flags()) }

func (*csiSetup) Help() string {
	return ownHelp(`
Usage: nomad-csi csi setup [options]

  Take this machine from plain Nomad to protected. Run it as root on each server
  and client, in any order or all at once. It shows its plan, asks once, and
  restarts Nomad when the cluster can spare it. No task stops. A second run
  prints "Nothing to change."

  With ACLs, the first run needs a management token, which is never stored.
`, `
  -dry-run
    Show the plan and each file's diff, and change nothing.

  -yes
    Do not ask.

  -undo
    Go back to plain Nomad. The last server also deletes the policies.

  -guard=<auto|on|off>
    Whether to turn the guard on. By default, unless plugins run and none needs it.

  -proxmox=<host[:port]>
    Add a fence for the nodes that are guests of this Proxmox cluster.

  -proxmox-user=<name>
    Default = fence@pve

  -proxmox-password-file=<path>
    Without it, setup asks for the password.

  -proxmox-insecure
    Accept any certificate from Proxmox.

  -proxmox-guest=<node>=<vmid>
    A guest that setup cannot find by itself. May be repeated.

  -unit=<name>
    The agent's systemd unit, where several run.

  -token=<secret ID>
    Overrides NOMAD_TOKEN.
`, "sudo --preserve-env=NOMAD_TOKEN nomad-csi csi setup", "sudo nomad-csi csi setup -proxmox=pve.example.com")
}

func (c *csiSetup) flags() *flag.FlagSet {
	flags := c.ui.flagSet()
	flags.BoolVar(&c.DryRun, dryRunFlag, false, "")
	flags.BoolVar(&c.yes, yesFlag, false, "")
	flags.BoolVar(&c.Undo, "undo", false, "")
	flags.StringVar(&c.Unit, "unit", "", "")
	flags.StringVar(&c.Token, "token", "", "")
	flags.StringVar(&c.Proxmox.Address, "proxmox", "", "")
	flags.StringVar(&c.Proxmox.User, "proxmox-user", "fence@pve", "")
	flags.StringVar(&c.passwordFile, "proxmox-password-file", "", "")
	flags.BoolVar(&c.Proxmox.Insecure, "proxmox-insecure", false, "")
	c.Guard, c.Proxmox.Guests = setup.GuardIfNeeded, map[string]string{}
	flags.Func("guard", "", func(value string) error {
		if c.Guard = setup.GuardChoice(value); !slices.Contains([]setup.GuardChoice{setup.GuardIfNeeded, setup.GuardAlways, setup.GuardNever}, c.Guard) {
			return errors.New("give auto, on or off")
		}
		return nil
	})
	flags.Func("proxmox-guest", "", func(value string) error {
		at := strings.LastIndex(value, "=")
		if at <= 0 || at == len(value)-1 {
			return errors.New("give a node's name and its guest's number, such as worker-1=101")
		}
		c.Proxmox.Guests[value[:at]] = value[at+1:]
		return nil
	})
	return flags
}

func (c *csiSetup) Run(args []string) int { return c.ui.exit(0, c.run(args)) }

func (c *csiSetup) run(args []string) error {
	if _, err := parse(c.flags(), args, "csi setup", "", 0, 0); err != nil {
		return err
	}
	if c.Token = strings.TrimSpace(cmp.Or(c.Token, os.Getenv("NOMAD_TOKEN"))); c.passwordFile != "" {
		password, err := text.ReadFile(c.passwordFile)
		if c.Proxmox.Password = strings.TrimRight(password, "\r\n"); err != nil {
			return fmt.Errorf("-proxmox-password-file: %w", err)
		}
	}
	// Nothing that setup starts may get the token, and nothing may send it to another cluster.
	for _, setting := range os.Environ() {
		if name, _, _ := strings.Cut(setting, "="); strings.HasPrefix(name, "NOMAD_") && !strings.HasPrefix(name, "NOMAD_CSI_") {
			_ = os.Unsetenv(name) // it is set
		}
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	c.confirmed = func() { cancelOnSignal(cancel) }
	outcome, err := setup.Run(ctx, c.Options, c)
	switch {
	case errors.Is(err, context.Canceled):
		return errors.New("cancelled: nothing was changed")
	case err != nil || setup.Finishes():
		return err
	case c.DryRun:
		c.ui.say(dryRunDone)
	case c.Undo && outcome.Changed:
		c.ui.say("This machine runs plain Nomad.")
	case !c.Undo:
		c.report(ctx, outcome)
	}
	if len(outcome.Left) > 0 {
		c.ui.heading("Left to do")
	}
	for _, left := range outcome.Left {
		hang(c.ui.out, "  - ", 4, cmp.Or(widthOf(c.ui.out), pageWidth), left)
	}
	return nil
}

// cancelOnSignal also outlasts a lost terminal, so that work which must be finished is.
func cancelOnSignal(cancel func()) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	go func() {
		<-signals
		cancel()
	}()
}

// report gives a guard or a watcher that has just started some seconds to be heard.
func (c *csiSetup) report(ctx context.Context, outcome setup.Outcome) {
	c.ui.heading("Protection")
	shown := &csiProtection{meta: meta{ui: c.ui, connection: rpc.Config{Token: outcome.Token}, quiet: true}}
	var show func()
	err := backoff.Until(ctx, map[bool]time.Duration{true: 10 * time.Second}[outcome.Changed && !outcome.Partial], time.Second, func() error {
		s, err := shown.connect(ctx)
		if err != nil {
			return err
		}
		protection, err := s.Protection(ctx, "")
		if err != nil {
			return err
		}
		if show = func() { shown.print(protection) }; !protection.Protected() {
			return errors.New("not yet")
		}
		return nil
	})
	if show == nil {
		c.ui.warn(`There is no report (%v). Run "nomad-csi csi protection".`, err)
	} else {
		show()
	}
}

// Show implements setup.Console.
func (c *csiSetup) Show(found []string, steps []setup.Step) {
	for _, line := range found {
		c.ui.titled(bold, "Found", line)
	}
	if len(steps) == 0 {
		c.ui.say("Nothing to change.")
	}
	for i, step := range steps {
		c.ui.say("")
		c.ui.titled(bold, fmt.Sprintf("Step %d", i+1), step.What)
		c.ui.field(c.ui.out, "Why", step.Why)
		c.ui.field(c.ui.out, "Price", step.Price)
		for _, file := range step.Files {
			if !c.DryRun {
				c.ui.field(c.ui.out, map[bool]string{true: "Remove", false: "Write"}[file.New == nil], file.Path)
				continue
			}
			for line := range strings.Lines(file.Diff()) {
				c.ui.say("%s", strings.TrimSuffix(line, "\n"))
			}
		}
	}
	if len(steps) > 0 {
		c.ui.say("")
	}
}

// Confirm implements setup.Console.
func (c *csiSetup) Confirm() error {
	err := c.ui.confirm("Go ahead?", c.yes || setup.Finishes())
	if err == nil {
		c.confirmed()
	}
	return err
}

// Progress implements setup.Console.
func (c *csiSetup) Progress(format string, args ...any) { c.ui.say(format, args...) }

// Secret implements setup.Console.
func (c *csiSetup) Secret(prompt string) string {
	if !isTerminal(c.ui.in) {
		return ""
	}
	fmt.Fprintf(c.ui.err, "%s: ", text.Printable(prompt))
	secret, _ := term.ReadPassword(int(c.ui.in.Fd())) // no answer is none
	fmt.Fprintln(c.ui.err)
	return string(secret)
}
