package rpc

import (
	"context"
	"encoding/json"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// Announce adds an event to the node, for "nomad node status", that also says what its guard does now.
func (s *Self) Announce(ctx context.Context, server string, at time.Time, message string, duty structs.Duty) error {
	return s.emit(ctx, server, nodeEvent{message, "Storage", at, map[string]string{structs.DutyDetail: string(duty)}})
}

// Report adds an event that carries an observer's report. Unlike a heartbeat, it keeps no node alive.
func (s *Self) Report(ctx context.Context, server, message string, report structs.Report) error {
	text, err := json.Marshal(report)
	if err != nil {
		return err
	}
	return s.emit(ctx, server, nodeEvent{message, structs.ReportSubsystem, time.Now(), map[string]string{structs.ReportDetail: string(text)}})
}

func (s *Self) emit(ctx context.Context, server string, event nodeEvent) error {
	_, err := callAsNode[struct{}](ctx, s, server, rpcNodeEvents, func(h nodeHeader) request {
		return &struct {
			nodeHeader
			NodeEvents map[structs.NodeID][]nodeEvent
		}{h, map[structs.NodeID][]nodeEvent{h.NodeID: {event}}}
	})
	return err
}
