package notify

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/events"
)

// mostQueued is how many messages wait for one endpoint. Later ones are dropped.
const mostQueued = 128

// Notifier sends to each endpoint in order, and apart from the others.
type Notifier struct {
	endpoints []Endpoint
	queues    []chan Message
	page      string
	// report hears the outcome of each try, which is nil for a success.
	report func(ctx context.Context, name string, fault error)
}

// New returns a notifier that has not started. Its messages link to the page at that URL, unless it is empty.
func New(endpoints []Endpoint, page string, report func(ctx context.Context, name string, fault error)) *Notifier {
	n := &Notifier{endpoints: endpoints, page: page, report: report}
	for range endpoints {
		n.queues = append(n.queues, make(chan Message, mostQueued))
	}
	return n
}

// Hear is an events.Sink. It never waits.
func (n *Notifier) Hear(e events.Event) {
	m, wanted := messageFor(e, n.page)
	for i, endpoint := range n.endpoints {
		if wanted && m.Severity.reaches(endpoint.MinSeverity) {
			select {
			case n.queues[i] <- m:
			default: // the endpoint has failed for long, and that is reported
			}
		}
	}
}

// Run sends until the context ends.
func (n *Notifier) Run(ctx context.Context) {
	var senders sync.WaitGroup
	defer senders.Wait()
	for i, endpoint := range n.endpoints {
		senders.Go(func() {
			for {
				select {
				case <-ctx.Done():
					return
				case m := <-n.queues[i]:
					_ = n.send(ctx, endpoint, m, retries) // each try is reported
				}
			}
		})
	}
}

func (n *Notifier) send(ctx context.Context, endpoint Endpoint, m Message, retries int) error {
	err := endpoint.send(ctx, m, retries, func(fault error) { n.report(ctx, endpoint.Name, fault) })
	if err == nil {
		n.report(ctx, endpoint.Name, nil)
	}
	return err
}

// ErrNoEndpoint means that the config has no such block.
var ErrNoEndpoint = errors.New("the config has no notify block")

// SendTest tries once at the endpoint of that name or, given "", at all.
func (n *Notifier) SendTest(ctx context.Context, name string, dryRun bool) ([]api.Delivery, error) {
	chosen := slices.DeleteFunc(slices.Clone(n.endpoints), func(e Endpoint) bool { return name != "" && e.Name != name })
	if len(chosen) == 0 && name != "" {
		return nil, fmt.Errorf("%w named %q", ErrNoEndpoint, name)
	} else if len(chosen) == 0 {
		return nil, ErrNoEndpoint
	}
	m := Message{Topic: Test, Severity: Info, At: time.Now().UTC(), Title: "A test", Text: "This is a test message from nomad-csi.", URL: n.page}
	deliveries := make([]api.Delivery, len(chosen))
	var sends sync.WaitGroup
	for i, endpoint := range chosen {
		if deliveries[i].Name = endpoint.Name; !dryRun {
			sends.Go(func() {
				if err := n.send(ctx, endpoint, m, 0); err != nil {
					deliveries[i].Failure = err.Error()
				}
			})
		}
	}
	sends.Wait()
	return deliveries, nil
}
