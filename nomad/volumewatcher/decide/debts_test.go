package decide

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

var dbDisk = structs.Disk{Plugin: "san", ExternalID: "db"}

func (r *region) listing(listing structs.Listing) {
	listing.Disk = dbDisk
	r.update(func(txn *state.Txn) { txn.SetListings("san", []*structs.Listing{&listing}) })
}

func (r *region) stray(host structs.HostID) {
	r.listing(structs.Listing{Strays: map[structs.HostID]structs.Stray{host: {}}})
}

func owedIn(records []structs.Record) []structs.OwedDetach {
	var owed []structs.OwedDetach
	for _, record := range records {
		if debt, ok := record.(structs.OwedDetach); ok {
			owed = append(owed, debt)
		}
	}
	return owed
}

// inDebt is a region where Nomad has dropped db's claim on the purged node n1.
func inDebt(t *testing.T) *region {
	r := newRegion()
	r.lose("db", "n1")
	require.Empty(t, owedIn(r.plan().Remember))
	r.set(structs.NodeGone, "n1")
	r.remember(owedIn(r.plan().Remember)[0])
	r.expect(t, "db: release-after")
	r.free("db", "n1")
	return r
}

func TestOwedDetachNeedsTheSameEvidenceAsAClaim(t *testing.T) {
	inDebt(t).expectAfter(t, DefaultReleaseAfter, "db: release-after", "db: detach-only on release_after")
}

func TestEvidenceOfAReleaseCarriesOverToItsDetach(t *testing.T) {
	r := newRegion()
	r.lose("db", "n1")
	r.controllers()
	r.remember(r.force("db", "n1").Owe[0])
	r.free("db", "n1")
	r.expect(t, "db: no-controller")
	r.controllers(structs.Instance{NodeID: "n6", Healthy: true, Attaches: true})
	r.tenants("n1")
	r.expect(t, "db: detach-only on operator")
	r.set(structs.NodeReady, "n1")
	r.set(structs.NodeDown, "n1")
	r.expect(t, "db: release-after")
}

func TestOwedDetachEnds(t *testing.T) {
	for name, event := range map[string]func(*region){
		"when the volume runs elsewhere": func(r *region) { r.claim("db", "n2", structs.AllocRunning) },
		"when the host uses it again":    func(r *region) { r.install("n1b", "worker-1", "h1"); r.claim("db", "n1b", structs.AllocRunning) },
		"when the storage shows none":    func(r *region) { r.listing(structs.Listing{Clear: slices.Clone(r.store.View().Memory.Owed)}) },
	} {
		r := inDebt(t)
		r.claim("db", "n2", structs.AllocPending)
		require.Empty(t, owedIn(r.plan().Forget), name)
		event(r)
		require.Len(t, owedIn(r.plan().Forget), 1, name)
	}
}

func TestClaimThatVanishesBetweenTwoReadsLeavesADebt(t *testing.T) {
	r := newRegion()
	r.claim("db", "n1", structs.AllocRunning)
	before := r.store.View()
	r.set(structs.NodeDown, "n1")
	r.free("db", "n1")
	require.Empty(t, Dropped(before, r.store.View(), r.config, r.now), "Nomad had all it needs to detach")
	r.controllers()
	require.Equal(t, structs.HostID("h1"), Dropped(before, r.store.View(), r.config, r.now)[0].Host)
}

func TestStrayOnAReadyHost(t *testing.T) {
	r := newRegion()
	r.detachFences()
	r.free("db", "n1")
	r.stray("h1")
	r.expectAfter(t, DefaultReleaseAfter, "db: release-after", "db: not-needed")

	r.claim("db", "n2", structs.AllocPending)
	r.expect(t, "db: host-in-use")
	require.Equal(t, []structs.NodeID{"n1"}, r.plan().Inspect)
	for _, source := range []string{"db", "since-deregistered"} {
		r.tenants("n1", &structs.Alloc{Job: key("old"), Status: structs.AllocRunning, Group: structs.Group{Volumes: []structs.VolumeRequest{{Source: source}}}})
		require.Equal(t, []string{"db: host-in-use"}, verdicts(r.force("db", "n1")))
	}
	r.tenants("n1")
	r.expect(t, "db: detach-only on release_after")

	r.update(func(txn *state.Txn) { txn.NoteDetached(dbDisk, &structs.Node{ID: "n1"}, "h1") })
	r.stray("h1")
	r.expect(t)
}

func TestStrayOnAHostThatNomadNeverKnewIsOnlyReported(t *testing.T) {
	r := newRegion()
	r.detachFences()
	r.claim("db", "n2", structs.AllocPending)
	r.stray("backup-server")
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
	r.expect(t, "db: whole-claim on detach_fences")
	node := r.node("n1")
	r.update(func(txn *state.Txn) { txn.NoteDetached(dbDisk, node, "h1") })
	r.claim("db", "n1", structs.AllocLost, begun)
	r.expect(t, "db: free-only on detach_fences")
	require.Empty(t, r.plan().Owe)
	require.Empty(t, owedIn(r.plan().Remember))
}
