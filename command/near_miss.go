package command

import (
	"maps"
	"slices"
	"strings"

	"github.com/nomad-csi/nomad-csi/helper/text"
)

// exitUnknown is the stock binary's for a command that it does not have.
const exitUnknown = 127

// stocksOwn are the words that end a command of ours, and that Nomad has as a command of their own or in a group of ours.
var stocksOwn = []string{"status", "version", "config", "validate", "stop", "create", "delete", "register", "deregister"}

// meant is the command of ours that a line which names none is most likely meant for, or empty to leave it to Nomad.
func meant(ours map[string]command, args []string) string {
	words := args[:len(args):len(args)]
	if i := slices.IndexFunc(words, func(word string) bool { return strings.HasPrefix(word, "-") }); i >= 0 {
		words = words[:i]
	}
	group, inGroup := "", len(words) > 1 && slices.Contains([]string{"csi", "node", "volume", "plugin"}, words[0])
	if inGroup {
		group, words = words[0], words[1:]
	}
	asksForHelp := slices.ContainsFunc(args, func(arg string) bool { return slices.Contains(helpFlags, arg) })
	switch {
	case len(words) == 0 || ours[strings.TrimSpace(group+" "+words[0])] != nil:
		return ""
	case group == "" && words[0] == "setup" && (len(words) > 1 || asksForHelp): // Nomad's own, for Consul and Vault
		return ""
	case group == "csi" && len(words) > 1 && ours[words[0]+" "+words[1]] != nil:
		return words[0] + " " + words[1]
	}
	byLastWord := map[string]string{}
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(ours))) {
		last := name[strings.LastIndex(name, " ")+1:]
		if strings.Count(name, " ") == 1 && (group == "csi" || !slices.Contains(stocksOwn, last)) {
			byLastWord[last] = name
		}
	}
	if group != "csi" && slices.Contains(stocksOwn, words[0]) {
		return ""
	}
	return byLastWord[text.Nearest(words[0], slices.Sorted(maps.Keys(byLastWord)))]
}
