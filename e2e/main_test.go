// Package e2e proves nomad-csi against real Nomad processes. Each scenario runs in a sandbox of its
// own: the test starts this test binary again inside one, for that scenario alone.
package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-version"
	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/e2e/checker"
	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/sandbox"
)

const fenceDummy = "/usr/sbin/fence_dummy"

var tools cluster.Tools

func TestMain(m *testing.M) {
	code, err := run(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

func run(m *testing.M) (code int, err error) {
	if sandbox.Inside() {
		if err := sandbox.Prepare(); err != nil {
			return 0, err
		}
		if tools, err = cluster.InheritedTools(); err != nil {
			return 0, err
		}
		return m.Run(), nil
	}
	if err := sandbox.Check(); err != nil {
		return 0, err
	}
	dir, err := os.MkdirTemp("", "nomad-csi-e2e-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(dir)
	if tools, err = cluster.BuildTools(context.Background(), dir); err != nil {
		return 0, err
	}
	if err := addOutsideChecks(dir); err != nil {
		return 0, err
	}
	return m.Run(), nil
}

// addOutsideChecks gets the programs of others that the scenarios check us against.
func addOutsideChecks(dir string) error {
	if _, err := os.Stat(fenceDummy); err != nil {
		return fmt.Errorf("the tests need %s: install the fence-agents package", fenceDummy)
	}
	if _, err := exec.LookPath("chromium"); err != nil {
		return errors.New("the tests need a browser: install the chromium package")
	}
	if err := errors.Join(cluster.GetDocker(), cluster.GetPodman()); err != nil {
		return err
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return err
	}
	for name, source := range map[string]string{
		"csi-sanity":  "github.com/kubernetes-csi/csi-test/v5/cmd/csi-sanity@v5.6.0",
		"mock-driver": "github.com/kubernetes-csi/csi-test/v4/cmd/mock-driver@v4.2.0",
	} {
		path := filepath.Join(cache, "nomad-csi", "static", name)
		if _, err := os.Stat(path); err != nil {
			install := exec.Command("go", "install", source)
			install.Env = append(os.Environ(), "CGO_ENABLED=0", "GOBIN="+filepath.Dir(path))
			if out, err := install.CombinedOutput(); err != nil {
				return fmt.Errorf("go install %s: %w\n%s", source, err, out)
			}
		}
		if err := os.Symlink(path, filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	return nil
}

// rerun runs part of this test binary in a new sandbox.
func rerun(env []string, args ...string) (string, error) {
	var output strings.Builder
	cmd := exec.Command(os.Args[0], args...)
	cmd.Env = append(append(os.Environ(), env...), tools.Setting())
	cmd.Stdout, cmd.Stderr = &output, &output
	err := sandbox.Run(cmd)
	return output.String(), err
}

// exactly is the pattern that selects one test or benchmark.
func exactly(name string) string {
	return "^" + strings.ReplaceAll(regexp.QuoteMeta(name), "/", "$/^") + "$"
}

// isolated runs the body in a sandbox, in parallel with other tests.
func isolated(t *testing.T, body func()) {
	t.Helper()
	if sandbox.Inside() {
		defer printLogsOnFailure(t)
		body()
		return
	}
	t.Parallel()
	output, err := rerun(nil, "-test.v", "-test.run", exactly(t.Name()))
	if err != nil || !strings.Contains(output, "--- PASS: "+t.Name()+" ") {
		t.Fatalf("on Nomad %s: %v\n%s", tools.Release, err, output)
	}
	if os.Getenv("E2E_VERBOSE") != "" {
		t.Log(output)
	}
	for _, line := range reported(output) {
		fmt.Println(line)
	}
}

// reportMark starts a line that a sandbox prints for its parent.
const reportMark = "REPORT "

func reported(output string) []string {
	var lines []string
	for line := range strings.Lines(output) {
		if rest, ok := strings.CutPrefix(line, reportMark); ok {
			lines = append(lines, strings.TrimSpace(rest))
		}
	}
	return lines
}

// needs skips a scenario on a release that lacks what it is about. In CI that is a failure.
func needs(t *testing.T, release, feature string) {
	t.Helper()
	if version.Must(version.NewVersion(tools.Release)).GreaterThanOrEqual(version.Must(version.NewVersion(release))) {
		return
	}
	if os.Getenv("CI") != "" {
		t.Fatalf("Nomad %s has no %s, and CI skips nothing", tools.Release, feature)
	}
	t.Skipf("Nomad %s has no %s", tools.Release, feature)
}

// lab is a cluster under test.
type lab struct {
	*cluster.Cluster
	*require.Assertions
	// expected is the damage that the scenario sets out to show.
	expected []checker.Harm
	// anyDamage is for a race of stock's, whose harm goes on growing.
	anyDamage bool
	// unknowable is for a scenario whose journals show what the status cannot go by, such as a task that waits for a file lock.
	unknowable bool
}

// scenario runs the body against a new cluster, then the checker. It also holds all that the status has said to the journals.
func scenario(t *testing.T, options cluster.Options, body func(c *lab)) {
	t.Helper()
	isolated(t, func() {
		c := &lab{Cluster: cluster.Start(t, tools, options), Assertions: require.New(t)}
		samples := c.watchStatus()
		body(c)
		if lies := c.lies(samples()); !c.unknowable {
			c.Empty(lies)
		}
		if c.anyDamage {
			return
		}
		var found []checker.Harm
		damage := c.Damage()
		for _, violation := range damage {
			found = append(found, violation.Harm)
		}
		c.Equal(c.expected, found, "the checker found %v", damage)
	})
}

func printLogsOnFailure(t testing.TB) {
	if dir := os.Getenv("E2E_LOGS"); dir != "" {
		kept := filepath.Join(dir, t.Name(), time.Now().Format("150405.000"))
		require.NoError(t, os.MkdirAll(kept, 0o755))
		cluster.Command{Argv: []string{"cp", "-rL", cluster.LogDir + "/.", kept}}.Run()
	}
	if !t.Failed() && os.Getenv("E2E_VERBOSE") == "" {
		return
	}
	logs, _ := filepath.Glob(cluster.LogDir + "/*.log") // the pattern is valid
	for _, path := range logs {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		lines := strings.Split(string(text), "\n")
		t.Logf("the end of %s:\n%s", filepath.Base(path), strings.Join(lines[max(0, len(lines)-25):], "\n"))
	}
}
