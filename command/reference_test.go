package command

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var update = flag.Bool("update", false, "write the command reference anew")

const referenceHead = `# Commands

<!-- Made from the commands' own help, by "make docs". -->

Every other command goes to your stock ` + "`nomad`" + ` unchanged, but takes a node's name wherever it wants an ID.
` + "`job run`, `job plan` and `job validate`" + ` first [warn of a job that cannot work with its volumes](findings.md#before-a-job-runs).
A command works with or without a watcher, by the same rules, unless its help says otherwise.
`

// helps gives our own part of each command's help.
func helps() map[string]string {
	all := map[string]string{"agent": agentHelp()}
	for name, c := range commands(meta{ui: &console{}}) {
		if !slices.Contains([]string{"csi", "csi config", "csi version", "stop", "volume create"}, name) {
			all[name] = c.Help()
		}
	}
	for name, text := range all {
		text, _, _ = strings.Cut(text, stocksPart)
		text, _, _ = strings.Cut(text, "\n\nGeneral Options:")
		all[name] = text
	}
	return all
}

func TestTheReferenceIsTheHelp(t *testing.T) {
	page, all := referenceHead, helps()
	for _, name := range slices.Sorted(maps.Keys(all)) {
		page += fmt.Sprintf("\n## %s\n\n```text\n%s\n```\n", strings.Replace(name, "volume register", "volume register, volume create", 1), all[name])
	}
	page += "\n## General options\n\n```text\n" + strings.Trim(strings.TrimPrefix(generalHelp, "\nGeneral Options:"), "\n") + "\n```\n"
	const path = "../docs/reference/commands.md"
	if *update {
		require.NoError(t, os.WriteFile(path, []byte(page), 0o644))
	}
	written, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, page, string(written), `run "make docs"`)
}

func TestHelpHasAnExampleAndEachOwnFlagBeforeTheGeneralOnes(t *testing.T) {
	general := namesOf((&meta{ui: &console{}}).flagSet())
	for name, text := range helps() {
		require.Contains(t, text, "Examples:\n\n  $ ", name)
		if c := commands(meta{ui: &console{}})[name]; c != nil {
			for _, own := range c.flagNames() {
				require.True(t, slices.Contains(general, own) || strings.Contains(text, " "+own), "%s %s", name, own)
			}
		}
	}
}

func TestNearMisses(t *testing.T) {
	ours := commands(meta{ui: &console{}})
	for line, want := range map[string]string{
		"doctor": "csi doctor", "doctr -json": "csi doctor", "setup": "csi setup", "setup -yes": "csi setup", "drill -node a": "csi drill", "protection": "csi protection",
		"csi doktor": "csi doctor", "csi stauts": "csi status", "csi detach db": "volume detach", "csi volume status db": "volume status", "detach db": "volume detach",
		"drain a": "node drain", "out-of-service a": "node out-of-service", "node out-of-servce a": "node out-of-service", "volume doctor": "csi doctor",
	} {
		require.Equal(t, want, meant(ours, strings.Fields(line)), line)
	}
	const stock = "acl action agent agent-info alloc check config debug deployment eval event exec fmt fs init inspect job keygen keyring license login logs monitor " +
		"namespace node operator plan plugin quota recommendation run scaling sentinel server service status stop system tls ui validate var version volume csi"
	for _, line := range append(strings.Fields(stock), "", "setup consul", "setup -help", "csi doctor", "csi config validate", "node status a", "node pool list", "node meta read",
		"node eligibility", "node config", "node purge a", "node identity", "node intro", "volume init", "volume snapshot list", "volume deregister a", "volume claim list") {
		require.Empty(t, meant(ours, strings.Fields(line)), line)
	}
}
