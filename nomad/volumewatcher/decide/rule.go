package decide

import (
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// rule is one line of a list, of which the first that applies gives the verdict. The simulation
// takes each out by its name, and must then fail.
type rule struct {
	name    string
	applies func(subject) bool
	then    func(subject)
}

// subject is a case, with all that a rule may look at.
type subject struct {
	*decider
	*Case
}

// follow applies the first rule that fits, and reports whether there was one.
func (s subject) follow(rules []rule) bool {
	for _, r := range rules {
		if r.applies(s) {
			r.then(s)
			return true
		}
	}
	return false
}

func hold(reason Reason) func(subject) { return func(s subject) { s.Reason = reason } }
func use(method Method) func(subject)  { return func(s subject) { s.Method = method } }

func accept(evidence structs.Evidence) func(subject) {
	return func(s subject) { s.Evidence = evidence }
}

func (s subject) plugin() string   { return s.Disk().Plugin }
func (s subject) storage() Storage { return s.storageOf(s.plugin()) }
func (s subject) ready() bool      { return s.Outage.Status() == structs.NodeReady }
func (s subject) begun() bool      { return s.Claim != nil && s.Claim.Phase.Begun() }
func (s subject) forced() bool     { return s.Collateral || s.Ordered && s.order.Force }

func (d *decider) within(span time.Duration, of time.Time) bool { return d.now.Sub(of) < span }
