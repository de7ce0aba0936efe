package http

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/executor"
	"github.com/nomad-csi/nomad-csi/nomad/operations"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
)

// explained is a refusal that comes with a reply, which callers that asked for JSON get in its place.
type explained string

func (e explained) Error() string { return string(e) }

func serve[Reply any](h Routes, handle route[Reply]) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx := r.Context()
		if dryRun, _ := flag(r, "dry_run"); r.Method != http.MethodGet && !dryRun {
			// A caller who goes away must not leave a disk detached and its claim in place.
			ctx = context.WithoutCancel(ctx)
		}
		ctx, cancel := context.WithTimeout(ctx, routeTimeout)
		defer cancel()
		reply, err := call(h, handle, r.WithContext(ctx))
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(time.Minute)) // not every writer has one
		if err == nil || errors.As(err, new(explained)) && r.Header.Get("Accept") == api.MediaType {
			writeJSON(w, statusOf(err), reply)
		} else {
			http.Error(w, err.Error(), statusOf(err))
		}
	})
}

func call[Reply any](h Routes, handle route[Reply], r *http.Request) (reply Reply, err error) {
	if r.ContentLength > maxBody {
		return reply, &api.Error{StatusCode: http.StatusRequestEntityTooLarge, Message: "this route takes no body"}
	}
	if r.Method == http.MethodGet {
		select {
		case h.reports <- struct{}{}:
			defer func() { <-h.reports }()
		case <-r.Context().Done():
			return reply, r.Context().Err()
		}
	}
	o, err := h.caller(r)
	if err != nil {
		return reply, err
	}
	return handle(o, r)
}

func (h Routes) caller(r *http.Request) (*operations.Operator, error) {
	token := r.Header.Get("X-Nomad-Token")
	if scheme, bearer, _ := strings.Cut(r.Header.Get("Authorization"), " "); token == "" && strings.EqualFold(scheme, "Bearer") {
		token = strings.TrimSpace(bearer)
	}
	o, err := h.Operator(r.Context(), token, r.URL.Query().Get("region"))
	if err == nil {
		o.Namespace = r.URL.Query().Get("namespace")
		o.DryRun, err = flag(r, "dry_run")
	}
	return o, err
}

func writeJSON[Reply any](w http.ResponseWriter, status int, reply Reply) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(reply) // the caller has gone
}

func statusOf(err error) int {
	if refused, ok := errors.AsType[*api.Error](err); ok {
		return refused.StatusCode
	}
	switch bad, ok := errors.AsType[*rpc.TokenError](err); {
	case err == nil:
		return http.StatusOK
	case ok && bad.Watchers:
		return http.StatusBadGateway
	case ok:
		return http.StatusForbidden
	case errors.Is(err, rpc.ErrDenied), errors.Is(err, executor.ErrPartialView):
		return http.StatusForbidden
	case errors.Is(err, rpc.ErrConflict), errors.As(err, new(explained)):
		return http.StatusConflict
	case errors.Is(err, rpc.ErrUnreachable), errors.Is(err, rpc.ErrNoLeader):
		return http.StatusBadGateway
	}
	return http.StatusInternalServerError
}
