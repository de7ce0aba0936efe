package rpc

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// identity is the token that a leader signs for a node, from Nomad 1.11. A heartbeat that is made with
// the node's secret gets a new one, and the node is then on record with that one's key. Key GC could so
// drop the key of the agent's own, and therefore that is the one to use.
type identity struct {
	mu     sync.Mutex
	node   structs.NodeID
	signed string
	// sought means that the agent's was looked for since the leader last signed or refused one.
	sought bool
	// refused is the last that the leader did not take as it was.
	refused string
	// denials counts the heartbeats in a row that have failed.
	denials int
}

// borrow looks for the agent's token, if there is a reason to.
func (i *identity) borrow(node structs.NodeID, stateDir string) {
	i.mu.Lock()
	due := !i.sought || i.node != node
	i.mu.Unlock()
	if !due {
		return
	}
	stored := newestIdentity(filepath.Join(stateDir, "state.db"), node)
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.node != node {
		i.node, i.signed = node, ""
	}
	if i.sought = true; stored != "" && stored != i.refused {
		i.signed = stored
	}
}

// keep takes a token that the leader has signed for us. It does that when the agent's is near its end, and so
// does the same for the agent at its next heartbeat. Ours then serves until it is near its own end.
func (i *identity) keep(node structs.NodeID, signed string) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.denials = 0; signed == "" {
		return
	}
	i.node, i.refused, i.signed, i.sought = node, cmp.Or(i.signed, i.refused), signed, false
}

func (i *identity) token(node structs.NodeID) string {
	i.mu.Lock()
	defer i.mu.Unlock()
	if node != i.node {
		return ""
	}
	return i.signed
}

// mostDenials is more than one, since a leader that has just started takes no token until it has its keys.
const mostDenials = 4

// deny falls back on the node's secret, and goes back to the agent's token if that fails too.
func (i *identity) deny() {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.denials++; i.denials >= mostDenials || i.signed == "" {
		i.refused, i.signed, i.sought, i.denials = i.signed, "", false, 0
	}
}

// signedToken has an Ed25519 or an RSA-2048 signature. The next value in the database follows it with no gap.
var signedToken = regexp.MustCompile(`eyJ[\w-]+\.eyJ[\w-]+\.(?:[\w-]{342}|[\w-]{86})`)

// newestIdentity reads the agent's database as plain bytes, since the agent has it locked. A torn token fails at the server.
func newestIdentity(path string, node structs.NodeID) (newest string) {
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	var expires int64
	for reader := bufio.NewReaderSize(file, 1<<16); err == nil || err == bufio.ErrBufferFull; { //nolint:errorlint // it is never wrapped
		var run []byte
		if run, err = reader.ReadSlice(0); !bytes.Contains(run, []byte(".eyJ")) {
			continue
		}
		for _, token := range signedToken.FindAllString(string(run), -1) {
			var claims struct {
				Node structs.NodeID `json:"nomad_node_id"`
				Exp  int64
			}
			payload, _ := base64.RawURLEncoding.DecodeString(strings.Split(token, ".")[1]) // what is no token has no claims
			if json.Unmarshal(payload, &claims) == nil && claims.Node == node && claims.Exp > expires {
				newest, expires = token, claims.Exp
			}
		}
	}
	return newest
}
