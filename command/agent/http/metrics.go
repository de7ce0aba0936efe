package http

import (
	"context"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/events"
	"github.com/nomad-csi/nomad-csi/nomad/health"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher"
)

var (
	heldClaims    = prometheus.NewDesc("nomad_csi_held_claims", "Claims that the watcher does not release, by reason.", []string{"reason"}, nil)
	oldestHeld    = prometheus.NewDesc("nomad_csi_oldest_held_claim_seconds", "How long the oldest claim that is not in use has been waiting to go.", nil, nil)
	owed          = prometheus.NewDesc("nomad_csi_owed_detaches", "Disks that may still be attached after their claim has gone.", nil, nil)
	missing       = prometheus.NewDesc("nomad_csi_missing_disks", "Running allocations whose disk the storage does not list on their host.", nil, nil)
	guards        = prometheus.NewDesc("nomad_csi_guard_nodes", "Ready nodes that run a node plugin, by the state of their guard.", []string{"state"}, nil)
	lastSync      = prometheus.NewDesc("nomad_csi_last_sync_timestamp_seconds", "Time of the last good read from Nomad, of the table that is furthest behind; 0 before the first.", nil, nil)
	jobs          = prometheus.NewDesc("nomad_csi_jobs", "Task groups that have a CSI volume, by whether they write.", []string{"state"}, nil)
	longestOutage = prometheus.NewDesc("nomad_csi_longest_outage_seconds", "How long the job that has been unable to write the longest has been so; 0 if all write.", nil, nil)
	blind         = prometheus.NewDesc("nomad_csi_blind_seconds", "How long the watcher has been unable to read Nomad, or to see every volume; 0 while it can.", nil, nil)
	leading       = prometheus.NewDesc("nomad_csi_leading", "1 if this watcher is the one to act.", nil, nil)
	paused        = prometheus.NewDesc("nomad_csi_paused", "1 while the watchers are paused.", nil, nil)
)

// Metrics has no label that could name a volume, since the route needs no token.
type Metrics struct {
	releases *prometheus.CounterVec
	latency  prometheus.Histogram
	errors   *prometheus.CounterVec
	status   func() volumewatcher.Status
}

// NewMetrics returns counters at zero.
func NewMetrics() *Metrics {
	m := &Metrics{
		releases: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "nomad_csi_releases_total", Help: "Claims and attachments that the watcher released, by evidence.",
		}, []string{"evidence"}),
		latency: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "nomad_csi_release_seconds", Help: "Time from seeing that a claim is not in use to reading back that it is gone.",
			Buckets: []float64{0.05, 0.25, 1, 5, 15, 60, 330, 900, 3600},
		}),
		errors: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "nomad_csi_errors_total", Help: "Failed operations of the watcher.",
		}, []string{"operation"}),
	}
	// A counter that appears with its first count is missed by increase().
	for _, op := range events.Operations {
		m.errors.WithLabelValues(string(op))
	}
	for _, evidence := range structs.AllEvidence {
		m.releases.WithLabelValues(string(evidence))
	}
	return m
}

// Count is an events.Sink.
func (m *Metrics) Count(e events.Event) {
	switch e.Kind {
	case events.Released:
		m.releases.WithLabelValues(string(e.Evidence)).Inc()
		m.latency.Observe(e.Took.Seconds())
	case events.Failed:
		m.errors.WithLabelValues(string(e.Operation)).Inc()
	}
}

// Describe implements prometheus.Collector.
func (m *Metrics) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{heldClaims, oldestHeld, owed, missing, guards, jobs, longestOutage, blind, lastSync, leading, paused} {
		out <- desc
	}
}

// Collect implements prometheus.Collector.
func (m *Metrics) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	status := m.status()
	for reason, count := range status.Held {
		gauge(heldClaims, float64(count), string(reason))
	}
	for _, state := range structs.GuardStates {
		gauge(guards, float64(status.Guards[state]), string(state))
	}
	for _, state := range health.States {
		gauge(jobs, float64(status.Jobs[state]), string(state))
	}
	var age, synced, unseeing float64
	if !status.BlindSince.IsZero() {
		unseeing = time.Since(status.BlindSince).Seconds()
	}
	if !status.OldestHeld.IsZero() {
		age = time.Since(status.OldestHeld).Seconds()
	}
	if !status.LastSync.IsZero() {
		synced = float64(status.LastSync.Unix())
	}
	gauge(longestOutage, status.LongestOutage.Seconds())
	gauge(blind, unseeing)
	gauge(oldestHeld, age)
	gauge(lastSync, synced)
	gauge(owed, float64(status.Owed))
	gauge(missing, float64(status.Missing))
	gauge(leading, map[bool]float64{true: 1}[status.Leading])
	gauge(paused, map[bool]float64{true: 1}[status.Paused])
}

// Handler serves the counters, and gauges of the status.
func (m *Metrics) Handler(status func() volumewatcher.Status, assess func(context.Context) (*api.Protection, error)) http.Handler {
	m.status = status
	registry := prometheus.NewRegistry()
	registry.MustRegister(m, m.releases, m.latency, m.errors, &unprotected{assess: assess}, collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}
