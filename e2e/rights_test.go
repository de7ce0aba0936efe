package e2e

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

func (a author) policy() (rules string) {
	for _, i := range a.Perm(5)[:1+a.IntN(3)] {
		rules += fmt.Sprintf("namespace %q {\n%s\n}\n", []string{"*", "team", "t*", "nomad-csi", "nomad-*"}[i], a.pick(
			`policy = "read"`, `policy = "write"`, `policy = "write"`, `policy = "deny"`, `capabilities = ["csi-mount-volume"]`, `capabilities = ["submit-job", "deny"]`,
			`variables { path "*" { capabilities = ["write"] } }`, "policy = \"write\"\n"+`variables { path "pa*" { capabilities = ["deny"] } }`,
			`variables { path "other" { capabilities = ["write"] } }`))
	}
	return rules + a.pick("", `plugin { policy = "read" }`, `plugin { policy = "read" }`, `plugin { policy = "list" }`) + "\n" +
		a.pick(`node { policy = "read" }`, `node { policy = "write" }`)
}

// TestRightsAreAsNomadJudgesThem compares what we make of seeded policies with what Nomad says to real writes.
func TestRightsAreAsNomadJudgesThem(t *testing.T) {
	needs(t, "1.4.0", "Variables")
	scenario(t, cluster.Options{ACLs: true}, func(c *lab) {
		c.addNamespaces("team", structs.RecordNamespace)
		admin, err := rpc.New(rpc.Config{Token: c.ManagementToken()})
		c.NoError(err)
		a, ctx, outcomes := author{rand.New(rand.NewPCG(1, 0))}, context.Background(), map[string]bool{}
		const absent = "00000000-0000-0000-0000-000000000000"
		for i := range 150 {
			token, policies := &nomad.ACLToken{Type: "client"}, []string{a.policy(), a.policy()}[:1+a.IntN(2)]
			for j, rules := range policies {
				name := fmt.Sprint("p", i, "-", j)
				_, err := c.API.ACLPolicies().Upsert(&nomad.ACLPolicy{Name: name, Rules: rules}, nil)
				c.NoError(err)
				if j == 0 {
					token.Policies = []string{name}
					continue
				}
				role, _, err := c.API.ACLRoles().Create(&nomad.ACLRole{Name: name, Policies: []*nomad.ACLRolePolicyLink{{Name: name}}}, nil)
				c.NoError(err)
				token.Roles = []*nomad.ACLTokenRoleLink{{ID: role.ID}}
			}
			token, _, err := c.API.ACLTokens().Create(token, nil)
			c.NoError(err)
			client, key := admin.As(token.SecretID), structs.Key{Namespace: "team", ID: absent}
			_, written := client.SetVariable(ctx, structs.Variable{Path: structs.PausePath, ModifyIndex: 1, Items: structs.Items{Record: "{}"}})
			for right, answers := range map[string][2]error{
				"release":  {client.MayRelease(ctx, key.Namespace), client.Wake(ctx, key)},
				"evaluate": {client.MayEvaluate(ctx, key.Namespace), client.Evaluate(ctx, key)},
				"records":  {client.MayWriteRecords(ctx), written},
				"mark":     {client.MayMarkNodes(ctx), client.MarkDown(ctx, absent, "")},
			} {
				denied := errors.Is(answers[1], rpc.ErrDenied)
				c.Equal(denied, answers[0] != nil, "%s: %v\n%s", right, answers, strings.Join(policies, "\n---\n"))
				outcomes[fmt.Sprint(right, denied)] = true
			}
		}
		c.GreaterOrEqual(len(outcomes), 7, "the policies are too much alike")
		c.Equal(errors.Is(admin.MarkDown(ctx, absent, ""), rpc.ErrDenied), admin.MayMarkNodes(ctx) != nil)
	})
}
