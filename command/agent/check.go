package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"

	"github.com/nomad-csi/nomad-csi/command/agent/config"
	routes "github.com/nomad-csi/nomad-csi/command/agent/http"
	"github.com/nomad-csi/nomad-csi/nomad/evidence"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/state"
)

// CheckFiles loads all that a config names, and says which of its fences' options look wrong.
func CheckFiles(c *config.Config) (doubts []string, err error) {
	nomad, err := rpc.New(c.Nomad)
	if err == nil && c.API.CertFile != "" {
		_, err = routes.NewEndpoint(nomad, c.API, c.Nomad)
	}
	for fence, its := range evidence.NewFences(fencers(c), c.Rules, state.New()).Doubts() {
		for _, doubt := range its {
			doubts = append(doubts, fmt.Sprintf("fence %q: %s", fence, doubt))
		}
	}
	slices.Sort(doubts)
	if everyoneReads(c.Path) && len(c.Fences)+len(c.Notify) > 0 {
		doubts = append(doubts, fmt.Sprintf("every user can read %s, and fence options and notify URLs are secrets: run chmod o= on it", c.Path))
	}
	if everyoneReads(c.Nomad.TokenFile) {
		err = errors.Join(err, fmt.Errorf("every user can read the token_file %s, and so take a disk from a running task: run chmod o= on it, and replace the token", c.Nomad.TokenFile))
	}
	return doubts, err
}

func everyoneReads(path string) bool {
	const others = 0o004
	info, err := os.Stat(path)
	return err == nil && info.Mode()&others != 0 && runtime.GOOS != "windows"
}

// CheckToken tries the token as a watcher on this machine would use it. A cluster that cannot be asked is only a doubt.
func CheckToken(ctx context.Context, c *config.Config, flags rpc.Config) (doubts []string, err error) {
	local, _ := c.LocalAgent() // with none, the environment says where Nomad is
	if local.IsClient() && !local.IsServer() && c.Nomad.TokenFile+flags.Token == "" {
		return nil, nil // a guard needs none
	}
	connection, operators := flags.Or(c.Nomad), rpc.FromEnvironment()
	if own, err := local.Connection(); err == nil && local.IsServer() && connection.Address == "" {
		connection = connection.Or(own)
	}
	operators.Token, connection.Watcher = "", true
	var missing rpc.MissingRights
	nomad, err := rpc.New(connection.Or(operators))
	if err == nil {
		missing, err = nomad.MissingRights(ctx)
	}
	switch {
	case errors.Is(err, rpc.ErrNoToken):
		return nil, fmt.Errorf("%w: set token_file in the nomad block of %s. If it gets its token in another way, give that in -token", err, c.Path)
	case errors.As(err, new(*rpc.TokenError)):
		return nil, err
	case err != nil:
		return []string{fmt.Sprintf("the token was not tried: %v", err)}, nil
	}
	for _, lack := range missing.Failover {
		doubts = append(doubts, "jobs move later than they could, since "+lack)
	}
	for _, lack := range missing.Releases {
		err = errors.Join(err, errors.New(lack))
	}
	return doubts, err
}
