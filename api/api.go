// Package api is the Go client of nomad-csi's HTTP API, and the types that it carries.
package api

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

const (
	// DefaultAddress is where a watcher listens unless its config says otherwise.
	DefaultAddress = "http://127.0.0.1:4649"
	// MediaType in a request's Accept header asks for a refusal as JSON. Without it, a refusal is
	// plain text, as Nomad's own are.
	MediaType = "application/vnd.nomad-csi+json"

	maxReply = 256 << 20
)

// Client calls a watcher. The zero value calls DefaultAddress with no token.
type Client struct {
	Address string
	Token   string
	// Region and Namespace are the defaults of the watcher's cluster if empty.
	Region    string
	Namespace string
	// DryRun makes each call that would write say what it would do instead.
	DryRun bool
	// HTTP is http.DefaultClient if nil. Set it for TLS.
	HTTP *http.Client
}

// Error is a reply that is neither a success nor a refusal with a body of its own.
type Error struct {
	StatusCode int
	Message    string
}

func (e *Error) Error() string { return e.Message }

// do decodes a success, or a 409 or 503 that explains itself, into a new Reply.
func do[Reply any](ctx context.Context, c *Client, method, path string, query url.Values) (*Reply, error) {
	if c.DryRun && method != http.MethodGet {
		query.Set("dry_run", "true")
	}
	for name, value := range map[string]string{"region": c.Region, "namespace": c.Namespace} {
		if value != "" && !query.Has(name) {
			query.Set(name, value)
		}
	}
	target := strings.TrimRight(cmp.Or(c.Address, DefaultAddress), "/") + path + "?" + query.Encode()
	request, err := http.NewRequestWithContext(ctx, method, target, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", MediaType)
	if c.Token != "" {
		request.Header.Set("X-Nomad-Token", c.Token)
	}
	response, err := cmp.Or(c.HTTP, http.DefaultClient).Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxReply))
	if err != nil {
		return nil, err
	}
	isJSON := strings.HasPrefix(response.Header.Get("Content-Type"), "application/json")
	if !isJSON || !slices.Contains([]int{http.StatusOK, http.StatusConflict, http.StatusServiceUnavailable}, response.StatusCode) {
		return nil, &Error{StatusCode: response.StatusCode, Message: cmp.Or(strings.TrimSpace(string(body)), response.Status)}
	}
	var reply Reply
	if err := json.Unmarshal(body, &reply); err != nil {
		return nil, fmt.Errorf("the reply to %s is not nomad-csi's: %w", path, err)
	}
	return &reply, nil
}

// segment escapes an ID for a path. Dots too, since "." and ".." are IDs like any other.
func segment(id string) string { return strings.ReplaceAll(url.PathEscape(id), ".", "%2E") }
