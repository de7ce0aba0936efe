// Package state holds what is known about one region, and since when. It does no I/O and reads no
// clock: package mirror feeds it, and View hands it to whatever decides.
package state

import (
	"time"

	"github.com/hashicorp/go-memdb"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

var (
	volumes = table[*structs.Volume]{"volumes",
		func(v *structs.Volume) string { return keyID(v.Key) },
		func(v *structs.Volume) []string { return []string{v.Disk.Plugin} }}
	nodes = table[*structs.Node]{"nodes",
		func(n *structs.Node) string { return string(n.ID) },
		func(n *structs.Node) []string { return n.Reports }}
	jobs = table[*JobState]{"jobs", func(j *JobState) string { return keyID(j.Key) }, (*JobState).plugins}

	plugins     = table[*structs.Plugin]{name: "plugins", id: func(p *structs.Plugin) string { return p.ID }}
	records     = table[Stored]{name: "records", id: func(s Stored) string { return s.path }}
	blocked     = table[*structs.BlockedJob]{name: "blocked", id: func(b *structs.BlockedJob) string { return b.EvalID }}
	failures    = table[structs.ReleaseFailure]{name: "failures", id: func(f structs.ReleaseFailure) string { return keyID(f.Volume) }}
	stalled     = table[*structs.Alloc]{name: "stalled", id: func(a *structs.Alloc) string { return a.ID }}
	questions   = table[structs.Question]{name: "questions", id: func(q structs.Question) string { return string(q.Node) }}
	flights     = table[structs.Flight]{name: "flights", id: func(f structs.Flight) string { return f.Plugin }}
	listings    = table[*structs.Listing]{name: "listings", id: func(l *structs.Listing) string { return l.Plugin }}
	answered    = table[structs.Answered]{name: "answered", id: func(a structs.Answered) string { return attachmentID(a.Attachment()) }}
	nodeAllocs  = table[NodeAllocs]{name: "node-allocs", id: func(n NodeAllocs) string { return string(n.Node) }}
	jobAllocs   = table[JobAllocs]{name: "job-allocs", id: func(j JobAllocs) string { return keyID(j.Job) }}
	fenceChecks = table[fenceCheck]{name: "fence-checks", id: func(c fenceCheck) string { return machineID(c.machine) }}
	facts       = table[regionFacts]{name: "facts", id: func(regionFacts) string { return "" }}
)

type regionFacts struct {
	region                            structs.Region
	windows                           structs.Windows
	memoryFault                       string
	unsteadyAt, electedAt, jobsReadAt time.Time
}

// Store is safe for concurrent use.
type Store struct{ db *memdb.MemDB }

// New returns an empty store.
func New() *Store {
	schema := &memdb.DBSchema{Tables: map[string]*memdb.TableSchema{}}
	for _, t := range []*memdb.TableSchema{
		volumes.schema(), nodes.schema(), jobs.schema(), plugins.schema(), records.schema(),
		blocked.schema(), failures.schema(), listings.schema(), answered.schema(), nodeAllocs.schema(),
		jobAllocs.schema(), fenceChecks.schema(), stalled.schema(), questions.schema(), flights.schema(), facts.schema(),
	} {
		schema.Tables[t.Name] = t
	}
	return &Store{db: must(memdb.NewMemDB(schema))}
}

// Txn is a set of changes that readers see all at once.
type Txn struct {
	txn *memdb.Txn
	now time.Time
}

// Update applies changes that were observed at the given time.
func (s *Store) Update(now time.Time, change func(*Txn)) {
	txn := s.db.Txn(true)
	defer txn.Abort()
	change(&Txn{txn: txn, now: now})
	txn.Commit()
}

func (t *Txn) changeFacts(change func(*regionFacts)) {
	known, _ := facts.get(t.txn, "")
	change(&known)
	facts.put(t.txn, known)
}

// SetRegion stores what is known about the servers.
func (t *Txn) SetRegion(region structs.Region) {
	t.changeFacts(func(known *regionFacts) {
		if known.region.Leader != "" && known.region.Leader != region.Leader {
			known.unsteadyAt, known.electedAt = t.now, t.now
		}
		known.region = region
	})
}

// SetWindows stores what is known of the servers' heartbeat settings.
func (t *Txn) SetWindows(windows structs.Windows) {
	t.changeFacts(func(known *regionFacts) { known.windows = windows })
}

// NoteUnsteady records that the servers could not be read.
func (t *Txn) NoteUnsteady() { t.changeFacts(func(known *regionFacts) { known.unsteadyAt = t.now }) }

// NoteJobsRead records that the jobs are current.
func (t *Txn) NoteJobsRead() { t.changeFacts(func(known *regionFacts) { known.jobsReadAt = t.now }) }

// PutPlugin stores a plugin.
func (t *Txn) PutPlugin(plugin *structs.Plugin) { plugins.put(t.txn, plugin) }

// DeletePlugin forgets a plugin.
func (t *Txn) DeletePlugin(id string) { plugins.delete(t.txn, id) }

// SetBlocked replaces the blocked jobs.
func (t *Txn) SetBlocked(all []*structs.BlockedJob) { blocked.replace(t.txn, all) }

// SetStalled replaces the allocations that have got stuck on a volume.
func (t *Txn) SetStalled(all []*structs.Alloc) { stalled.replace(t.txn, all) }
