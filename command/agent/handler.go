// Package agent runs the watcher with its HTTP API, alone or beside a stock agent.
package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/command/agent/config"
	"github.com/nomad-csi/nomad-csi/nomad/doctor"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher"
)

const (
	// maxBody is small because none of our routes reads a body.
	maxBody = 64 << 10
	// routeTimeout covers the longest wait and a plugin call that began at its end.
	routeTimeout = maxWait + 3*time.Minute
)

// handler serves our routes. A request is decided on an engine's view, written with the caller's
// token, and answered with what that token may read.
type handler struct {
	nomad  *rpc.Client
	engine *volumewatcher.Engine
	proxy  http.Handler
}

// NewOneOff returns the API for a command's own process. Without a config file it takes its rules
// from the watcher's records.
func NewOneOff(nomad *rpc.Client, c *config.Config, hasFile bool) http.Handler {
	rules := c.Rules
	rules.OneOff, rules.Inherit = true, !hasFile
	return (&handler{nomad: nomad, engine: volumewatcher.NewEngine(nomad, rules, fencers(c)), proxy: newProxy(nomad)}).routes()
}

func fencers(c *config.Config) map[string]volumewatcher.Fencer {
	all := map[string]volumewatcher.Fencer{}
	for name, agent := range c.Fences {
		all[name] = agent
	}
	return all
}

func (h *handler) routes() *http.ServeMux {
	mux := http.NewServeMux()
	mux.Handle("GET /v1/volume/csi/{id}/claims", serve(h, claims))
	mux.Handle("DELETE /v1/volume/csi/{id}/detach", serve(h, detach))
	mux.HandleFunc("DELETE /v1/volume/csi/{id}/delete", h.guardDelete)
	mux.Handle("GET /v1/csi/blockers", serve(h, blockers))
	mux.Handle("GET /v1/csi/plugins", serve(h, plugins))
	mux.Handle("DELETE /v1/plugin/csi/{id}", serve(h, deregisterPlugin))
	mux.Handle("PUT /v1/node/{id}/out-of-service", serve(h, markOutOfService))
	mux.Handle("DELETE /v1/node/{id}/out-of-service", serve(h, undoOutOfService))
	mux.Handle("PUT /v1/csi/pause", serve(h, pause))
	mux.Handle("DELETE /v1/csi/pause", serve(h, resume))
	mux.Handle("GET /v1/csi/findings", serve(h, findings))
	mux.Handle("PUT /v1/csi/fix", serve(h, fix))
	mux.Handle("/", h.proxy)
	return mux
}

// request is one call of a route.
type request struct {
	*http.Request
	ctx context.Context
	// caller has the caller's token, and does every write.
	caller *rpc.Client
	// repairer has the token that the engine reads with.
	repairer *rpc.Client
	engine   *volumewatcher.Engine
	viewer   *viewer
}

func (h *handler) newRequest(ctx context.Context, r *http.Request) (*request, error) {
	token := r.Header.Get("X-Nomad-Token")
	if scheme, bearer, _ := strings.Cut(r.Header.Get("Authorization"), " "); token == "" && strings.EqualFold(scheme, "Bearer") {
		token = strings.TrimSpace(bearer)
	}
	req := &request{Request: r, ctx: ctx, caller: h.nomad.As(token), repairer: h.nomad, engine: h.engine}
	own, err := h.nomad.RegionName(ctx)
	if region := r.URL.Query().Get("region"); err == nil && region != "" && region != own {
		// Nothing here has watched that region, or knows its rules.
		req.caller = req.caller.In(region)
		req.repairer, req.engine = req.caller, volumewatcher.NewEngine(req.caller, volumewatcher.Unconfigured, nil)
	}
	req.viewer = &viewer{ctx: ctx, caller: req.caller, known: map[string]bool{}}
	return req, err
}

func (r *request) query(name string) string { return r.URL.Query().Get(name) }

func (r *request) flag(name string) (bool, error) {
	on, err := strconv.ParseBool(cmp.Or(r.query(name), "false"))
	if err != nil {
		return false, refuse(http.StatusBadRequest, "%s is %q: give true or false", name, r.query(name))
	}
	return on, nil
}

func (r *request) namespace() string { return cmp.Or(r.query("namespace"), structs.DefaultNamespace) }

func (r *request) scene(d volumewatcher.Decision) doctor.Scene {
	return doctor.Scene{View: d.View, Plan: d.Plan, Config: r.engine.Config(), Now: d.Now, Viewer: r.viewer}
}

// refusal is an error with its HTTP status.
type refusal struct {
	status  int
	message string
}

func (r *refusal) Error() string { return r.message }

func refuse(status int, format string, args ...any) error {
	return &refusal{status, fmt.Sprintf(format, args...)}
}

// serve adapts a route. One that returns both a reply and a refusal sends the reply, with the
// refusal's status, to callers that asked for JSON.
func serve[Reply any](h *handler, route func(*request) (*Reply, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), routeTimeout)
		defer cancel()
		var reply *Reply
		req, err := h.newRequest(ctx, r)
		if r.ContentLength > maxBody {
			err = refuse(http.StatusRequestEntityTooLarge, "this route takes no body")
		}
		if err == nil {
			reply, err = route(req)
			if req.viewer.err != nil {
				reply, err = nil, req.viewer.err // a reply that wrongly hides things would mislead
			}
		}
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(time.Minute)) // not every writer has one
		if err != nil && (reply == nil || r.Header.Get("Accept") != api.MediaType) {
			http.Error(w, err.Error(), statusOf(err))
			return
		}
		writeJSON(w, statusOf(err), reply)
	})
}

func writeJSON[Reply any](w http.ResponseWriter, status int, reply Reply) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(reply) // the caller has gone
}

func statusOf(err error) int {
	if refused, ok := errors.AsType[*refusal](err); ok {
		return refused.status
	}
	switch {
	case err == nil:
		return http.StatusOK
	case errors.Is(err, rpc.ErrDenied), errors.Is(err, volumewatcher.ErrBlind):
		return http.StatusForbidden
	case errors.Is(err, rpc.ErrConflict):
		return http.StatusConflict
	case errors.Is(err, rpc.ErrUnreachable), errors.Is(err, rpc.ErrNoLeader):
		return http.StatusBadGateway
	}
	return http.StatusInternalServerError
}
