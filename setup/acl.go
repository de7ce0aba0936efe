//go:build linux

package setup

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/hashicorp/go-version"
	nomad "github.com/hashicorp/nomad/api"

	"github.com/nomad-csi/nomad-csi/deploy"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
)

// The policies have the names that the manual gives them, so that setup meets those that were made by hand.
const releasePolicy, failoverPolicy = "nomad-csi", "nomad-csi-failover"

var policyNames = []string{releasePolicy, failoverPolicy}

// policy is one that the watcher needs. stored is nil if Nomad has none of that name.
type policy struct {
	name, rules string
	stored      *nomad.ACLPolicy
}

// shippedFor is the policy that is named for the newest release not after this one.
func shippedFor(release *version.Version) (name string) {
	var best *version.Version
	for _, file := range deploy.Names("policy/nomad-*.hcl") {
		from := version.Must(version.NewVersion(strings.TrimSuffix(strings.TrimPrefix(file, "policy/nomad-"), ".hcl")))
		if name == "" || release.GreaterThanOrEqual(from) && (from.GreaterThan(best) || best.GreaterThan(release)) {
			name, best = file, from
		}
	}
	return name
}

func description(rules string) string {
	return fmt.Sprintf("For the nomad-csi watchers. Setup keeps it current until you change it (%.4x).", sha256.Sum256([]byte(rules)))
}

// isUsers reports whether someone has changed it, and so whether it must stay as it is.
func (p policy) isUsers() bool {
	return p.stored != nil && p.stored.Description != description(p.stored.Rules) &&
		!slices.ContainsFunc(deploy.Names("policy/*"), func(file string) bool { return sameSettings(deploy.Text(file), p.stored.Rules) })
}

func (p policy) isDue() bool {
	return p.stored == nil || !p.isUsers() && !sameSettings(p.stored.Rules, p.rules)
}

func reading(ctx context.Context) *nomad.QueryOptions {
	return new(nomad.QueryOptions).WithContext(ctx)
}
func writing(ctx context.Context) *nomad.WriteOptions {
	return new(nomad.WriteOptions).WithContext(ctx)
}

func (c *cluster) readPolicies(ctx context.Context) ([]policy, error) {
	all := []policy{{name: releasePolicy, rules: deploy.Text(shippedFor(c.oldest))}, {name: failoverPolicy, rules: deploy.Text("policy/failover.hcl")}}
	for i := range all {
		var err error
		if all[i].stored, _, err = c.api.ACLPolicies().Info(all[i].name, reading(ctx)); err != nil && !rpc.HasStatus(err, http.StatusNotFound) {
			return nil, err
		}
	}
	return all, nil
}

func (c *cluster) applyPolicies(ctx context.Context) error {
	all, err := c.readPolicies(ctx)
	for _, p := range all {
		if err == nil && p.isDue() {
			_, err = c.api.ACLPolicies().Upsert(&nomad.ACLPolicy{Name: p.name, Description: description(p.rules), Rules: p.rules}, writing(ctx))
		}
	}
	return err
}

// Each server has a token of its own, so that one can be undone while the others run.
func (c *cluster) tokenName() string { return "nomad-csi on " + c.server() }

// isWatchers knows a token that has no right but by our policies.
func isWatchers(token *nomad.ACLTokenListStub) bool {
	return len(token.Policies) > 0 && len(token.Roles) == 0 && !slices.ContainsFunc(token.Policies, func(name string) bool { return !slices.Contains(policyNames, name) })
}

// ownToken is nil if setup has made none for this server.
func (c *cluster) ownToken(ctx context.Context) (*nomad.ACLTokenListStub, error) {
	all, _, err := c.api.ACLTokens().List(reading(ctx))
	if i := slices.IndexFunc(all, func(t *nomad.ACLTokenListStub) bool {
		return t.Name == c.tokenName() && isWatchers(t) && t.ExpirationTime == nil
	}); i >= 0 {
		return all[i], nil
	}
	return nil, err
}

// makeToken takes the one that a run which was cut short has left.
func (c *cluster) makeToken(ctx context.Context) (secret string, err error) {
	own, err := c.ownToken(ctx)
	if err != nil {
		return "", err
	}
	var token *nomad.ACLToken
	if own != nil {
		token, _, err = c.api.ACLTokens().Info(own.AccessorID, reading(ctx))
	} else {
		token, _, err = c.api.ACLTokens().Create(&nomad.ACLToken{Name: c.tokenName(), Type: "client", Policies: policyNames}, writing(ctx))
	}
	if err != nil {
		return "", err
	}
	return token.SecretID, nil
}

// deleteTokens takes this server's, or all the watchers' in this region. The policies go with the last token that has them.
func (c *cluster) deleteTokens(ctx context.Context, everyServers bool) error {
	regions, err := c.api.Regions().List()
	if err != nil {
		return err
	}
	home, err := c.rpc.RegionName(ctx)
	if err != nil {
		return err
	}
	used := false
	for _, region := range regions {
		all, _, err := c.api.ACLTokens().List((&nomad.QueryOptions{Region: region}).WithContext(ctx))
		if err != nil {
			return err
		}
		for _, token := range all {
			if region != home || token.Global && len(regions) > 1 || !isWatchers(token) || !everyServers && token.Name != c.tokenName() {
				used = used || slices.ContainsFunc(token.Policies, func(name string) bool { return slices.Contains(policyNames, name) })
			} else if _, err := c.api.ACLTokens().Delete(token.AccessorID, writing(ctx)); err != nil {
				return err
			}
		}
	}
	if used {
		return nil
	}
	return c.deletePolicies(ctx)
}

// deletePolicies leaves one that the user has changed, or has given to a job or a role.
func (c *cluster) deletePolicies(ctx context.Context) error {
	all, err := c.readPolicies(ctx)
	roles, _, _ := c.api.ACLRoles().List(reading(ctx)) // Nomad 1.3 has none
	for _, p := range all {
		inRole := slices.ContainsFunc(roles, func(role *nomad.ACLRoleListStub) bool {
			return slices.ContainsFunc(role.Policies, func(link *nomad.ACLRolePolicyLink) bool { return link.Name == p.name })
		})
		if err == nil && p.stored != nil && !p.isUsers() && !inRole && (p.stored.JobACL == nil || *p.stored.JobACL == nomad.JobACL{}) {
			_, err = c.api.ACLPolicies().Delete(p.name, writing(ctx))
		}
	}
	return err
}
