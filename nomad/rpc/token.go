package rpc

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"
)

// Nomad says "Permission denied" whatever is wrong with a token, and also to a good one while a
// server that has just started has yet to read its state.

// TokenError is a token that Nomad does not take at all. It is no ErrDenied, which is a missing right.
type TokenError struct {
	// Watchers tells the watcher's own token from a caller's.
	Watchers bool
	fault    tokenFault
}

type tokenFault string

const (
	tokenUnknown tokenFault = "is unknown to Nomad, so it is mistyped or has been deleted"
	tokenDeleted tokenFault = "has been deleted"
	tokenExpired tokenFault = "has expired"
)

func (e *TokenError) Error() string {
	if e.Watchers {
		return fmt.Sprintf("the watcher's token %s: put a valid one in the token_file of its config", e.fault)
	}
	return fmt.Sprintf("Permission denied: your token %s. Give a valid one in NOMAD_TOKEN or -token", e.fault)
}

func (c *Client) isWatchers() bool { return c.caller == nil && c.config.Watcher }

func (c *Client) hasWorkloadIdentity() bool { return strings.Count(c.Token(), ".") == 2 }

// CheckToken asks the leader, and so also waits for there to be one. It finds no fault with no token.
func (c *Client) CheckToken(ctx context.Context) error {
	token := c.Token()
	if token == "" || c.hasWorkloadIdentity() {
		return nil
	}
	reply, err := send[struct {
		Token *struct{ ExpirationTime *time.Time }
	}](ctx, c, rpcResolveToken, &struct {
		Header
		SecretID string
	}{SecretID: token})
	fault := tokenUnknown
	switch accepted := c.acceptedToken.Load(); {
	case errors.Is(err, ErrNoLeader), errors.Is(err, ErrUnreachable):
		return err
	case errors.Is(err, ErrUnsupported), errors.Is(err, errACLDisabled):
		return nil
	case reply.Token != nil && (reply.Token.ExpirationTime == nil || time.Now().Before(*reply.Token.ExpirationTime)):
		if c.caller == nil {
			c.acceptedToken.Store(&token)
		}
		return nil
	case reply.Token != nil:
		fault = tokenExpired
	case accepted != nil && *accepted == token:
		fault = tokenDeleted
	}
	return &TokenError{Watchers: c.isWatchers(), fault: fault}
}

// replayTime is how long a server that has restarted and leads at once may take to learn the tokens.
const replayTime = 10 * time.Second

// IsDeniedFor reports whether Nomad's HTTP API denies a call for good, that has been tried for so long.
func IsDeniedFor(err error, tried time.Duration) bool {
	return HasStatus(err, http.StatusForbidden) && tried > replayTime
}

// lack says whose token needs a right.
func (c *Client) lack(right string) string {
	switch none := c.Token() == ""; {
	case none && c.isWatchers():
		return "the watcher has no token. Set token_file in the nomad block of its config, to one that has " + right
	case none:
		return "you gave no token. Set NOMAD_TOKEN to one that has " + right
	case c.isWatchers():
		return "the watcher's token needs " + right
	}
	return "the token needs " + right
}

func (c *Client) denial(m method) error {
	return &ServerError{Text: "Permission denied", kind: ErrDenied, lack: c.lack(m.right)}
}

// explainDenial takes the outcome of a call that was denied twice, with a token that the leader takes.
func (c *Client) explainDenial(ctx context.Context, m method, denied *ServerError) error {
	if m.local {
		if _, err := send[struct{}](ctx, c, rpcNode, &byNode{NodeID: nothing}); err == nil {
			return &ServerError{Text: "this server is starting, and has yet to learn the tokens", kind: ErrNoLeader}
		}
	}
	denied.lack = c.lack(m.right)
	return denied
}
