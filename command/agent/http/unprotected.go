package http

import (
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/nomad-csi/nomad-csi/api"
)

var unprotectedVolumes = prometheus.NewDesc("nomad_csi_unprotected_volumes",
	"Volumes that are stuck, or would not move by themselves in time with one writer, by the worst outcome of a power cut and a partition.", []string{"outcome"}, nil)

const (
	slow api.Outcome = "slow"
	// protectionLasts keeps a route that needs no token from causing many reads.
	protectionLasts = 30 * time.Second
	// protectionPatience is well within a scrape's timeout.
	protectionPatience = 3 * time.Second
)

// unprotected keeps its last counts while Nomad cannot be read.
type unprotected struct {
	assess func(context.Context) (*api.Protection, error)

	mu      sync.Mutex
	askedAt time.Time
	counts  map[api.Outcome]int
}

func (*unprotected) Describe(out chan<- *prometheus.Desc) { out <- unprotectedVolumes }

func (u *unprotected) Collect(out chan<- prometheus.Metric) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if time.Since(u.askedAt) > protectionLasts {
		ctx, cancel := context.WithTimeout(context.Background(), protectionPatience)
		defer cancel()
		if protection, err := u.assess(ctx); err == nil {
			u.counts = map[api.Outcome]int{}
			for _, volume := range protection.Volumes {
				if u.counts[volume.Worst()]++; volume.Slow() {
					u.counts[slow]++
				}
			}
		}
		u.askedAt = time.Now()
	}
	for _, outcome := range []api.Outcome{slow, api.OutcomeWaits, api.OutcomeTwoWriters} {
		if u.counts != nil {
			out <- prometheus.MustNewConstMetric(unprotectedVolumes, prometheus.GaugeValue, float64(u.counts[outcome]), string(outcome))
		}
	}
}
