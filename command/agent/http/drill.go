package http

import (
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/operations"
)

func checkDrill(o *operations.Operator, r *http.Request) (*api.DrillTarget, error) {
	return o.CheckDrill(r.Context(), r.URL.Query().Get("node"), api.DrillFault(r.URL.Query().Get("fault")))
}

func recordDrill(o *operations.Operator, r *http.Request) (*api.DrillResult, error) {
	query := r.URL.Query()
	moved, movedErr := strconv.ParseBool(query.Get("moved"))
	outage, outageErr := time.ParseDuration(query.Get("outage"))
	overlap, overlapErr := time.ParseDuration(query.Get("overlap"))
	lost, lostErr := strconv.ParseUint(query.Get("lost"), 10, 31)
	if errors.Join(movedErr, outageErr, overlapErr, lostErr) != nil || outage < 0 || overlap < 0 {
		return nil, badRequest("give moved as true or false, outage and overlap as times such as 2.5s, and lost as a count")
	}
	return o.RecordDrill(r.Context(), query.Get("node"), api.DrillResult{
		PluginID: query.Get("plugin"), Fault: api.DrillFault(query.Get("fault")), Moved: moved,
		OutageSeconds: outage.Seconds(), OverlapSeconds: overlap.Seconds(), LostWrites: int(lost), Detach: api.DetachEffect(query.Get("detach")),
	})
}
