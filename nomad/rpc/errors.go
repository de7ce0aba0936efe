package rpc

import (
	"errors"
	"regexp"
	"strings"
)

// The kinds of failure that callers tell apart, with errors.Is.
var (
	// ErrDenied means that the token lacks a right, or that there is none.
	ErrDenied = errors.New("permission denied")
	// ErrUnreachable means that no server answered.
	ErrUnreachable = errors.New("cannot reach Nomad")
	// ErrNoAnswer comes with ErrUnreachable for a write that was sent. It may yet be carried out.
	ErrNoAnswer = errors.New("sent, but not answered")
	// ErrNoLeader means that the servers answered, but have no leader.
	ErrNoLeader = errors.New("the servers have no leader")
	// ErrUnsupported means that this release of Nomad lacks the call.
	ErrUnsupported = errors.New("not in this release of Nomad")
	// ErrConflict means that a check-and-set found a newer value.
	ErrConflict = errors.New("changed by someone else meanwhile")
	// ErrUnreadable means that the servers have a Variable, and cannot decrypt it.
	ErrUnreadable = errors.New("Nomad cannot decrypt it") //nolint:staticcheck // a name
	// ErrDraining means that a node cannot be made eligible, since it is being drained.
	ErrDraining = errors.New("the node is draining")

	errInUse       = errors.New("in use")
	errACLDisabled = errors.New("ACLs are off")
)

// ServerError is a refusal or failure that a server reported.
type ServerError struct {
	// Text is the server's message, without the prefixes of the hops that it passed.
	Text string

	kind error
	// lack says whose token lacks which right.
	lack string
}

func (e *ServerError) Error() string {
	if e.lack != "" {
		return e.Text + ": " + e.lack
	}
	return e.Text
}

func (e *ServerError) Unwrap() error { return e.kind }

// isComplaint reports whether a server refused for a reason of no known kind.
func isComplaint(err error) bool {
	complaint, ok := errors.AsType[*ServerError](err)
	return ok && complaint.kind == nil
}

var kinds = []struct {
	pattern *regexp.Regexp
	kind    error
}{
	// Anchored, since a storage plugin's own "permission denied" is another matter.
	{regexp.MustCompile(`^(Permission denied|ACL token (not found|expired)|acl token lookup failed|Unknown allocation "|unable to verify|UUID must be 36|invalid certificate)`), ErrDenied},
	{regexp.MustCompile(`^(No cluster leader|failed to get conn|Not ready to serve|leadership lost|node is not the leader)`), ErrNoLeader},
	{regexp.MustCompile(`^rpc: can't find (method|service)`), ErrUnsupported},
	{regexp.MustCompile(`while (it is )?draining`), ErrDraining},
	{regexp.MustCompile(`plugin in use`), errInUse},
	{regexp.MustCompile(`^ACL support disabled`), errACLDisabled},
}

// detachEnded matches the failures after which no detach is under way: the plugin's own, with its gRPC code, and those of
// a server that has not called it or has had its answer. Any other may be that of a hop, while the next works on.
var detachEnded = regexp.MustCompile(`code = \w+ desc|node is not the leader|leadership lost|no such volume|missing volume|No path to|` +
	`failed to find (clients|instances)|plugin .*not found|no such plugin|could not query plugin|missing external node ID`)

// MayBeUnderWay reports whether a detach that has failed so may yet be carried out.
func MayBeUnderWay(err error) bool {
	refusal, ok := errors.AsType[*ServerError](err)
	return errors.Is(err, ErrNoAnswer) || ok && refusal.kind == nil && !detachEnded.MatchString(refusal.Text)
}

// keyFault is loose, since the wording differs by release and by what is wrong with the key.
var keyFault = regexp.MustCompile(`(?i)decrypt|keyring|cipher|no such key|get key`)

var hopPrefix = regexp.MustCompile(`rpc error: |RPC Error:: \d+,`)

// Tidy removes from a Nomad error the prefixes that each hop adds.
func Tidy(text string) string { return hopPrefix.ReplaceAllString(text, "") }

func serverError(m method, text string) *ServerError {
	err := &ServerError{Text: Tidy(text)}
	for _, k := range kinds {
		if k.pattern.MatchString(err.Text) {
			err.kind = k.kind
			break
		}
	}
	switch {
	case m == rpcVariable && keyFault.MatchString(err.Text):
		err.kind = ErrUnreadable
	case errors.Is(err, ErrDenied):
		err.lack = "the token needs " + m.right
	case strings.HasPrefix(err.Text, "No path to region"):
		err.Text += `: check -region and NOMAD_REGION against "nomad server members"`
	}
	return err
}
