package api

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// TestRepliesOfTheFirstRelease replays what a watcher of 0.1.0 answered on a real cluster. Each call
// must still ask the same, and lose nothing of the reply. Never change the file.
func TestRepliesOfTheFirstRelease(t *testing.T) {
	var recorded []struct {
		Method, Path string
		Status       int
		Body         json.RawMessage
	}
	text, err := os.ReadFile("testdata/replies-0.1.0.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &recorded))

	next := 0
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.ForceQuery = false; r.Method != recorded[next].Method || r.URL.RequestURI() != recorded[next].Path {
			http.Error(w, "the request was "+recorded[next].Path+", and is now "+r.URL.RequestURI(), http.StatusBadRequest)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(recorded[next].Status)
		_, _ = w.Write(recorded[next].Body)
	}))
	defer server.Close()
	same := func(reply any, err error) {
		t.Helper()
		require.NoError(t, err)
		again, err := json.Marshal(reply)
		require.NoError(t, err)
		require.JSONEq(t, string(recorded[next].Body), string(again))
		next++
	}
	c, ctx := &Client{Address: server.URL}, t.Context()
	same(c.Health(ctx))
	same(c.Claims(ctx, "db"))
	same(c.Blockers(ctx))
	same(c.Plugins(ctx, "san"))
	same(c.DeregisterPlugin(ctx, "san"))
	same(c.Findings(ctx))
	same(c.Fix(ctx))
	same(c.Detach(ctx, "db", DetachOptions{Node: "worker-2"}))
	same(c.Detach(ctx, "db", DetachOptions{Node: "worker-2", Force: true, DryRun: true}))
	same(c.PlanOutOfService(ctx, "worker-2"))
	same(c.Pause(ctx))
	same(c.Detach(ctx, "db", DetachOptions{Node: "worker-2", Force: true, Wait: time.Second}))
	same(c.MarkOutOfService(ctx, "worker-2"))
	same(c.UndoOutOfService(ctx, "worker-2"))
	same(c.Resume(ctx))
	require.Len(t, recorded, next)
}
