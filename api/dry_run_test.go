package api

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestADryRunNeverReachesAWatcherThatWouldWrite(t *testing.T) {
	var writes []string
	knows := false
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet {
			writes = append(writes, r.URL.RequestURI())
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"Product": "nomad-csi", "DryRuns": %t}`, knows)
	}))
	defer server.Close()
	client := &Client{Address: server.URL, DryRun: true}
	_, err := client.Pause(t.Context())
	require.ErrorContains(t, err, "too old for a dry run")
	knows = true
	_, err = client.Pause(t.Context())
	require.NoError(t, err)
	require.Equal(t, []string{"/v1/csi/pause?dry_run=true"}, writes)
}
