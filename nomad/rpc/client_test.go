package rpc

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-msgpack/v2/codec"
	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

type fields = map[string]any

// server speaks Nomad's framing. Its answer function returns a body, or errHangUp, or a refusal.
type server struct {
	answer func(method string, request fields) (fields, error)

	// leader answers a stale Status.Leader.
	leader func() string
	// frozen makes it answer nothing at all.
	frozen atomic.Bool
	// judgesTokens leaves it to answer whether a token is known. Otherwise each is.
	judgesTokens bool

	mu    sync.Mutex
	calls []string
}

var errHangUp, errNoReply = errors.New("hang up"), errors.New("no reply")

func (s *server) start(t *testing.T) *Client {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go s.serve(conn)
		}
	}()
	c, err := New(Config{RPCAddress: listener.Addr().String(), Token: "watcher"})
	require.NoError(t, err)
	c.servers.Store(&servers{region: "global", addresses: []string{listener.Addr().String()}})
	return c
}

func (s *server) serve(conn net.Conn) {
	defer conn.Close()
	if _, err := io.ReadFull(conn, make([]byte, 1)); err != nil {
		return
	}
	decoder, encoder := codec.NewDecoder(conn, handle), codec.NewEncoder(conn, handle)
	for {
		var header, request, body fields
		if decoder.Decode(&header) != nil || decoder.Decode(&request) != nil {
			return
		}
		if s.frozen.Load() {
			continue
		}
		if request["AllowStale"] == true && s.leader != nil {
			_, _ = encoder.Encode(header), encoder.Encode(s.leader())
			continue
		}
		if method := fmt.Sprint(header["ServiceMethod"]); method == rpcResolveToken.name && !s.judgesTokens {
			body = fields{"Token": fields{}}
		} else if method != rpcPing.name {
			s.mu.Lock()
			s.calls = append(s.calls, method)
			var err error
			body, err = s.answer(method, request)
			s.mu.Unlock()
			if errors.Is(err, errHangUp) {
				return
			} else if errors.Is(err, errNoReply) {
				continue
			} else if err != nil {
				header["Error"] = err.Error()
			}
		}
		if encoder.Encode(header) != nil || encoder.Encode(body) != nil {
			return
		}
	}
}

func (s *server) called() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.calls
}

var dbKey = structs.Key{Namespace: "default", ID: "db"}

func TestBrokenConnectionRepeatsAReadButNeverAWrite(t *testing.T) {
	n := 0
	s := &server{answer: func(string, fields) (fields, error) {
		if n++; n%2 == 0 {
			return nil, errHangUp
		}
		return nil, nil
	}}
	c := s.start(t)
	for range 2 {
		_, err := c.Nodes(t.Context())
		require.NoError(t, err)
	}
	require.ErrorIs(t, c.Wake(t.Context(), dbKey), ErrNoAnswer)
	require.Equal(t, []string{"Node.List", "Node.List", "Node.List", "CSIVolume.Unpublish"}, s.called())
}

func TestDeadlineEndsACall(t *testing.T) {
	release := make(chan struct{})
	defer close(release)
	c := (&server{answer: func(string, fields) (fields, error) { <-release; return nil, nil }}).start(t)
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := c.Nodes(ctx)
	require.ErrorIs(t, err, ErrUnreachable)
}

func TestCallersTokenIsNeverReplacedByOurs(t *testing.T) {
	c := (&server{answer: func(_ string, request fields) (fields, error) {
		return nil, fmt.Errorf("token %q", request["AuthToken"])
	}}).start(t)
	require.EqualError(t, c.Wake(t.Context(), dbKey), `token "watcher"`)
	require.EqualError(t, c.As("").Wake(t.Context(), dbKey), `token ""`)
	require.EqualError(t, c.As("").In("eu").Wake(t.Context(), dbKey), `token ""`)
}

func TestEmptyStorageIDIsNeverSent(t *testing.T) {
	s := &server{answer: func(string, fields) (fields, error) { return nil, nil }}
	c := s.start(t)
	require.ErrorIs(t, c.Detach(t.Context(), dbKey, ""), errNoHost)
	require.Empty(t, s.called())
}

func TestAllocationLeftOnlyInThePastClaimsIsLookedUp(t *testing.T) {
	denied := false
	c := (&server{answer: func(method string, _ fields) (fields, error) {
		switch {
		case method == rpcVolume.name:
			return fields{"Volume": fields{"PastClaims": fields{"a": fields{"NodeID": "n", "State": 1}}}}, nil
		case denied:
			return nil, errors.New(`Unknown allocation "a"`)
		}
		denied = true
		return fields{"Alloc": fields{"ClientStatus": "running"}}, nil
	}}).start(t)
	volume, err := c.Volume(t.Context(), dbKey)
	require.NoError(t, err)
	require.Equal(t, structs.AllocRunning, volume.Claims[0].AllocStatus())
	require.Equal(t, structs.PhaseDetaching, volume.Claims[0].Phase)
	_, err = c.Volume(t.Context(), dbKey)
	require.ErrorIs(t, err, ErrDenied, "denied is not gone")
}

func TestInvariant11RepliesKeepNoSecret(t *testing.T) {
	const secret = "hunter2"
	job := fields{"Meta": fields{"password": secret}, "TaskGroups": []fields{{"Tasks": []fields{{"Env": fields{"PASSWORD": secret}}}}}}
	c := (&server{answer: func(string, fields) (fields, error) {
		return fields{"Volume": fields{
			"Secrets": fields{"password": secret}, "MountOptions": fields{"MountFlags": []string{secret}},
			"WriteAllocs": fields{"a": fields{"ID": "a", "Job": job, "SignedIdentities": fields{"task": secret}}},
		}}, nil
	}}).start(t)
	volume, err := c.Volume(t.Context(), dbKey)
	require.NoError(t, err)
	stored, err := c.Registration(t.Context(), dbKey)
	require.NoError(t, err)
	require.Contains(t, stored.Secrets, "password")
	require.Len(t, stored.MountOptions.MountFlags, 1)
	require.False(t, bytes.Contains(fmt.Append(nil, volume, volume.Claims[0].Alloc, stored), []byte(secret)))
}

func TestErrorsGetTheirType(t *testing.T) {
	for text, want := range map[string]error{
		"rpc error: rpc error: Permission denied":                         ErrDenied,
		"ACL token not found":                                             ErrDenied,
		"No cluster leader":                                               ErrNoLeader,
		"rpc error: failed to get conn: dial tcp":                         ErrNoLeader,
		"rpc: can't find service Variables.List":                          ErrUnsupported,
		"could not detach: rpc error: code = Internal: Permission denied": nil,
	} {
		err := serverError(rpcUnpublish, text)
		require.Equal(t, want, errors.Unwrap(err), text)
		require.NotContains(t, err.Error(), "rpc error:")
	}
	require.ErrorContains(t, serverError(rpcUnpublish, "Permission denied"), "csi-mount-volume")
}

func TestListingAsksForNoPageSizeAndEndsOnARepeatedToken(t *testing.T) {
	c := (&server{answer: func(_ string, request fields) (fields, error) {
		if request["PerPage"] != nil {
			return nil, errors.New("Nomad would cut the page short")
		}
		disk := fields{"ExternalID": fmt.Sprint("after ", request["NextToken"]), "PublishedExternalNodeIDs": []string{"h"}}
		return fields{"Volumes": []fields{disk}, "NextToken": "again"}, nil
	}}).start(t)
	hosts, err := c.Attachments(t.Context(), "default", "san")
	require.NoError(t, err)
	require.Equal(t, map[string][]structs.HostID{"after <nil>": {"h"}, "after again": {"h"}}, hosts)
}

func TestVariableThatCannotBeDecryptedLeavesTheList(t *testing.T) {
	c := (&server{answer: func(method string, _ fields) (fields, error) {
		if method == rpcVariable.name {
			return nil, errors.New(`no such key "9b4f" in keyring`)
		}
		return fields{"Data": []fields{{"Path": "pause", "ModifyIndex": 7}}}, nil
	}}).start(t)
	listed, err := c.Variables(t.Context())
	require.NoError(t, err)
	require.Equal(t, map[string]uint64{"pause": 7}, listed)
	_, err = c.Variable(t.Context(), "pause")
	require.ErrorIs(t, err, ErrUnreadable)
}
