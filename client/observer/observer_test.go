package observer

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/helper/backoff"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// world is a machine and its servers.
type world struct {
	mu       sync.Mutex
	node     structs.Node
	troubles []structs.Trouble
	listed   []string
	surveys  error
	reports  int
}

func (w *world) Look() ([]structs.Trouble, []Use, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.troubles, []Use{{"a", "db"}}, nil
}

func (w *world) Survey() (structs.Answer, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return structs.Answer{}, w.surveys
}

func (*world) FindServers(context.Context) ([]string, error) { return []string{"dead", "alive"}, nil }

func (w *world) Node(ctx context.Context, server string, _ uint64, wait time.Duration) (*structs.Node, error) {
	if backoff.Sleep(ctx, wait); server == "dead" {
		return nil, rpc.ErrUnreachable
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return new(w.node), nil
}

func (w *world) Allocs(context.Context, string, uint64, time.Duration) ([]string, uint64, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.listed, 0, nil
}

func (w *world) Report(_ context.Context, _, _ string, report structs.Report) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.node.Report, w.reports = &report, w.reports+1
	return nil
}

func (w *world) after(change func()) (report structs.Report, reports int) {
	w.mu.Lock()
	change()
	w.mu.Unlock()
	time.Sleep(3 * checkEvery)
	w.mu.Lock()
	defer w.mu.Unlock()
	return *w.node.Report, w.reports
}

func TestTheReportIsWrittenOnlyWhenItIsNotTrue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{node: structs.Node{Status: structs.NodeReady}, listed: []string{"a"}}
		go (&Observer{Machine: w, Nomad: w, Log: hclog.NewNullLogger()}).Run(t.Context())
		expect := func(name string, change func(), want structs.Report, reports int) {
			got, n := w.after(change)
			require.Equal(t, want, got, name)
			require.Equal(t, reports, n, name)
		}
		dead := structs.Report{Troubles: []structs.Trouble{{Alloc: "a", Volume: "db", Fault: structs.MountDead}}}
		expect("at its start", func() {}, structs.Report{}, 1)
		expect("nothing happens", func() {}, structs.Report{}, 1)
		expect("a mount dies", func() { w.troubles = dead.Troubles }, dead, 2)
		expect("a snapshot is restored", func() { w.node.Report = &structs.Report{} }, dead, 3)
		expect("a silent node's events are left alone", func() { w.troubles, w.node.Status = nil, structs.NodeDown }, dead, 3)
		expect("the mount has gone", func() { w.node.Status = structs.NodeReady }, structs.Report{}, 4)
		expect("a survey fails", func() { w.node.Question, w.surveys = "q", errors.New("no") }, structs.Report{}, 4)
		answered := structs.Report{Answer: structs.Answer{Question: "q"}}
		expect("and then works", func() { w.surveys = nil }, answered, 5)
		answered.Troubles = []structs.Trouble{{Alloc: "a", Volume: "db", Fault: structs.MountForgotten}}
		expect("the servers forget its task", func() { w.listed = nil }, answered, 6)
	})
}

type cutter struct {
	*world
	accepted map[string]bool
	cuts     []time.Duration
}

func (c *cutter) Accept(order structs.CutOrder) bool {
	defer func() { c.accepted[order.Alloc] = true }()
	return !c.accepted[order.Alloc]
}

func (c *cutter) Cut(_ context.Context, length time.Duration) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cuts = append(c.cuts, length)
	return errors.New("no nftables")
}

func TestACutIsMadeOnceAndOnlyForATaskOfThisNode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{node: structs.Node{Status: structs.NodeReady}, listed: []string{"a"}}
		c := &cutter{world: w, accepted: map[string]bool{}}
		go (&Observer{Machine: w, Nomad: w, Cutter: c, Log: hclog.NewNullLogger()}).Run(t.Context())
		for _, order := range []string{"elsewhere 30", "a 601", "a -1"} {
			report, _ := w.after(func() { w.node.Cut = structs.ParseCutOrder(order) })
			require.Zero(t, report.Cut)
		}
		report, _ := w.after(func() { w.node.Cut = structs.ParseCutOrder("a 30") })
		require.Equal(t, structs.CutReport{Alloc: "a", Failure: "no nftables"}, report.Cut)
		require.Equal(t, []time.Duration{30 * time.Second}, c.cuts)
	})
}
