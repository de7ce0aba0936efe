package notify

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/nomad/events"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

type post struct {
	header http.Header
	body   string
}

// listen runs a notifier whose endpoint refuses so many tries first.
func listen(t *testing.T, endpoint Endpoint, refusals int32) (n *Notifier, posts chan post, outcomes chan error) {
	posts, outcomes = make(chan post, 10), make(chan error, 10)
	var tries atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if tries.Add(1) <= refusals {
			http.Error(w, "nothing at "+r.URL.Path, http.StatusBadGateway)
			return
		}
		body, _ := io.ReadAll(r.Body)
		posts <- post{r.Header, string(body)}
	}))
	t.Cleanup(server.Close)
	endpoint.URL = server.URL + "/hunter2"
	n = New([]Endpoint{endpoint}, "http://pi/csi/", func(_ context.Context, _ string, fault error) { outcomes <- fault })
	go n.Run(t.Context())
	return n, posts, outcomes
}

func silent(volumes int) events.Event {
	e := events.Event{Kind: events.NodeSilent, Node: &structs.Node{ID: "n1", Name: "<!channel>\r\nClick: x"}}
	for i := range volumes {
		e.Volumes = append(e.Volumes, structs.Key{Namespace: "default", ID: fmt.Sprint("v", i)})
	}
	return e
}

func TestNamesStayTextInEachFormat(t *testing.T) {
	for format, want := range map[Format]string{
		JSON: `"Topic":"failover","Severity":"warning"`, Slack: `\u0026lt;!channel\u0026gt;`, Ntfy: `Node "<!channel>\r\nClick: x" has fallen silent`,
	} {
		n, posts, _ := listen(t, Endpoint{Format: format, Headers: map[string]string{"Authorization": "Bearer abc"}}, 0)
		n.Hear(silent(200))
		got := <-posts
		require.Contains(t, got.body, want)
		require.Contains(t, got.body, "200 volumes")
		require.Contains(t, got.body+got.header.Get("Click"), "http://pi/csi/#/history?node=n1")
		require.Equal(t, "Bearer abc", got.header.Get("Authorization"))
		require.NotContains(t, fmt.Sprint(got.header), "channel")
	}
}

func TestOnlyWhatIsSevereEnoughIsSent(t *testing.T) {
	n, posts, _ := listen(t, Endpoint{MinSeverity: Critical}, 0)
	for _, kind := range []events.Kind{events.NodeSilent, events.Released, events.Recovered, events.NeedsPerson} {
		e := silent(1)
		e.Kind = kind
		n.Hear(e)
	}
	require.Contains(t, (<-posts).body, "needs-person")
}

func TestAFailureIsRetriedAndKeepsTheURLSecret(t *testing.T) {
	n, posts, outcomes := listen(t, Endpoint{}, 1)
	n.Hear(silent(1))
	require.EqualError(t, <-outcomes, "it answers 502 Bad Gateway")
	require.NoError(t, <-outcomes)
	require.Len(t, posts, 1)
}

func TestHearingNeverWaits(t *testing.T) {
	n := New([]Endpoint{{}}, "", nil)
	for range 2 * mostQueued {
		n.Hear(silent(1))
	}
	require.Len(t, n.queues[0], mostQueued)
}

func TestSendTest(t *testing.T) {
	n, posts, _ := listen(t, Endpoint{Name: "ops", MinSeverity: Critical}, 0)
	_, err := n.SendTest(t.Context(), "other", false)
	require.ErrorIs(t, err, ErrNoEndpoint)
	for sent, dryRun := range []bool{true, false} {
		deliveries, err := n.SendTest(t.Context(), "ops", dryRun)
		require.NoError(t, err)
		require.Empty(t, deliveries[0].Failure)
		require.Len(t, posts, sent)
	}
}
