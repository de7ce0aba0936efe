package http

import (
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/events"
	"github.com/nomad-csi/nomad-csi/nomad/operations"
	sim "github.com/nomad-csi/nomad-csi/nomad/simtest"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher"
)

// site is a watcher's API in memory. The token "weak" may not write, and "slow" takes a minute to resolve.
type site struct {
	*sim.Story
	*api.Client
	job     *sim.Job
	handler http.Handler
	slow    atomic.Int32
}

func (s *site) RoundTrip(r *http.Request) (*http.Response, error) {
	reply := httptest.NewRecorder()
	s.handler.ServeHTTP(reply, r)
	return reply.Result(), nil
}

func (s *site) send(method, path, token string) (status int, body string) {
	request, reply := httptest.NewRequest(method, path, nil), httptest.NewRecorder()
	request.Header.Set("Authorization", "Bearer "+token)
	s.Await(func(context.Context) { s.handler.ServeHTTP(reply, request) })
	return reply.Code, reply.Body.String()
}

// withHeldClaim serves a region in which the node of a share's writer has died.
func withHeldClaim(t *testing.T, plot func(*site)) {
	sim.Tell(t, "held", sim.Options{}, func(story *sim.Story) {
		s, metrics := &site{Story: story, job: story.Start(1, sim.Job{Plugin: &sim.Plugin{Kind: sim.Share}})}, NewMetrics()
		watcher := s.Watch(func(o *volumewatcher.Options) { o.Events = events.All(o.Events, metrics.Count) })
		s.Client = &api.Client{HTTP: &http.Client{Transport: s}}
		s.handler = Routes{
			Operator: func(_ context.Context, token, _ string) (*operations.Operator, error) {
				if token == "slow" {
					s.slow.Add(1)
					time.Sleep(time.Minute)
				}
				return watcher.Caller(sim.Rights{NoReleases: token == "weak", NoRecordWrites: token == "weak"}), nil
			},
			Metrics: metrics.Handler(watcher.Status, func(ctx context.Context) (*api.Protection, error) {
				return watcher.Caller(sim.Rights{}).Protection(ctx, "")
			}),
			Health: func() api.Health { return api.Health{Blind: !watcher.Status().BlindSince.IsZero()} },
			Proxy:  http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTeapot) }),
		}.Handler()
		s.Dies(s.Victim)
		plot(s)
	})
}

func TestStatusCodes(t *testing.T) {
	withHeldClaim(t, func(s *site) {
		mark := "/v1/node/" + s.Victim.NodeID() + "/out-of-service"
		for _, c := range []struct {
			method, path, token string
			status              int
			says                string
		}{
			{"GET", "/v1/volume/csi/j/claims?match=prefix", "", 200, `"j0"`},
			{"GET", "/v1/volume/csi/j/claims", "", 404, "j0"},
			{"GET", "/v1/csi/blockers", "", 200, `"j0"`},
			{"GET", "/v1/csi/plugins?prefix=sh", "", 200, `"share"`},
			{"DELETE", "/v1/plugin/csi/share", "", 409, "was not removed"},
			{"DELETE", "/v1/volume/csi/j0/detach", "", 409, "Run: nomad-csi"},
			{"DELETE", "/v1/volume/csi/j0/detach?force=true&dry_run=true", "", 409, "Nothing was written"},
			{"DELETE", "/v1/volume/csi/j0/detach?force=true&accept=other", "", 409, "Nothing was written"},
			{"DELETE", "/v1/volume/csi/j0/detach?force=maybe", "", 400, "true or false"},
			{"DELETE", "/v1/volume/csi/j0/detach?wait=1h", "", 400, "up to 5m"},
			{"DELETE", "/v1/volume/csi/j0/detach?force=true", "weak", 403, ""},
			{"DELETE", "/v1/volume/csi/j0/delete", "", 409, "nothing was deleted"},
			{"DELETE", "/v1/volume/csi/other/delete", "", http.StatusTeapot, ""},
			{"PUT", mark, "weak", 403, ""},
			{"PUT", mark + "?dry_run=true", "", 200, `"Marked":false`},
			{"PUT", "/v1/csi/pause", "weak", 403, ""},
			{"GET", "/v1/csi/overview", "", 200, `"ID":"j0","PluginID":"share","Verdict":"held"`},
			{"GET", "/v1/csi/findings?sparing=often", "", 400, "true or false"},
			{"GET", "/v1/csi/status", "", 200, `"Cause":"its volume is locked by unreachable host-0"`},
			{"GET", "/v1/volume/csi/-/claims?id=j0", "", 200, `"j0"`},
			{"PUT", mark + "?accept=other", "", 200, `"Status":"unconfirmed"`},
			{"GET", "/v1/csi/health", "", 200, ""},
			{"GET", "/csi/", "", 200, "app.js"},
			{"GET", "/v1/jobs", "", http.StatusTeapot, ""},
		} {
			status, body := s.send(c.method, c.path, c.token)
			s.Equal(c.status, status, "%v: %s", c, body)
			s.Contains(body, c.says, c)
		}
		s.Equal(1, s.job.Claims())
		s.Do(func() { s.ReadsFail = true })
		status, _ := s.send("GET", "/v1/csi/findings", "")
		s.Equal(http.StatusBadGateway, status)
		s.Pass(3 * time.Second)
		status, _ = s.send("GET", "/v1/csi/health", "")
		s.Equal(http.StatusServiceUnavailable, status)
		s.True(sim.Ask(s.Story, s.Health).Blind)
	})
}

func TestAnActionRunsToItsEndWhenItsCallerGoesAway(t *testing.T) {
	withHeldClaim(t, func(s *site) {
		s.Forcing(2 * time.Minute)
		s.Await(func(ctx context.Context) {
			ctx, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			request := httptest.NewRequestWithContext(ctx, "DELETE", "/v1/volume/csi/j0/detach?force=true", nil)
			request.Header.Set("X-Nomad-Token", "slow")
			s.handler.ServeHTTP(httptest.NewRecorder(), request)
		})
		s.AllRunWithin(time.Minute)
	})
}

func TestTheClientGetsRefusalsAsReplies(t *testing.T) {
	withHeldClaim(t, func(s *site) {
		release := sim.Ask(s.Story, func(ctx context.Context) (*api.Release, error) {
			return s.Client.Detach(ctx, "j0", api.DetachOptions{})
		})
		s.Equal(api.StatusHeld, release.Status)
		s.True(sim.Ask(s.Story, s.Pause).Paused)
		s.False(sim.Ask(s.Story, s.Resume).Paused)
		s.Empty(sim.Ask(s.Story, s.Fix).Fixed)
		for _, change := range []func(context.Context, string) (*api.OutOfService, error){s.MarkOutOfService, s.UndoOutOfService} {
			sim.Ask(s.Story, func(ctx context.Context) (*api.OutOfService, error) { return change(ctx, s.Victim.NodeID()) })
		}
		s.AllRunWithin(3 * time.Second)
		s.Equal(1, sim.Ask(s.Story, s.Findings).Volumes)
	})
}

func TestACrowdOfReadersLeavesRoomForARelease(t *testing.T) {
	withHeldClaim(t, func(s *site) {
		reader := &api.Client{HTTP: s.HTTP, Token: "slow"}
		for range 100 {
			s.Go(func(ctx context.Context) { _, _ = reader.Findings(ctx) })
		}
		status, _ := s.send("PUT", "/v1/node/"+s.Victim.NodeID()+"/out-of-service", "")
		s.Equal(http.StatusOK, status)
		s.EqualValues(maxReports, s.slow.Load())
	})
}

func TestReleasedMetricsAreStillServed(t *testing.T) {
	withHeldClaim(t, func(s *site) {
		released, err := os.ReadFile("testdata/metrics-0.1.0.txt")
		s.NoError(err)
		_, served := s.send("GET", "/v1/csi/metrics", "")
		for line := range strings.Lines(string(released)) {
			s.Contains(served, line)
		}
		s.Regexp(`nomad_csi_held_claims\{reason="[a-z-]+"\} 1`, served)
	})
}

func TestAnotherOriginCanNeitherWriteNorFrameThePage(t *testing.T) {
	withHeldClaim(t, func(s *site) {
		from := func(site, method, path string) *httptest.ResponseRecorder {
			request, reply := httptest.NewRequest(method, path, nil), httptest.NewRecorder()
			request.Header.Set("Sec-Fetch-Site", site)
			s.Await(func(context.Context) { s.handler.ServeHTTP(reply, request) })
			return reply
		}
		s.Equal(http.StatusForbidden, from("same-site", "PUT", "/v1/csi/pause").Code)
		s.Equal(http.StatusForbidden, from("cross-site", "POST", "/v1/jobs").Code)
		s.Equal(http.StatusOK, from("same-origin", "PUT", "/v1/csi/pause").Code)
		s.Contains(from("cross-site", "GET", "/csi/").Header().Get("Content-Security-Policy"), "frame-ancestors 'none'")
	})
}

func TestAnOpenPageSparesTheStorage(t *testing.T) {
	withHeldClaim(t, func(s *site) {
		s.Start(1, sim.Job{Plugin: &sim.Plugin{Kind: sim.SAN}, On: s.Second})
		s.Pass(10 * time.Minute)
		listings := func(query string) int {
			before := s.Listings
			for range 10 {
				s.send("GET", "/v1/csi/findings"+query, "")
				s.Pass(11 * time.Second)
			}
			return s.Listings - before
		}
		s.LessOrEqual(listings("?sparing=true"), 2)
		s.Greater(listings(""), 5)
	})
}
