package structs

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/go-version"
)

// Constraint is one of a job's, on a trait.
type Constraint struct {
	Trait           Trait
	Operator, Value string
}

// Holds takes a node's value, and whether it has one. A constraint that it cannot judge holds.
func (c Constraint) Holds(value string, found bool) bool {
	if strings.HasPrefix(c.Value, "${") {
		return true
	}
	switch c.Operator {
	case "=", "==", "is":
		return found && value == c.Value
	case "!=", "not":
		return !found || value != c.Value
	case "is_set":
		return found
	case "is_not_set":
		return !found
	case "<", "<=", ">", ">=":
		return found && strings.Contains(c.Operator, []string{"<", "=", ">"}[1+order(value, c.Value)])
	case "regexp":
		matches, _ := regexp.MatchString(c.Value, value) // Nomad has checked the pattern
		return found && matches
	case "version", "semver":
		has, err := version.NewVersion(value)
		wanted, unreadable := version.NewConstraint(c.Value)
		return err == nil && (unreadable != nil || wanted.Check(has.Core()))
	case "set_contains", "set_contains_all":
		return found && !slices.ContainsFunc(members(c.Value), func(m string) bool { return !slices.Contains(members(value), m) })
	case "set_contains_any":
		return found && slices.ContainsFunc(members(c.Value), func(m string) bool { return slices.Contains(members(value), m) })
	}
	return true
}

// order compares two numbers as such, and all else as text.
func order(a, b string) int {
	x, errA := strconv.ParseFloat(a, 64)
	y, errB := strconv.ParseFloat(b, 64)
	if errA == nil && errB == nil {
		return cmp.Compare(x, y)
	}
	return cmp.Compare(a, b)
}

func members(set string) []string {
	all := strings.Split(set, ",")
	for i := range all {
		all[i] = strings.TrimSpace(all[i])
	}
	return all
}
