package command

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/nomad-csi/nomad-csi/command/stock"
)

// completeLine answers a shell's request for completions with the stock binary's, then ours.
func completeLine(ours map[string]command, args []string) int {
	var theirs strings.Builder
	_, _ = stock.Run(args, nil, &theirs, nil) // without it, ours are still of use
	offered := strings.Split(theirs.String(), "\n")
	fmt.Print(theirs.String())

	line := os.Getenv("COMP_LINE")
	if point, err := strconv.Atoi(os.Getenv("COMP_POINT")); err == nil && point >= 0 && point < len(line) {
		line = line[:point]
	}
	for _, word := range completions(ours, line) {
		if !slices.Contains(offered, word) {
			fmt.Println(word)
		}
	}
	return 0
}

func completions(ours map[string]command, line string) []string {
	words := strings.Fields(line + "\x00") // the mark keeps an empty last word
	if len(words) < 2 {
		return nil
	}
	done, begun := words[1:len(words)-1], strings.TrimSuffix(words[len(words)-1], "\x00")
	var choices []string
	for name, c := range ours {
		path := strings.Fields(name)
		switch {
		case len(done) < len(path) && slices.Equal(done, path[:len(done)]):
			choices = append(choices, path[len(done)])
		case len(done) >= len(path) && slices.Equal(done[:len(path)], path) && strings.HasPrefix(begun, "-"):
			choices = append(choices, c.flagNames()...)
		}
	}
	if len(done) > 0 && done[0] == "agent" && strings.HasPrefix(begun, "-") {
		choices = append(choices, "-"+agentConfigFlag)
	}
	slices.Sort(choices)
	return slices.DeleteFunc(slices.Compact(choices), func(choice string) bool { return !strings.HasPrefix(choice, begun) })
}
