package agent

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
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

func TestAReloadTakesOnlyAConfigThatWorks(t *testing.T) {
	var ports []net.Listener
	for range 3 {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		ports = append(ports, listener)
	}
	defer ports[2].Close()
	require.NoError(t, errors.Join(ports[0].Close(), ports[1].Close()))
	path, logged := filepath.Join(t.TempDir(), "config.hcl"), filepath.Join(t.TempDir(), "log")
	log, err := os.Create(logged)
	require.NoError(t, err)
	defer log.Close()
	listen := func(i int) string { return fmt.Sprintf("api { listen = %q }\n", ports[i].Addr()) }
	require.NoError(t, os.WriteFile(path, []byte(listen(0)), 0o600))

	ctx, stop := context.WithCancel(t.Context())
	hangups, ended := make(chan os.Signal), make(chan error)
	go func() {
		ended <- runReloading(ctx, hangups, func() (Watch, error) {
			file, err := config.Load(path)
			if err != nil {
				return Watch{}, err
			}
			return Watch{Config: file, Connection: file.Nomad.Or(rpc.Config{Address: "http://" + ports[2].Addr().String()}), Log: hclog.New(&hclog.LoggerOptions{Output: log})}, nil
		})
	}()
	serves := func(i, refusals int) {
		require.Eventually(t, func() bool {
			text, _ := os.ReadFile(logged)
			_, err := (&api.Client{Address: "http://" + ports[i].Addr().String()}).Health(ctx)
			return err == nil && strings.Count(string(text), "keeping the old config") == refusals
		}, time.Minute, 10*time.Millisecond)
	}
	serves(0, 0)
	for refusals, text := range []string{listen(1), "api {", listen(0) + `nomad { token_file = "absent" }`, `api { listen = "192.0.2.1:4649" }`} {
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		hangups <- syscall.SIGHUP
		serves(1, refusals)
	}
	stop()
	require.NoError(t, <-ended)
}
