package text

import (
	"cmp"
	"slices"
	"strings"

	"github.com/agext/levenshtein"
)

// Nearest returns the choice that word is most likely a typo for, or "".
func Nearest(word string, choices []string) string {
	if sorted := ByLikeness(word, choices); len(sorted) > 0 && distance(word, sorted[0]) <= max(1, min(len(word)/4, 3)) {
		return sorted[0]
	}
	return ""
}

// ByLikeness sorts a copy of the choices, the most like word first.
func ByLikeness(word string, choices []string) []string {
	return slices.SortedFunc(slices.Values(choices), func(a, b string) int {
		return cmp.Or(cmp.Compare(distance(word, a), distance(word, b)), cmp.Compare(a, b))
	})
}

func distance(a, b string) int {
	const longest = 128 // bounds the work on a huge word
	a, b = Fold(a[:min(len(a), longest)]), Fold(b[:min(len(b), longest)])
	for i := 1; i < len(a); i++ {
		if a[:i-1]+a[i:i+1]+a[i-1:i]+a[i+1:] == b && a != b {
			return 1 // two letters swapped
		}
	}
	return levenshtein.Distance(a, b, nil)
}

var separators = strings.NewReplacer("_", "", "-", "", " ", "")

// Fold drops letter case and the marks between words.
func Fold(s string) string { return separators.Replace(strings.ToLower(s)) }
