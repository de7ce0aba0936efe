package e2e

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/sandbox"
)

// trial is a measurement on a cluster of its own.
type trial struct {
	name string
	// row pools its figures with those of other trials. It defaults to the name.
	row     string
	runs    int
	options cluster.Options
	// idle marks a trial that only waits on Nomad's timers, and so can run beside the others.
	idle    bool
	measure func(c *lab)
	// own stands in for options and measure, in a trial that makes its cluster itself. Such trials start in waves.
	own func()
}

const trialSetting = "BENCH_TRIAL"

// report hands a figure to the parent. Its name ends with its unit.
func report(name string, value float64) { fmt.Printf("%s%s=%g\n", reportMark, name, value) }

func reportTime(name string, d time.Duration) { report(name+", s", d.Seconds()) }

// measure runs each trial in sandboxes, and prints the median and range of every figure. At
// most so many trials that are not idle run together.
func measure(b *testing.B, together int, trials ...trial) {
	if sandbox.Inside() {
		defer printLogsOnFailure(b)
		t := trials[slices.IndexFunc(trials, func(t trial) bool { return t.name == os.Getenv(trialSetting) })]
		if t.own != nil {
			t.own()
		} else {
			t.measure(&lab{Cluster: cluster.Start(b, tools, t.options), Assertions: require.New(b)})
		}
		return
	}
	var mu sync.Mutex
	figures := map[string][]float64{}
	var idle, busy errgroup.Group
	busy.SetLimit(together)
	started := 0
	for _, t := range trials {
		for range t.runs {
			if started++; t.own != nil && started%together == 1 {
				_ = busy.Wait() // the last wait has the error
			}
			map[bool]*errgroup.Group{true: &idle, false: &busy}[t.idle].Go(func() error {
				output, err := rerun([]string{trialSetting + "=" + t.name}, "-test.run", "^$", "-test.benchtime", "1x", "-test.bench", exactly(b.Name()))
				if err != nil {
					return fmt.Errorf("%s: %w\n%s", t.name, err, output)
				}
				mu.Lock()
				defer mu.Unlock()
				for _, line := range reported(output) {
					name, text, _ := strings.Cut(line, "=")
					value, err := strconv.ParseFloat(text, 64)
					if err != nil {
						return err
					}
					key := cmp.Or(t.row, t.name) + "\t" + name
					figures[key] = append(figures[key], value)
				}
				return nil
			})
		}
	}
	busyErr, idleErr := busy.Wait(), idle.Wait()
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "Nomad %s\t\tmedian\trange\truns\n", tools.Release)
	for _, name := range slices.Sorted(maps.Keys(figures)) {
		values := slices.Sorted(slices.Values(figures[name]))
		fmt.Fprintf(table, "%s\t%.3f\t%.3f to %.3f\t%d\n", name, (values[len(values)/2]+values[(len(values)-1)/2])/2, values[0], values[len(values)-1], len(values))
	}
	require.NoError(b, table.Flush())
	require.NoError(b, busyErr)
	require.NoError(b, idleErr)
}
