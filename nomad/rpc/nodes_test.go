package rpc

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestMarkChecksTheTokenAndIsNotTakenForTheNodesOwnCall(t *testing.T) {
	var marks []fields
	rules := `node { policy = "read" }`
	c := (&server{answer: func(method string, request fields) (fields, error) {
		switch method {
		case rpcTokens.name:
			return nil, errPermission
		case rpcPolicies.name, rpcPolicy.name:
			return fields{"Policies": []fields{{"Name": "own"}}, "Policy": fields{"Rules": rules}}, nil
		}
		marks = append(marks, request)
		return nil, nil
	}}).start(t)
	require.ErrorIs(t, c.MarkDown(t.Context(), "n1", "off"), ErrDenied)
	require.Empty(t, marks)

	rules = `{"node": {"policy": "write"}}`
	require.NoError(t, c.MarkDown(t.Context(), "n1", "off"))
	require.Subset(t, marks[0], fields{"NodeID": "n1", "Status": "down", "Forwarded": true})
}

func TestOnlyASystemJobsLastEvaluationCounts(t *testing.T) {
	skipped := func(job string, index int) fields {
		return fields{"ID": job, "JobID": job, "CreateIndex": index, "FailedTGAllocs": fields{"app": fields{"ConstraintFiltered": fields{"CSI volume db": 1}}}}
	}
	c := (&server{answer: func(method string, request fields) (fields, error) {
		switch {
		case method == rpcEvals.name:
			return fields{"Evaluations": []fields{skipped("waits", 1), skipped("runs", 2)}}, nil
		case request["JobID"] == "runs":
			return fields{"Evaluations": []fields{{"ID": "later", "CreateIndex": 3}}}, nil
		}
		return nil, nil
	}}).start(t)
	evals, err := c.skippedJobs(t.Context())
	require.NoError(t, err)
	require.Len(t, evals, 1)
	require.Equal(t, "waits", evals[0].JobID)
}
