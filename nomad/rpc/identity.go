package rpc

import (
	"encoding/base64"
	"encoding/json"
	"strings"
	"sync"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// identity is the token that a leader signs for a node, from Nomad 1.11. Each heartbeat that is made
// with the node's secret instead costs the leader a new signature.
type identity struct {
	mu     sync.Mutex
	node   structs.NodeID
	signed string
	until  time.Time
}

// keep uses a token for half of its life, timed here, since the servers' clocks may differ from ours.
func (i *identity) keep(node structs.NodeID, signed string) {
	parts := strings.Split(signed, ".")
	if len(parts) != 3 {
		return
	}
	var claims struct{ Iat, Exp int64 }
	if payload, err := base64.RawURLEncoding.DecodeString(parts[1]); err != nil || json.Unmarshal(payload, &claims) != nil {
		return
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	i.node, i.signed, i.until = node, signed, time.Now().Add(time.Duration(claims.Exp-claims.Iat)*time.Second/2)
}

func (i *identity) token(node structs.NodeID) string {
	i.mu.Lock()
	defer i.mu.Unlock()
	if node != i.node || time.Now().After(i.until) {
		return ""
	}
	return i.signed
}

func (i *identity) forget() {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.signed = ""
}
