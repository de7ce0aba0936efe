// Package http serves the watcher's API: thin routes over package operations, and a proxy for all else.
package http

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/operations"
	"github.com/nomad-csi/nomad-csi/ui"
)

const (
	// maxBody is small because none of our routes reads a body.
	maxBody = 64 << 10
	// routeTimeout covers the longest wait and a plugin call that began at its end.
	routeTimeout = operations.MaxWait + 3*time.Minute
	// maxReports is how many requests that only read are served at once. Nomad allows one address
	// 100 connections, and a release needs some of them.
	maxReports = 4
)

// Routes serves the API.
type Routes struct {
	// Operator makes the caller with this token, in a region that may be empty.
	Operator func(ctx context.Context, token, region string) (*operations.Operator, error)
	Health   func() api.Health
	Metrics  http.Handler
	Proxy    http.Handler

	reports chan struct{}
}

// Handler returns the routes as one handler.
func (h Routes) Handler() http.Handler {
	h.reports = make(chan struct{}, maxReports)
	mux := http.NewServeMux()
	mux.Handle("GET /v1/volume/csi/{id}/claims", serve(h, claims))
	mux.Handle("DELETE /v1/volume/csi/{id}/detach", serve(h, detach))
	mux.HandleFunc("DELETE /v1/volume/csi/{id}/delete", h.guardDelete)
	mux.Handle("GET /v1/csi/blockers", serve(h, plain((*operations.Operator).Blockers)))
	mux.Handle("GET /v1/csi/plugins", serve(h, plugins))
	mux.Handle("DELETE /v1/plugin/csi/{id}", serve(h, deregisterPlugin))
	mux.Handle("GET /v1/node/{id}/csi", serve(h, nodeUse))
	mux.Handle("PUT /v1/node/{id}/out-of-service", serve(h, markOutOfService))
	mux.Handle("DELETE /v1/node/{id}/out-of-service", serve(h, undoOutOfService))
	mux.Handle("PUT /v1/csi/pause", serve(h, plain((*operations.Operator).Pause)))
	mux.Handle("DELETE /v1/csi/pause", serve(h, plain((*operations.Operator).Resume)))
	mux.Handle("GET /v1/csi/status", serve(h, status))
	mux.Handle("GET /v1/csi/caller", serve(h, plain((*operations.Operator).Identify)))
	mux.Handle("GET /v1/csi/findings", serve(h, findings))
	mux.Handle("GET /v1/csi/overview", serve(h, plain((*operations.Operator).Overview)))
	mux.Handle("GET /v1/csi/protection", serve(h, protectionOf))
	mux.Handle("GET /v1/csi/history", serve(h, history))
	mux.Handle("PUT /v1/csi/notify", serve(h, notify))
	mux.Handle("GET /v1/csi/drill", serve(h, checkDrill))
	mux.Handle("PUT /v1/csi/drill", serve(h, recordDrill))
	mux.Handle("PUT /v1/csi/fix", serve(h, fix))
	mux.HandleFunc("GET /v1/csi/health", h.health)
	mux.Handle("GET /v1/csi/metrics", h.Metrics)
	mux.Handle("GET "+ui.Path, ui.Handler())
	mux.Handle("/", h.Proxy)
	// Without ACLs, any page that the operator has open could otherwise send a write to this port.
	return timeBodies(bodyPatience, http.NewCrossOriginProtection().Handler(mux))
}

func (h Routes) health(w http.ResponseWriter, _ *http.Request) {
	health, code := h.Health(), http.StatusOK
	if health.Blind {
		code = http.StatusServiceUnavailable
	}
	writeJSON(w, code, health)
}

// idOf lets the query give the ID, since a browser cannot send "." or ".." in a path.
func idOf(r *http.Request) string { return cmp.Or(r.URL.Query().Get("id"), r.PathValue("id")) }

// accepted is nil if the request has no consent to keep to.
func accepted(r *http.Request) []string {
	if query := r.URL.Query(); query.Has("accept") {
		return strings.Split(query.Get("accept"), ",")
	}
	return nil
}

type route[Reply any] func(*operations.Operator, *http.Request) (Reply, error)

func plain[Reply any](operation func(*operations.Operator, context.Context) (Reply, error)) route[Reply] {
	return func(o *operations.Operator, r *http.Request) (Reply, error) { return operation(o, r.Context()) }
}

func claims(o *operations.Operator, r *http.Request) (*api.VolumeClaims, error) {
	if r.URL.Query().Get("match") == "prefix" {
		return o.FindClaims(r.Context(), idOf(r))
	}
	return o.Claims(r.Context(), idOf(r))
}

func detach(o *operations.Operator, r *http.Request) (*api.Release, error) {
	options, err := detachOptions(r)
	if err != nil {
		return nil, err
	}
	release, err := o.Detach(r.Context(), idOf(r), options)
	if err == nil && release.Status != api.StatusDone {
		err = explained(release.Message)
	}
	return release, err
}

func detachOptions(r *http.Request) (options api.DetachOptions, err error) {
	query := r.URL.Query()
	options.Node, options.ExternalNodeID = query.Get("node"), query.Get("external_node_id")
	if options.Force, err = flag(r, "force"); err != nil {
		return options, err
	}
	if options.KnownOnly, err = flag(r, "known_only"); err != nil {
		return options, err
	}
	options.Accept = accepted(r)
	if wait := query.Get("wait"); wait != "" {
		if options.Wait, err = time.ParseDuration(wait); err != nil || options.Wait < 0 || options.Wait > operations.MaxWait {
			return options, badRequest("wait is %q: give a time of up to %s, such as 30s", wait, operations.MaxWait)
		}
		options.Wait = max(options.Wait, time.Nanosecond) // zero would mean the default
	}
	return options, nil
}

func nodeUse(o *operations.Operator, r *http.Request) (*api.NodeUse, error) {
	return o.NodeUse(r.Context(), r.PathValue("id"))
}

func findings(o *operations.Operator, r *http.Request) (_ *api.Report, err error) {
	if o.Sparing, err = flag(r, "sparing"); err != nil {
		return nil, err
	}
	return o.Findings(r.Context())
}

func status(o *operations.Operator, r *http.Request) (*api.JobsStatus, error) {
	sparing, err := flag(r, "sparing")
	if err != nil {
		return nil, err
	}
	return o.Status(r.Context(), api.StatusOptions{Sparing: sparing})
}

func fix(o *operations.Operator, r *http.Request) (*api.Report, error) {
	return o.ConfirmFix(r.Context(), accepted(r))
}

func protectionOf(o *operations.Operator, r *http.Request) (*api.Protection, error) {
	return o.Protection(r.Context(), r.URL.Query().Get("node"))
}

func history(o *operations.Operator, r *http.Request) (*api.History, error) {
	query := r.URL.Query()
	since, err := text.ParseDuration(cmp.Or(query.Get("since"), "0"))
	if err != nil || since < 0 {
		return nil, badRequest("since is %q: give a time such as 7d or 12h", query.Get("since"))
	}
	return o.History(r.Context(), api.HistoryFilter{Volume: query.Get("volume"), Node: query.Get("node"), Since: since})
}

func notify(o *operations.Operator, r *http.Request) ([]api.Delivery, error) {
	return o.Notify(r.Context(), r.URL.Query().Get("name"))
}

func plugins(o *operations.Operator, r *http.Request) ([]api.Plugin, error) {
	return o.Plugins(r.Context(), r.URL.Query().Get("prefix"))
}

func deregisterPlugin(o *operations.Operator, r *http.Request) (*api.PluginRemoval, error) {
	removal, err := o.DeregisterPlugin(r.Context(), idOf(r))
	if err == nil && !removal.Removed && !removal.WouldRemove {
		err = explained(operations.KeptMessage(removal))
	}
	return removal, err
}

func markOutOfService(o *operations.Operator, r *http.Request) (*api.OutOfService, error) {
	return o.ConfirmOutOfService(r.Context(), r.PathValue("id"), accepted(r))
}

func undoOutOfService(o *operations.Operator, r *http.Request) (*api.OutOfService, error) {
	return o.UndoOutOfService(r.Context(), r.PathValue("id"))
}

func (h Routes) guardDelete(w http.ResponseWriter, r *http.Request) {
	o, err := h.caller(r)
	if err == nil {
		err = o.CheckDelete(r.Context(), r.PathValue("id"))
	}
	if err != nil {
		http.Error(w, err.Error(), statusOf(err))
	} else if !o.DryRun {
		h.Proxy.ServeHTTP(w, r)
	}
}

func flag(r *http.Request, name string) (bool, error) {
	value := r.URL.Query().Get(name)
	on, err := strconv.ParseBool(cmp.Or(value, "false"))
	if err != nil {
		return false, badRequest("%s is %q: give true or false", name, value)
	}
	return on, nil
}

func badRequest(format string, args ...any) error {
	return &api.Error{StatusCode: http.StatusBadRequest, Message: fmt.Sprintf(format, args...)}
}
