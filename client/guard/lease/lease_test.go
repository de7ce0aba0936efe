package lease

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

var (
	share = Holding{Path: "/share", Alloc: "a1", Volume: "share", Kind: Share, Device: "0:50"}
	nas   = Holding{Path: "/nas", Alloc: "a3", Volume: "nas", Kind: Share, Device: "0:51", Server: "10.0.0.5:445"}
	block = Holding{Path: "/block", Alloc: "a2", Volume: "block", Kind: Block, Device: "8:16"}
	terms = Terms{Guard: structs.Guard{Mode: structs.GuardWatchdog, Window: 20 * time.Second}, ShortestTimeout: 2 * time.Second}
)

// node is a machine whose last heartbeat was taken at its start, with a task on each holding.
type node struct {
	*Machine
	*require.Assertions
	now    Instant
	mounts []Holding
	idle   bool
	// Steps with these verbs are begun, and then hang or fail.
	hangs, fails []Verb
	hung         []Work
}

func newNode(t *testing.T, terms Terms, mounts ...Holding) *node {
	n := &node{Machine: New(terms, State{}), Assertions: require.New(t), now: Instant(time.Hour), mounts: mounts}
	n.Saw(Node{Ready: true, Marked: true, Stamp: 1}, n.now, n.now)
	n.beat()
	return n
}

func (n *node) beat() {
	n.Probed(AgentAnswers, n.now)
	n.Worked(n.now)
	n.Accepted("n1", n.now, n.now)
	n.wait(0)
}

func (n *node) wait(seconds float64) {
	n.now += Instant(seconds * float64(time.Second))
	n.Observe(n.mounts, n.now)
}

func (n *node) timeout() time.Duration { return n.Feeding(n.now).Timeout(n.now) }

// does requires the steps that begin now, and lets them end.
func (n *node) does(verbs ...Verb) (steps []Work) {
	var begun []Verb
	for _, work := range n.Begin(n.now) {
		begun, steps = append(begun, work.Verb), append(steps, work)
		var found Survey
		if !n.idle {
			found.Occupied = paths(work.Holdings)
		}
		if slices.Contains(n.hangs, work.Verb) {
			n.hung = append(n.hung, work)
			continue
		}
		n.Done(work, found, slices.Contains(n.fails, work.Verb), n.now)
		if work.Verb == Evict || work.Verb == Abandon {
			n.mounts = without(n.mounts, work.Holdings...)
		}
	}
	n.Equal(verbs, begun)
	n.wait(0)
	return steps
}

func (n *node) pause() {
	n.wait(12)
	n.does(Freeze)
	n.does(slices.Repeat([]Verb{Flush}, len(n.mounts))...)
	n.does()
}

func (n *node) audit(stamp int64, verdict Verdict) {
	verdicts := map[string]Verdict{}
	for _, key := range slices.Concat(paths(n.mounts), n.Pause.Awaited) {
		verdicts[key] = verdict
	}
	if n.WantsWrite(n.now) {
		n.Wrote(n.now, n.now)
	}
	n.Audited(Audit{Sent: n.now, Node: Node{Ready: true, Marked: true, Stamp: stamp}, Verdicts: verdicts}, n.now)
}

func TestTwoTimeoutsAlwaysEndWithinTheWindow(t *testing.T) {
	for _, window := range []time.Duration{ShortestArmedWindow, 20 * time.Second, 47 * time.Second, 5 * time.Minute} {
		terms := terms
		terms.Window = window
		n := newNode(t, terms, share)
		for start := n.now; n.now.Sub(start) < 2*window; n.wait(0.1) {
			timeout, age := n.timeout(), n.now.Sub(start)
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
	n.does(WriteBack)
	n.wait(0.1)
	n.does(Freeze)
}

func TestOnlyAFlushedPauseFeedsTheWatchdog(t *testing.T) {
	n := newNode(t, terms, share)
	n.wait(15)
	n.does(Freeze)
	n.Zero(n.timeout())
	n.does(Flush)
	n.Equal(9*time.Second, n.timeout())

	n.mounts = []Holding{share, block}
	n.wait(1)
	n.Zero(n.timeout(), "a late mount has not been flushed")
	n.does(Freeze)
	n.does(Flush)

	n.wait(2)
	n.Done(n.Begin(n.now)[0], Survey{Stirring: []string{share.Path}}, false, n.now)
	n.Zero(n.timeout(), "something thawed a task")
	n.does(Flush)
	n.Positive(n.timeout())
	n.wait(20)
	n.Zero(n.timeout(), "no one has looked at the tasks for a window")
}

func TestANodeWithNoVolumeIsCoveredAndNotReset(t *testing.T) {
	n := newNode(t, terms)
	n.wait(60)
	n.Positive(n.timeout())
	n.does(Freeze)
	n.beat()
	n.audit(1, Claimed)
	n.does(Thaw)
}

func TestAFirstGuardPausesNothingUntilItHasALease(t *testing.T) {
	n := &node{Machine: New(terms, State{}), Assertions: require.New(t), mounts: []Holding{share}}
	n.wait(60)
	n.does()
	n.Zero(n.timeout())
	n.beat()
	n.True(n.Armed)

	n.wait(15)
	n.Machine = New(terms, n.Snapshot())
	n.wait(0)
	n.Zero(n.timeout(), "a successor has no fresh lease")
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
	n.Saw(Node{Ready: true}, n.now, n.now)
	n.False(n.MayBeat(n.now), "it answers, and has reached no server")
	n.Worked(n.now)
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
		then    []Verb
	}{
		"the claim held":                     {block, same, Claimed, []Verb{Thaw}},
		"a release may be on its way":        {block, changed, Claimed, nil},
		"the allocation is still unknown":    {share, changed, Unsettled, nil},
		"a share is lost":                    {share, changed, Lost, []Verb{Evict}},
		"a block file system is lost":        {block, changed, Lost, []Verb{Evict}},
		"in doubt, and never silent":         {share, same, Doubtful, []Verb{Thaw}},
		"in doubt, after the node went down": {share, changed, Doubtful, []Verb{Evict}},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, terms, c.holding)
			n.pause()
			n.beat()
			n.does()
			n.audit(c.stamp, c.verdict)
			n.does(c.then...)
			n.Positive(n.timeout())
		})
	}
}

func TestOnlyAReadBehindAWriteEndsAPause(t *testing.T) {
	n := newNode(t, terms, share)
	n.pause()
	n.wait(9)
	n.does(Freeze)
	read := func(sent Instant, ready bool) {
		n.Audited(Audit{Sent: sent, Node: Node{Ready: ready, Stamp: 1}, Verdicts: map[string]Verdict{share.Path: Claimed}}, n.now)
		n.does()
	}
	before := n.now
	n.wait(0.1)
	n.beat()
	read(n.now, true)
	n.Wrote(before, n.now)
	read(n.now, true)
	sent := n.now
	n.wait(0.1)
	n.Wrote(sent, n.now)
	read(sent, true)
	read(n.now, false)

	n.Done(Work{Verb: Freeze, lane: tasks, began: n.now, Holdings: n.mounts}, Survey{Stirring: []string{share.Path}}, false, n.now)
	n.Zero(n.timeout(), "a heartbeat after the gap is no reason to feed")
	n.does(Flush)
	n.audit(1, Claimed)
	n.does(Thaw)
	n.Positive(n.timeout())
}

func TestALossNeedsNoLease(t *testing.T) {
	n := newNode(t, terms, share)
	n.pause()
	n.audit(2, Lost)
	n.does(Evict)
}

func TestAClaimThatOutlastsASilenceIsThawedOnceThingsHaveSettled(t *testing.T) {
	n := newNode(t, terms, share)
	n.pause()
	for range settleRounds {
		n.beat()
		n.audit(2, Claimed)
		n.audit(2, Claimed)
		n.does()
		n.wait(2)
		n.Pause.Frozen = n.now
	}
	n.audit(2, Claimed)
	n.hangs = []Verb{Thaw}
	n.does(Thaw)
	n.False(n.Proven(n.now), "a successor must freeze again")
}

func TestALostAllocationDoesNotPassTheGate(t *testing.T) {
	for verdict, refused := range map[Verdict]bool{Claimed: false, Lost: true} {
		n := newNode(t, terms)
		n.SawAllocs(Allocs{Live: []string{"starting"}})
		n.wait(12)
		n.does(Freeze)
		n.beat()
		n.audit(1, Unsettled)
		n.does()
		n.audit(1, verdict)
		n.Equal(refused, n.does(Thaw)[0].Refuses)
	}
}

func TestAnOldIdleMountIsLeftAsItWas(t *testing.T) {
	for age, then := range map[float64]Verb{0: Evict, 600: Thaw} {
		n := newNode(t, terms, block)
		n.idle, n.now = true, n.now+Instant(age*float64(time.Second))
		n.Renewed = n.now
		n.pause()
		n.beat()
		n.audit(1, Lost)
		n.does(then)
	}
}

func TestAHeavyWriterIsFrozenEarly(t *testing.T) {
	n := newNode(t, terms, block)
	n.hangs = []Verb{WriteBack}
	n.wait(2.9)
	n.does()
	n.wait(0.1)
	n.does(WriteBack)
	n.wait(1)
	n.does(Hold)
	n.Nil(n.Pause)
	n.beat()
	n.does(Release)
	n.does()
}

func TestAVolumeThatIsNotFlushedInTimePaysAlone(t *testing.T) {
	for name, c := range map[string]struct {
		holding Holding
		fails   []Verb
		then    []Verb
	}{
		"a share is barred":           {nas, nil, []Verb{Bar}},
		"unless that cannot be done":  {nas, []Verb{Bar}, []Verb{Bar, Abandon}},
		"a file system is given up":   {block, nil, []Verb{Abandon}},
		"and so is an unknown server": {share, nil, []Verb{Abandon}},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, terms, c.holding)
			n.hangs, n.fails = []Verb{Flush}, c.fails
			n.pause()
			n.wait(1.9)
			n.does()
			n.wait(0.1)
			n.does(Freeze, c.then[0])
			n.does(append([]Verb(nil), c.then[1:]...)...)
			n.True(n.Proven(n.now))
		})
	}
}

func TestAFlushThatEndsAfterTheThawProvesNothingAndIsUndone(t *testing.T) {
	n := newNode(t, terms, block)
	n.hangs = []Verb{Flush}
	n.pause()
	n.beat()
	n.audit(1, Claimed)
	n.does(Thaw)
	n.does()
	n.Done(n.hung[0], Survey{}, false, n.now)
	n.False(n.does(Unseal)[0].Shelved)
	n.does()
}

func TestAFileSystemThatWasLeftFrozenIsCheckedWhenItReturns(t *testing.T) {
	n := newNode(t, terms, block)
	n.pause()
	n.beat()
	n.audit(2, Lost)
	n.does(Evict)
	n.does(Thaw)
	n.mounts, n.hangs = []Holding{block}, []Verb{Unseal}
	n.wait(0)
	work := n.does(Unseal)[0]
	n.True(work.Shelved)
	n.Done(work, Survey{NeedsReset: "it has changed"}, false, n.now)
	n.Zero(n.timeout())
}

func TestAVolumeThatCannotBeDroppedEndsInAReset(t *testing.T) {
	n := newNode(t, terms, share)
	n.pause()
	n.hangs = []Verb{Evict}
	n.audit(2, Lost)
	n.does(Evict)
	n.wait(179)
	n.does(Freeze)
	n.Positive(n.timeout())
	n.wait(1)
	n.does()
	n.Zero(n.timeout())
}

func TestPauseLimit(t *testing.T) {
	limited := terms
	limited.PauseLimit = time.Second
	n := newNode(t, limited, share, block)
	n.pause()
	n.wait(1)
	n.does(Evict, Evict)
}

func TestLocksOnAShareAreGivenUpOnce(t *testing.T) {
	limited := terms
	limited.LockLimit = time.Second
	n := newNode(t, limited, share, block)
	n.pause()
	n.wait(1)
	n.Equal([]Holding{share}, n.does(Unlock)[0].Holdings)
	n.does()
}

func TestATaskThatOutlivesItsMountOrItsAllocationIsKilled(t *testing.T) {
	n := newNode(t, terms, share, block)
	n.mounts = []Holding{block}
	n.wait(1)
	n.Equal([]Holding{share}, n.does(Kill)[0].Holdings)
	n.SawAllocs(Allocs{Over: []string{block.Alloc}})
	n.wait(0)
	n.Equal([]Holding{block}, n.does(Kill)[0].Holdings)
	n.does()
}

func TestTheWatchdogRestsOnlyOnceTheServersKnow(t *testing.T) {
	n := newNode(t, terms)
	n.Equal(structs.DutyGuards, n.Duty(n.now), "the allocations have yet to be read")
	n.SawAllocs(Allocs{})
	n.Equal(structs.DutyIdle, n.Duty(n.now))
	n.Positive(n.timeout())
	n.Reported = structs.DutyIdle
	n.True(n.Feeding(n.now).Rests)

	n.SawAllocs(Allocs{Live: []string{"placed"}})
	n.Equal(structs.DutyGuards, n.Duty(n.now))
	n.Positive(n.timeout())
}

func TestAnOnlyServersMachineNeverPauses(t *testing.T) {
	n := newNode(t, terms, block)
	n.Alone, n.Reported = true, structs.DutyAlone
	n.wait(3600)
	n.does()
	n.True(n.Feeding(n.now).Rests)
	n.beat()
	n.Alone = false
	n.does()
	n.Positive(n.timeout())
	n.pause()
}

func TestAResetIsDueOnlyJustBeforeItComes(t *testing.T) {
	n := newNode(t, terms, block)
	n.hangs = []Verb{Flush, Abandon}
	n.pause()
	n.wait(2.9)
	n.False(n.ResetIsDue(n.now))
	n.wait(0.1)
	n.True(n.ResetIsDue(n.now))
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
	n.does(Stop)
	n.does(Await)
	n.False(n.MayLeave())
	n.now += Instant(30 * time.Second)
	n.Renewed = n.now
	n.beat()
	n.does(Unmount)
	n.mounts = nil
	n.wait(0)
	n.does(Kill)
	n.True(n.MayLeave())
}

func TestAShutdownThatTakesAMountLeavesItsTaskTimeToEnd(t *testing.T) {
	n := newNode(t, terms, block)
	n.mounts, n.hangs = nil, []Verb{Kill}
	n.wait(0)
	work := n.does(Kill)[0]
	n.True(work.MaySpare)
	n.Done(work, Survey{Spared: true}, false, n.now)
	n.does()
	n.ShutDown(n.now)
	n.does(Stop)
	n.wait(5.9)
	n.does(Await)
	n.wait(0.5)
	n.False(n.does(Kill)[0].MaySpare)
}

// To abandon it would write to a disk that is another node's by then.
func TestAFrozenFileSystemStaysProvenWhateverStirs(t *testing.T) {
	n := newNode(t, terms, block)
	n.hangs = []Verb{Flush}
	n.pause()
	n.Done(n.hung[0], Survey{Sealed: true}, false, n.now)
	for range 10 {
		n.wait(2)
		steps := n.Begin(n.now)
		n.Len(steps, 1)
		n.Done(steps[0], Survey{Stirring: []string{block.Path}, Loose: []string{block.Path}}, false, n.now)
		n.True(n.Proven(n.now))
	}
}

func TestNoVolumePaysForASlowLook(t *testing.T) {
	n := newNode(t, terms, share, block)
	n.hangs = []Verb{Freeze}
	n.wait(12)
	n.does(Freeze)
	n.wait(3)
	n.does()
	n.Done(n.hung[0], Survey{}, false, n.now)
	n.hangs = nil
	n.does(Freeze, Flush, Flush)
	n.True(n.Proven(n.now))
}

func TestABarThatOutlastsItsPauseIsTakenAway(t *testing.T) {
	n := newNode(t, terms, nas)
	n.hangs = []Verb{Flush, Thaw}
	n.wait(12)
	n.does(Freeze)
	n.does(Flush)
	n.wait(3)
	n.does(Freeze, Bar)
	n.beat()
	n.audit(1, Claimed)
	n.does(Thaw)
	n.Done(n.hung[1], Survey{Barred: true}, false, n.now)
	n.fails = []Verb{Bar}
	n.does(Bar)
	n.fails = nil
	n.wait(1)
	n.Empty(n.does(Bar)[0].Servers)
	n.does()
}
