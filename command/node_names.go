package command

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/nomad-csi/nomad-csi/nomad/rpc"
)

// These stock commands take a node's ID as their argument, or in a flag.
var (
	takeNode     = []string{"node drain", "node status", "node eligibility", "node purge"}
	takeNodeFlag = map[string]string{
		"node meta apply": "node-id", "node meta read": "node-id", "node identity get": "node-id", "node identity renew": "node-id",
		"volume status": "node", "monitor": "node-id",
	}
)

// withNodeID puts the ID in place of a node's name. A line whose node cannot be looked up stays as it is, for Nomad to judge.
func withNodeID(m meta, args []string) ([]string, error) {
	for words := 1; words <= min(3, len(args)); words++ {
		name := strings.Join(args[:words], " ")
		if !slices.Contains(takeNode, name) && takeNodeFlag[name] == "" {
			continue
		}
		line := readStockLine(m.flagSet(), args[words:])
		word, at := line.values[takeNodeFlag[name]], len(args)-1
		if takeNodeFlag[name] != "" {
			at = slices.IndexFunc(args, func(arg string) bool { return arg == word || strings.TrimLeft(arg, "-") == takeNodeFlag[name]+"="+word })
		} else if len(line.args) == 1 {
			word = line.args[0]
		}
		client, err := rpc.New(m.connectionWith(rpc.Config{}))
		if word == "" || at < words || err != nil {
			return args, nil //nolint:nilerr // the stock binary says what is wrong with its own settings
		}
		ctx, cancel := context.WithTimeout(context.Background(), checkPatience)
		defer cancel()
		id, err := client.NodeNamed(ctx, word)
		if errors.Is(err, rpc.ErrNoSuchNode) {
			return nil, err
		} else if id != "" {
			args = slices.Clone(args)
			args[at] = strings.TrimSuffix(args[at], word) + string(id)
		}
		break
	}
	return args, nil
}
