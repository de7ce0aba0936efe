package api

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestADryRunIsAskedForWithEachWrite(t *testing.T) {
	var requests []string
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests = append(requests, r.URL.RequestURI())
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, "{}")
	}))
	defer server.Close()
	_, err := (&Client{Address: server.URL, DryRun: true}).Pause(t.Context())
	require.NoError(t, err)
	require.Equal(t, []string{"/v1/csi/pause?dry_run=true"}, requests)
}
