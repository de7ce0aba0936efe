package snapshot

import (
	"context"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/doctor"
	"github.com/nomad-csi/nomad-csi/nomad/mirror"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// Examine gives the doctor's findings as of the moment that a snapshot was taken.
func Examine(ctx context.Context, path string, rules decide.Config) (*api.Report, error) {
	state, err := Open(path)
	if err != nil {
		return nil, err
	}
	return state.Examine(ctx, rules)
}

// Examine gives the doctor's findings.
func (s *State) Examine(ctx context.Context, rules decide.Config) (*api.Report, error) {
	m := mirror.NewAt(s, s.TakenAt)
	if err := m.Refresh(ctx, mirror.Everything); err != nil {
		return nil, err
	}
	rules.OneOff = true
	if err := m.Inspect(ctx, nil, doctor.Suspects(decide.Decide(m.Store().View(), rules, s.TakenAt, nil), nil)); err != nil {
		return nil, err
	}
	view := m.Store().View()
	report := doctor.Examine(doctor.Scene{
		View: view, Plan: decide.Decide(view, rules, s.TakenAt, nil), Config: rules, Now: s.TakenAt, Viewer: doctor.Everyone{},
	}, doctor.Probes{})
	report.Snapshot = &api.Snapshot{Index: s.Index, TakenAt: s.TakenAt}
	return report, nil
}
