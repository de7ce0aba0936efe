package command

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"os"
	"slices"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/nomad-csi/nomad-csi/command/stock"
	"github.com/nomad-csi/nomad-csi/nomad/jobcheck"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/wire"
)

// checkPatience is all the time that the check of a job file gets. What is not known by then is left out.
const checkPatience = 3 * time.Second

// submitsJob is the number of words that name "job run", "job plan" or "job validate", or 0 for any other command.
func submitsJob(args []string) int {
	words := 1
	if len(args) > 0 && args[0] == "job" {
		words = 2
	}
	if len(args) > words && slices.Contains([]string{"run", "plan", "validate"}, args[words-1]) {
		return words
	}
	return 0
}

// submitJob warns, and then hands the whole line to the stock binary as it was typed.
func submitJob(m meta, args []string) int {
	line := readStockLine(m.flagSet(), args[submitsJob(args):])
	if len(line.args) != 1 || line.isSet("h") || line.isSet("help") {
		return m.ui.exit(stock.Become(args))
	}
	if line.args[0] == "-" {
		input, err := io.ReadAll(m.ui.in)
		if err != nil {
			return m.ui.fail(err)
		}
		m.warnOfJob(line, input)
		return m.ui.exit(stock.Run(args, bytes.NewReader(input), m.ui.out, m.ui.err))
	}
	// A pipe can be read only once, and a URL should be fetched only once.
	if file, err := os.Stat(line.args[0]); err == nil && file.Mode().IsRegular() {
		m.warnOfJob(line, nil)
	}
	return m.ui.exit(stock.Become(args))
}

func (m *meta) warnOfJob(line stockLine, input []byte) {
	ctx, cancel := context.WithTimeout(context.Background(), checkPatience)
	defer cancel()
	job, region, err := m.parseJob(ctx, line, input)
	if err != nil || !slices.ContainsFunc(job.Groups, func(g structs.Group) bool { return len(g.Volumes) > 0 }) {
		return // the stock binary reports what is wrong with the file
	}
	connection := m.connectionWith(rpc.Config{})
	connection.Region = cmp.Or(region, connection.Region)
	client, err := rpc.New(connection)
	if err != nil {
		return
	}
	lacking := map[string]bool{}
	facts := jobcheck.Facts{
		FreesStoppingClaims: client.FreesStoppingClaims(ctx),
		Volume:              func(key structs.Key) (*structs.Volume, bool) { return client.VolumeOverHTTP(ctx, key) },
		LacksPlugin: func(id string) bool {
			if _, asked := lacking[id]; !asked {
				lacking[id] = client.LacksPlugin(ctx, id)
			}
			return lacking[id]
		},
	}
	for _, problem := range jobcheck.Check(job, facts) {
		m.ui.warn("Warning: %s %s", problem.Why, problem.Cure)
	}
}

// parsingFlags are those that say how a job file is read.
var parsingFlags = []string{"var", "var-file", "json", "hcl1", "hcl2-strict"}

// parseJob leaves the file to the stock binary, so that variables and functions mean what they will. The region is the file's own, if it has one.
func (m *meta) parseJob(ctx context.Context, line stockLine, input []byte) (_ *structs.Job, region string, err error) {
	parsing := stockLine{flags: []string{"-output"}}
	for _, flag := range line.given {
		if slices.Contains(parsingFlags, flag.name) {
			parsing.flags = append(parsing.flags, "-"+flag.name+"="+flag.value)
		}
	}
	output, err := stock.Output(ctx, parsing.with("job run", line.args...), bytes.NewReader(input))
	var parsed struct{ Job nomad.Job }
	if err == nil {
		err = json.Unmarshal(output, &parsed)
	}
	if err != nil {
		return nil, "", err
	}
	job := &parsed.Job
	if job.Region != nil {
		region = *job.Region
	}
	if job.Namespace == nil {
		job.Namespace = new(cmp.Or(m.namespace, os.Getenv("NOMAD_NAMESPACE"), structs.DefaultNamespace))
	}
	job.Canonicalize()
	// Nomad's API and its RPCs name a job's fields alike.
	var narrow wire.Job
	if output, err = json.Marshal(job); err == nil {
		err = json.Unmarshal(output, &narrow)
	}
	return narrow.Domain(), region, err
}
