package lease

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

var (
	share = Holding{Path: "/share", Alloc: "a1", Volume: "share", Kind: Share}
	block = Holding{Path: "/block", Alloc: "a2", Volume: "block", Kind: Block}
	terms = Terms{Guard: structs.Guard{Mode: structs.GuardWatchdog, Window: 20 * time.Second}, ShortestTimeout: 2 * time.Second}
)

// node is a machine whose last heartbeat was taken at its start, with a task on each holding.
type node struct {
	*Machine
	*require.Assertions
	now    Instant
	mounts []Holding
	idle   bool
}

func newNode(t *testing.T, terms Terms, mounts ...Holding) *node {
	n := &node{Machine: New(terms, State{}), Assertions: require.New(t), now: Instant(time.Hour), mounts: mounts}
	n.Saw(Node{Ready: true, Marked: true, Stamp: 1}, n.now, n.now)
	n.beat()
	return n
}

func (n *node) beat() {
	n.Probed(AgentAnswers, n.now)
	n.Accepted("n1", n.now, n.now)
	n.wait(0)
}

func (n *node) wait(seconds float64) {
	n.now += Instant(seconds * float64(time.Second))
	n.Observe(n.mounts, n.now)
}

// does requires the next steps, and has each succeed.
func (n *node) does(verbs ...Verb) {
	for _, verb := range verbs {
		work := n.Begin(n.now)
		n.Equal(verb, work.Verb)
		var found Survey
		for _, h := range work.Holdings {
			if !n.idle {
				found.Occupied = append(found.Occupied, h.Alloc)
			}
		}
		n.Done(work, found, false)
	}
}

const nothing Verb = ""

func (n *node) pause() {
	n.wait(12)
	n.does(Freeze, Flush, nothing)
}

func (n *node) audit(stamp int64, verdict Verdict) {
	verdicts := map[string]Verdict{}
	for _, h := range n.mounts {
		verdicts[h.Path] = verdict
	}
	n.Audited(Audit{Sent: n.now, Node: Node{Ready: true, Marked: true, Stamp: stamp}, Verdicts: verdicts}, n.now)
}

func TestTwoTimeoutsAlwaysEndWithinTheWindow(t *testing.T) {
	for _, window := range []time.Duration{ShortestArmedWindow, 20 * time.Second, 47 * time.Second, 5 * time.Minute} {
		terms := terms
		terms.Window = window
		n := newNode(t, terms, share)
		for start := n.now; n.now.Sub(start) < 2*window; n.wait(0.1) {
			timeout, age := n.Feed(n.now), n.now.Sub(start)
			n.True(timeout == 0 || age+2*timeout <= window*9/10, "fed with %s at %s of %s", timeout, age, window)
			n.True(timeout > 0 || !n.Holds(n.now), "not fed under a lease, at %s of %s", age, window)
		}
	}
}

func TestWindowsThatAreTooShortAreRefused(t *testing.T) {
	short := terms
	short.Window = 14 * time.Second
	require.ErrorContains(t, short.Check(), "raise heartbeat_grace")
	short.Mode = structs.GuardUnarmed
	require.NoError(t, short.Check())
}

func TestTheLeaseCountsFromTheSending(t *testing.T) {
	n := newNode(t, terms, share)
	sent := n.now + Instant(time.Second)
	n.wait(5)
	n.Accepted("n1", sent, n.now)
	n.wait(7.9)
	n.does(nothing)
	n.wait(0.1)
	n.does(Freeze)
}

func TestOnlyAFlushedPauseFeedsTheWatchdog(t *testing.T) {
	n := newNode(t, terms, share)
	n.wait(15)
	n.does(Freeze)
	n.Zero(n.Feed(n.now))
	n.does(Flush)
	n.Equal(9*time.Second, n.Feed(n.now))

	n.mounts = []Holding{share, block}
	n.wait(1)
	n.Zero(n.Feed(n.now), "a late mount has not been flushed")
	n.does(Flush)

	n.wait(2)
	n.Done(n.Begin(n.now), Survey{Stirring: []string{share.Alloc}}, false)
	n.Zero(n.Feed(n.now), "something thawed a task")
	n.does(Flush)
	n.wait(20)
	n.Zero(n.Feed(n.now), "no one has looked at the tasks for a window")
}

func TestANodeWithNoVolumeIsCoveredAndNotReset(t *testing.T) {
	n := newNode(t, terms)
	n.wait(60)
	n.Positive(n.Feed(n.now))
	n.does(Freeze, nothing)
	n.beat()
	n.does(Thaw)
}

func TestAFirstGuardPausesNothingUntilItHasALease(t *testing.T) {
	n := &node{Machine: New(terms, State{}), Assertions: require.New(t), mounts: []Holding{share}}
	n.wait(60)
	n.does(nothing)
	n.Zero(n.Feed(n.now))
	n.beat()
	n.True(n.Armed)

	n.wait(15)
	n.Machine = New(terms, n.Snapshot())
	n.wait(0)
	n.Zero(n.Feed(n.now), "a successor has no fresh lease")
	n.does(Freeze)
}

func TestOnlyEveryVoterRenewsALeaseThatHolds(t *testing.T) {
	n := newNode(t, terms, share)
	voters := []string{"a", "b", "c"}
	say := func(servers ...string) {
		for _, server := range servers {
			n.Leaderless(server, voters, n.now, n.now)
		}
	}
	n.wait(10)
	say(voters...)
	n.wait(10)
	n.True(n.Holds(n.now))
	say("a", "b")
	n.wait(2)
	n.False(n.Holds(n.now))
	say(voters...)
	n.False(n.Holds(n.now))
}

func TestHeartbeatsNeitherReviveNorHideANode(t *testing.T) {
	n := newNode(t, terms, share)
	for range 19 {
		n.wait(2)
		n.True(n.MayBeat(n.now), "an agent may take its time to restart")
		n.Accepted("n1", n.now, n.now)
	}
	n.wait(2)
	n.False(n.MayBeat(n.now))

	n.wait(12)
	n.Probed(AgentAnswers, n.now)
	n.Saw(Node{}, n.now, n.now)
	n.False(n.MayBeat(n.now))
	n.Saw(Node{Ready: true}, n.now, n.now)
	n.True(n.MayBeat(n.now))
}

func TestANewNodeIDEndsTheLease(t *testing.T) {
	n := newNode(t, terms, share)
	n.Accepted("n2", n.now, n.now)
	n.wait(0)
	n.does(Freeze)
}

func TestHowAPauseEnds(t *testing.T) {
	const same, changed = 1, 2
	for name, c := range map[string]struct {
		holding Holding
		stamp   int64
		verdict Verdict
		then    Verb
		doomed  bool
	}{
		"the claim held":                     {block, same, Claimed, Thaw, false},
		"a release may be on its way":        {block, changed, Claimed, nothing, false},
		"the allocation is still unknown":    {share, changed, Unsettled, nothing, false},
		"a share is lost":                    {share, changed, Lost, Evict, false},
		"a block file system is lost":        {block, changed, Lost, nothing, true},
		"in doubt, and never silent":         {share, same, Doubtful, Thaw, false},
		"in doubt, after the node went down": {share, changed, Doubtful, Evict, false},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, terms, c.holding)
			n.pause()
			n.audit(c.stamp, c.verdict)
			n.wait(0.1)
			n.beat()
			n.does(nothing) // that audit is older than the lease
			n.audit(c.stamp, c.verdict)
			n.does(c.then)
			n.Equal(c.doomed, n.Feed(n.now) == 0)
		})
	}
}

func TestAClaimThatOutlastsASilenceIsThawedOnceThingsHaveSettled(t *testing.T) {
	n := newNode(t, terms, share)
	n.pause()
	n.beat()
	n.audit(2, Claimed)
	n.wait(4)
	n.audit(2, Claimed)
	n.Equal(Thaw, n.Begin(n.now).Verb)
	n.False(n.Proven(n.now), "a successor must freeze again")
}

func TestOnlyAnOldIdleMountIsNoReasonForAReset(t *testing.T) {
	for age, doomed := range map[float64]bool{0: true, 600: false} {
		n := newNode(t, terms, block)
		n.idle, n.now = true, n.now+Instant(age*float64(time.Second))
		n.beat()
		n.pause()
		n.beat()
		n.audit(1, Lost)
		n.Begin(n.now)
		n.Equal(doomed, n.Doom != "")
	}
}

func TestPauseLimit(t *testing.T) {
	limited := terms
	limited.PauseLimit = time.Second
	n := newNode(t, limited, share)
	n.pause()
	n.wait(1)
	n.does(Evict)

	n = newNode(t, limited, block)
	n.pause()
	n.wait(1)
	n.does(nothing)
	n.Contains(n.Doom, "pause_limit")
}

func TestATaskThatOutlivesItsMountIsKilled(t *testing.T) {
	n := newNode(t, terms, share)
	n.mounts = nil
	n.wait(1)
	n.does(Kill, nothing)
}

func TestAGuardLeavesOnlyOnceTheMarkIsGone(t *testing.T) {
	n := newNode(t, terms, share)
	watch := func(seconds int, marked bool) {
		for range seconds {
			n.wait(1)
			n.beat()
			n.Saw(Node{Ready: true, Marked: marked, Stamp: 1}, n.now, n.now)
		}
	}
	watch(30, false)
	n.Withdraw(n.now)
	watch(19, false)
	n.False(n.MayLeave(), "an agent may have read the mark, and have yet to register")
	watch(60, true)
	n.False(n.MayLeave())
	watch(21, false)
	n.True(n.MayLeave())
}

func TestWithNoAgentAGuardLeavesOnlyIfNothingIsMounted(t *testing.T) {
	for _, c := range []struct {
		mounts []Holding
		agent  AgentState
		leaves bool
	}{{nil, AgentAbsent, true}, {nil, AgentHangs, false}, {[]Holding{share}, AgentAbsent, false}} {
		n := newNode(t, terms, c.mounts...)
		n.Withdraw(n.now)
		for range 30 {
			n.wait(1)
			n.Probed(c.agent, n.now)
		}
		n.Equal(c.leaves, n.MayLeave())
	}
}

func TestAShutdownStopsTheWritersFirst(t *testing.T) {
	n := newNode(t, terms, block)
	n.ShutDown(n.now)
	n.does(Stop, Await, Await)
	n.False(n.MayLeave())
	n.now += Instant(30 * time.Second)
	n.beat()
	n.does(Unmount)
	n.mounts = nil
	n.wait(0)
	n.does(Kill)
	n.True(n.MayLeave())
}
