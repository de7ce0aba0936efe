package agent

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/command/agent/config"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
)

func watchOf(address, listen string) Watch {
	return Watch{Config: &config.Config{API: config.API{Listen: listen}}, Connection: rpc.Config{Address: address}, Log: hclog.NewNullLogger()}
}

func TestAWatcherWillNotProxyToItself(t *testing.T) {
	require.ErrorContains(t, watchOf("http://localhost:4649", "0.0.0.0:4649").run(t.Context(), reloads{}), "where the watcher itself listens")
	require.False(t, pointsAt("localhost:4646", "0.0.0.0:4649"))
}

func TestTheAPIIsServedWhileNomadIsOfNoUse(t *testing.T) {
	nomad := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTeapot) }))
	defer nomad.Close()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	watch, client := watchOf(nomad.URL, taken.Addr().String()), &api.Client{Address: "http://" + taken.Addr().String()}
	require.ErrorContains(t, watch.run(t.Context(), reloads{}), "stop the watcher that has the port")
	require.NoError(t, taken.Close())

	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- watch.run(ctx, reloads{}) }()
	require.Eventually(t, func() bool {
		health, err := client.Health(ctx)
		return err == nil && health.Product == api.Product && health.LastSync.IsZero()
	}, time.Minute, 10*time.Millisecond)
	_, err = client.Findings(ctx)
	require.Error(t, err)
	proxied, err := http.Get(client.Address + "/v1/jobs")
	require.NoError(t, err)
	defer proxied.Body.Close()
	require.Equal(t, http.StatusTeapot, proxied.StatusCode)
	stop()
	require.NoError(t, <-ended)
}
