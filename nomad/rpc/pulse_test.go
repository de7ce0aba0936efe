package rpc

import (
	"net"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestReadLeavesAServerThatHasGoneSilent(t *testing.T) {
	healthy := &server{answer: func(string, fields) (fields, error) { return fields{"Nodes": []fields{{"ID": "n"}}}, nil }}
	silent := &server{answer: func(string, fields) (fields, error) { return nil, nil }}
	c := silent.start(t)
	c.servers.Load().addresses = append(c.servers.Load().addresses, healthy.start(t).config.RPCAddress)
	_, err := c.Nodes(t.Context())
	require.NoError(t, err)

	silent.frozen.Store(true)
	nodes, err := c.Nodes(t.Context())
	require.NoError(t, err, "the call ran into its timeout")
	require.Len(t, nodes, 1)
}

func TestReadThatHangsOnADeadLeaderIsSentAgain(t *testing.T) {
	var calls, pulses atomic.Int32
	s := &server{leader: func() string {
		return net.JoinHostPort("server", map[bool]string{true: "1", false: "2"}[pulses.Add(1) == 1])
	}}
	s.answer = func(string, fields) (fields, error) {
		if calls.Add(1) == 1 {
			return nil, errNoReply
		}
		return nil, nil
	}
	_, err := s.start(t).Nodes(t.Context())
	require.NoError(t, err, "the call ran into its timeout")
	require.EqualValues(t, 2, calls.Load())
}
