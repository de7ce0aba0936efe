package structs

import (
	"fmt"
	"slices"
	"strings"
)

// Voter is a server in the Raft configuration.
type Voter struct {
	// Name is without the region.
	Name, Host string
	// Asked marks the server that gave the list.
	Asked bool
	// InTouch means that it answers, and knows the leader.
	InTouch bool
}

// Quorum is a region's voters.
type Quorum []Voter

// Missing names those that are not in touch.
func (q Quorum) Missing() (names []string) {
	for _, voter := range q {
		if !voter.InTouch {
			names = append(names, voter.Name)
		}
	}
	return names
}

// CheckWithout says why the others could not elect a leader without the voters that go.
func (q Quorum) CheckWithout(goes func(Voter) bool) error {
	left := slices.DeleteFunc(slices.Clone(q), func(v Voter) bool { return goes(v) || !v.InTouch })
	switch missing := q.Missing(); {
	case len(left) > len(q)/2:
		return nil
	case len(missing) > 0:
		return fmt.Errorf("%d of %d servers would be left, since %s is out of touch", len(left), len(q), strings.Join(missing, " and "))
	}
	return fmt.Errorf("%d of %d servers would be left", len(left), len(q))
}
