package http

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAGreedyCallerLeavesRoomForOthersAndTheWatcher(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		entered, end := make(chan string, 1000), make(chan struct{})
		handler := shareFairly(defaultMaxProxied, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { entered <- r.RemoteAddr; <-end }))
		admitted := func(requests int, caller func(int) string) int {
			before := len(entered)
			for i := range requests {
				go handler.ServeHTTP(httptest.NewRecorder(), &http.Request{RemoteAddr: caller(i) + ":1"})
			}
			synctest.Wait()
			return len(entered) - before
		}
		greedy := func(int) string { return "greedy" }
		require.Equal(t, 64, admitted(200, greedy))
		require.Equal(t, defaultMaxProxied-64, admitted(200, func(i int) string { return fmt.Sprint("other", i) }))
		close(end)
		synctest.Wait()
		require.Equal(t, 1, admitted(1, greedy))
	})
}

func TestOnlyABodyThatStallsIsCutOff(t *testing.T) {
	const patience = 500 * time.Millisecond
	server := httptest.NewServer(timeBodies(patience, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, err := io.ReadAll(r.Body); err == nil {
			time.Sleep(2 * patience)
		}
		if r.Context().Err() != nil {
			w.WriteHeader(http.StatusRequestTimeout)
		}
	})))
	defer server.Close()
	for body, status := range map[string]string{"ab": "200", "a": "408"} {
		conn, err := net.Dial("tcp", strings.TrimPrefix(server.URL, "http://"))
		require.NoError(t, err)
		require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
		fmt.Fprint(conn, "PUT / HTTP/1.1\r\nHost: x\r\nContent-Length: 2\r\n\r\n", body)
		line, err := bufio.NewReader(conn).ReadString('\n')
		conn.Close()
		require.NoError(t, err)
		require.Contains(t, line, status)
	}
}
