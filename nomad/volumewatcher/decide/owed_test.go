package decide

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

var dbDisk = structs.Disk{Plugin: "san", ExternalID: "db"}

// listing has the storage say which hosts have db.
func (r *region) listing(hosts ...structs.HostID) {
	view := r.store.View()
	r.update(func(txn *state.Txn) {
		txn.PutListing(view, view, "san", r.now, map[string][]structs.HostID{"db": hosts})
	})
}

func (r *region) answered(host structs.HostID) {
	r.update(func(txn *state.Txn) {
		txn.NoteAnswered(structs.OwedDetach{Plugin: dbDisk.Plugin, ExternalID: dbDisk.ExternalID, Host: host}, r.now)
	})
}

// wantDB registers a job that asks for db.
func (r *region) wantDB() {
	job := &structs.Job{Key: key("db"), Groups: []structs.Group{{Count: 1, Volumes: []structs.VolumeRequest{{Source: "db"}}}}}
	r.update(func(txn *state.Txn) { txn.PutJob(&state.JobState{Key: job.Key, Job: job}) })
}

func owedIn(records []structs.Record) []structs.OwedDetach {
	var owed []structs.OwedDetach
	for _, record := range records {
		if detach, ok := record.(structs.OwedDetach); ok {
			owed = append(owed, detach)
		}
	}
	return owed
}

// withOwedDetach is a region where Nomad has dropped db's claim on the purged node n1.
func withOwedDetach(t *testing.T) *region {
	r := newRegion()
	r.lose("db", "n1")
	require.Empty(t, owedIn(r.plan().Remember))
	r.set(structs.NodeGone, "n1")
	r.remember(owedIn(r.plan().Remember)[0])
	r.expect(t, "db: release-after")
	r.free("db", "n1")
	r.expect(t, "db: not-needed")
	r.wantDB()
	return r
}

func TestOwedDetachNeedsTheSameEvidenceAsAClaim(t *testing.T) {
	withOwedDetach(t).expectAfter(t, releaseAfter, "db: release-after", "db: detach-only on release_after")
}

func TestEvidenceOfAReleaseCarriesOverToItsDetach(t *testing.T) {
	r := newRegion()
	r.lose("db", "n1")
	r.controllers()
	r.remember(r.force("db", "n1").Owe[0])
	r.free("db", "n1")
	r.wantDB()
	r.expect(t, "db: no-controller")
	r.controllers(structs.Instance{NodeID: "n6", Healthy: true, Attaches: true})
	r.allocs("n1")
	r.expect(t, "db: detach-only on operator")
	r.set(structs.NodeReady, "n1")
	r.set(structs.NodeDown, "n1")
	r.expect(t, "db: release-after")
}

func TestOwedDetachEnds(t *testing.T) {
	for name, event := range map[string]func(*region){
		"when the volume runs elsewhere": func(r *region) { r.claim("db", "n2", structs.AllocRunning) },
		"when the host uses it again":    func(r *region) { r.install("n1b", "worker-1", "h1"); r.claim("db", "n1b", structs.AllocRunning) },
		"when the storage shows none":    func(r *region) { r.listing() },
	} {
		r := withOwedDetach(t)
		r.claim("db", "n2", structs.AllocPending)
		require.Empty(t, owedIn(r.plan().Forget), name)
		event(r)
		require.Len(t, owedIn(r.plan().Forget), 1, name)
	}
}

func TestClaimThatVanishesBetweenTwoReadsLeavesADetachOwed(t *testing.T) {
	r := newRegion()
	r.claim("db", "n1", structs.AllocRunning)
	before := r.plan()
	r.set(structs.NodeDown, "n1")
	r.free("db", "n1")
	require.Empty(t, Dropped(before, r.plan()), "Nomad had all it needs to detach")
	r.controllers()
	require.Equal(t, structs.HostID("h1"), Dropped(before, r.plan())[0].Host)
}

func TestStrayOnAReadyHost(t *testing.T) {
	r := newRegion()
	r.detachFences()
	r.free("db", "n1")
	r.listing("h1")
	r.expect(t, "db: not-needed")
	r.wantDB()
	r.wait(time.Hour)
	r.expect(t, "db: no-evidence")
	r.answers("n1")
	r.allocs("n1")
	r.expect(t, "db: not-needed")

	r.claim("db", "n2", structs.AllocPending)
	require.Equal(t, []structs.NodeID{"n1"}, r.plan().Inspect)
	for _, source := range []string{"db", "since-deregistered"} {
		r.allocs("n1", &structs.Alloc{ID: "old", Job: key("old"), Status: structs.AllocRunning, Group: structs.Group{Volumes: []structs.VolumeRequest{{Source: source}}}})
		require.Equal(t, []string{"db: host-in-use"}, verdicts(r.force("db", "n1")))
	}
	r.allocs("n1")
	r.expect(t, "db: needs-listing")
	r.listing("h1")
	r.expect(t, "db: detach-only on observer")

	r.wait(time.Second)
	r.answered("h1")
	r.expect(t)
	r.wait(time.Second)
	r.listing("h1")
	r.expect(t, "db: still-listed")
	r.wait(StallAfter)
	require.Equal(t, []string{"san"}, r.plan().List)
	r.listing("h1")
	r.expect(t, "db: detach-only on observer")
	r.listing("h1", "h3")
	r.expect(t, "db: not-needed", "db: not-needed")
}

func TestStrayOnAHostThatNomadNeverKnewIsOnlyReported(t *testing.T) {
	r := newRegion()
	r.detachFences()
	r.claim("db", "n2", structs.AllocPending)
	r.listing("backup-server")
	r.expect(t)
	require.Equal(t, structs.HostID("backup-server"), r.plan().Foreign[0].Host)

	order := &Order{Volume: key("db"), Host: "backup-server"}
	require.Empty(t, Decide(r.store.View(), r.config, r.now, order).Steps)
	order.Force = true
	require.Equal(t, []string{"db: detach-only on operator"}, verdicts(Decide(r.store.View(), r.config, r.now, order)))
}

func TestClaimThatNomadPutsBackIsNotDetachedAgain(t *testing.T) {
	r := releasable()
	r.set(structs.NodeGone, "n1")
	r.expect(t, "db: detach-only on detach_fences")
	r.answered("h1")
	r.claim("db", "n1", structs.AllocLost, begun)
	r.expect(t, "db: await")
	r.retry("db")
	r.expect(t, "db: free-only on detach_fences")
	require.Empty(t, r.plan().Owe)
	require.Empty(t, owedIn(r.plan().Remember))
}

func TestForcedDeregistrationLeavesADetachOwed(t *testing.T) {
	r := newRegion()
	r.lose("db", "n1")
	before := r.plan()
	r.update(func(txn *state.Txn) {
		txn.PutVolume(&structs.Volume{Key: key("db"), Disk: dbDisk, CreateIndex: r.index})
	})
	require.Len(t, Dropped(before, r.plan()), 1)
}

func TestRunningTaskThatTheStorageDoesNotList(t *testing.T) {
	r := newRegion()
	r.claim("db", "n1", structs.AllocPending)
	r.claim("unlisted", "n1", structs.AllocRunning)
	pending := r.store.View()
	r.claim("db", "n1", structs.AllocRunning)
	running := r.store.View()
	r.update(func(txn *state.Txn) {
		txn.PutListing(pending, running, "san", r.now, map[string][]structs.HostID{"db": nil})
	})
	require.Empty(t, r.plan().Missing, "the listing may be older than the attach")
	r.listing()
	require.Len(t, r.plan().Missing, 1)
	r.listing("h1")
	require.Empty(t, r.plan().Missing)
}
