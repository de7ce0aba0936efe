package history

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/doctor"
	"github.com/nomad-csi/nomad-csi/nomad/events"
	"github.com/nomad-csi/nomad-csi/nomad/records"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// shelf is Nomad's Variables. beforeSave runs once, between a recorder's read and its write.
type shelf struct {
	stored     map[string]structs.Variable
	writes     uint64
	beforeSave func() error
}

func newShelf() *shelf { return &shelf{stored: map[string]structs.Variable{}} }

func (s *shelf) Variables(context.Context) (map[string]uint64, error) {
	indexes := map[string]uint64{"pause": 1}
	for path, v := range s.stored {
		indexes[path] = v.ModifyIndex
	}
	return indexes, nil
}

func (s *shelf) Variable(_ context.Context, path string) (*structs.Variable, error) {
	return new(s.stored[path]), nil
}

func (s *shelf) SavePage(_ context.Context, page structs.HistoryPage, index uint64) (err error) {
	if before := s.beforeSave; before != nil {
		if s.beforeSave = nil; before() != nil {
			return rpc.ErrUnreachable
		}
	}
	if s.stored[page.Path()].ModifyIndex != index {
		return rpc.ErrConflict
	}
	s.writes++
	s.stored[page.Path()], err = records.Encode(page, s.writes)
	return err
}

func (s *shelf) DropPage(_ context.Context, path string, _ uint64) error {
	delete(s.stored, path)
	return nil
}

func (s *shelf) read(t *testing.T) []structs.Entry {
	entries, gap, err := New(s, s).Read(t.Context())
	require.NoError(t, err)
	require.Empty(t, gap)
	return entries
}

var pi = &structs.Node{ID: "11111111-2222", Name: "pi", Status: structs.NodeDown}

func about(kind events.Kind, namespace, id string) events.Event {
	return events.Event{Kind: kind, Evidence: structs.EvidencePower,
		Case: &decide.Case{Node: pi, Volume: &structs.Volume{Key: structs.Key{Namespace: namespace, ID: id}}}}
}

func TestManyReleasesAreOneWriteAndAQuietClusterNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newShelf()
		r := New(s, s)
		ctx, stop := context.WithTimeout(t.Context(), time.Hour)
		defer stop()
		for i := range 200 {
			r.Hear(about(events.Released, "default", fmt.Sprint("v", i)))
		}
		ordinaryStop := about(events.Holding, "default", "db")
		ordinaryStop.Case.Reason = decide.Grace
		r.Hear(ordinaryStop)
		r.Run(ctx, func() bool { return true }, func(e events.Event) { t.Error(e) })
		require.EqualValues(t, 1, s.writes)
		stories := Stories(s.read(t), doctor.Everyone{}, Filter{}, time.Now())
		require.Len(t, stories, 1)
		require.Len(t, stories[0].Steps, 1)
		require.Len(t, stories[0].Steps[0].Volumes, 200)
	})
}

func TestTheOldestPagesGo(t *testing.T) {
	s := newShelf()
	r := New(s, s)
	const total = 700
	for i := range total {
		r.Hear(events.Event{Kind: events.Ordered, Why: fmt.Sprint(i, strings.Repeat("<", 5000)), Since: time.Now()})
	}
	require.NoError(t, r.Save(t.Context()))
	require.Len(t, s.stored, mostPages)
	for _, page := range s.stored {
		require.LessOrEqual(t, len(page.Items.Record), pageBytes)
	}
	entries := s.read(t)
	require.Less(t, len(entries), total)
	require.Contains(t, entries[len(entries)-1].Detail, fmt.Sprint(total-1))
}

func TestNothingIsLostToAnotherWriterOrAFailure(t *testing.T) {
	s := newShelf()
	first, second := New(s, s), New(s, s)
	first.Hear(about(events.Released, "default", "a"))
	second.Hear(about(events.Released, "default", "b"))
	s.beforeSave = func() error { return errors.New("no leader") }
	require.Error(t, first.Save(t.Context()))
	s.beforeSave = func() error { return second.Save(t.Context()) }
	require.NoError(t, first.Save(t.Context()))
	require.Len(t, s.read(t), 2)
}

func TestADamagedPageIsPassedOver(t *testing.T) {
	s := newShelf()
	s.stored["history/0000000001"] = structs.Variable{Path: "history/0000000001", ModifyIndex: 9, Items: structs.Items{Record: "{"}}
	r := New(s, s)
	r.Hear(about(events.Released, "default", "a"))
	require.NoError(t, r.Save(t.Context()))
	entries, gap, err := r.Read(t.Context())
	require.NoError(t, err)
	require.Len(t, entries, 1)
	require.Contains(t, gap, "history/0000000001")
}

func TestAFailureIsToldOnceAndEndsWithTheRelease(t *testing.T) {
	r, db := New(nil, nil), structs.Key{Namespace: "default", ID: "db"}
	for i := range 50 {
		events.Sink(r.Hear).Fail(events.OpRelease, fmt.Errorf("locked %d", i), about("", db.Namespace, db.ID))
	}
	require.Len(t, r.pending(), 1)
	require.Equal(t, map[structs.Key]string{db: "locked 0"}, LastFailures(r.pending(), []structs.Key{db}, time.Now()))
	r.Hear(about(events.Released, db.Namespace, db.ID))
	require.Empty(t, LastFailures(r.pending(), []structs.Key{db}, time.Now()))
}

type teamOnly struct{ doctor.Everyone }

func (teamOnly) Volumes(namespace string) bool { return namespace == "team" }
func (teamOnly) Nodes() bool                   { return false }
func (teamOnly) Records() bool                 { return false }

// Its events name no jobs, as the entries of the first releases do not.
func TestStories(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, both := New(nil, nil), []structs.Key{{Namespace: "team", ID: "web"}, {Namespace: "payroll", ID: "salaries"}}
		failover := func() {
			r.Hear(events.Event{Kind: events.NodeSilent, Node: pi, Volumes: both, Since: time.Now()})
			time.Sleep(time.Hour)
			r.Hear(events.Event{Kind: events.Ordered, Node: pi, Volumes: both, Why: "released", Actor: "night-shift", Since: time.Now()})
			r.Hear(events.Event{Kind: events.Recovered, Node: pi})
			r.Hear(events.Event{Kind: events.NodeBack, Node: pi})
			time.Sleep(time.Minute)
		}
		failover()
		failover()
		tell := func(viewer doctor.Viewer, filter api.HistoryFilter) []api.Story {
			resolved, _ := Resolve(filter, r.pending(), Names{}, viewer)
			return Stories(r.pending(), viewer, resolved, time.Now())
		}
		all := tell(doctor.Everyone{}, api.HistoryFilter{})
		require.Len(t, all, 2)
		require.InDelta(t, 3600, all[0].OutageSeconds, 0)
		require.Contains(t, fmt.Sprint(all[0]), `An operator with token "night-shift" released "web"`)
		for filter, want := range map[api.HistoryFilter]int{
			{Since: 10 * time.Minute}: 1, {Node: "pi"}: 2, {Node: "11111111"}: 2, {Node: "PI "}: 2, {Node: "p"}: 2, {Node: "q"}: 0,
			{Volume: "web"}: 2, {Volume: "We"}: 2, {Volume: "eb"}: 0,
		} {
			require.Len(t, tell(doctor.Everyone{}, filter), want, filter)
		}
		theirs := fmt.Sprint(tell(teamOnly{}, api.HistoryFilter{}))
		require.Contains(t, theirs, "web")
		require.NotRegexp(t, "payroll|salaries|night-shift", theirs)
		require.Empty(t, tell(teamOnly{}, api.HistoryFilter{Volume: "salaries"}))
	})
}

func TestAFilterPrefersAWholeNameAndSaysWhenNothingHasIt(t *testing.T) {
	entries := []structs.Entry{{Occasion: structs.Occasion{Kind: structs.EntryReleased, NodeID: pi.ID, NodeName: pi.Name}, Volumes: []string{"db2"}}}
	filter, note := Resolve(api.HistoryFilter{Volume: "db"}, entries, Names{Volumes: []string{"db"}}, doctor.Everyone{})
	require.Empty(t, Stories(entries, doctor.Everyone{}, filter, time.Now()))
	require.Empty(t, note)
	_, note = Resolve(api.HistoryFilter{Node: "pj"}, entries, Names{}, doctor.Everyone{})
	require.Equal(t, `no node "pj" is known, now or in the history. The nearest are "pi"`, note)
}

func TestAPageOfTheLastReleaseStillReads(t *testing.T) {
	page, err := records.DecodeAs[structs.HistoryPage](structs.Variable{Path: "history/0000000001", Items: structs.Items{Format: "1", Record: `{"number":1,"entries":[
		{"at":"2026-12-01T10:00:00Z","kind":"node-silent","node_id":"n1","node_name":"pi","namespace":"default","volumes":["db","web"]},
		{"at":"2026-12-01T10:00:02Z","kind":"runs-again","node_id":"n1","node_name":"pi","namespace":"default","volumes":["web"]},
		{"at":"2026-12-01T10:00:30Z","kind":"runs-again","node_id":"n1","node_name":"pi","namespace":"default","volumes":["db"]},
		{"at":"2026-12-01T10:00:30Z","kind":"recovered","node_id":"n1","node_name":"pi"},
		{"at":"2026-12-02T10:00:00Z","kind":"node-silent","node_id":"n1","node_name":"pi","namespace":"default","volumes":["db"]}]}`}})
	require.NoError(t, err)
	all := Stories(page.Entries, doctor.Everyone{}, Filter{}, time.Now())
	require.Len(t, all, 2)
	require.Equal(t, []any{30.0, 4, 0.0, false}, []any{all[0].OutageSeconds, len(all[0].Steps), all[1].OutageSeconds, all[1].Ongoing})
	require.InDelta(t, 2, Stories(page.Entries, doctor.Everyone{}, Filter{Volume: map[string]bool{"web": true}}, time.Now())[0].OutageSeconds, 0)
	require.Empty(t, NewLedger(page.Entries).Open)
}

func TestAReminderThatIsDatedAfterTheEndOpensNothing(t *testing.T) {
	began := time.Now().Add(-time.Hour)
	at := func(seconds time.Duration, kind structs.EntryKind) structs.Entry {
		occasion := structs.Occasion{Kind: kind, NodeID: pi.ID, Namespace: "default"}
		return structs.Entry{At: began.Add(seconds * time.Second), Occasion: occasion, Jobs: []string{"db"}, Volumes: []string{"data"}}
	}
	entries := []structs.Entry{at(0, structs.EntrySilent), at(26, structs.EntryRunsAgain), at(30, structs.EntryJobDown)}
	require.Empty(t, NewLedger(entries).Open)
	stories := Stories(entries, doctor.Everyone{}, Filter{}, time.Now())
	require.Len(t, stories, 1)
	require.False(t, stories[0].Ongoing)
	require.InDelta(t, 26, stories[0].OutageSeconds, 0.01)
}
