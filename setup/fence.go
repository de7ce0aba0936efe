//go:build linux

package setup

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/zclconf/go-cty/cty"

	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/evidence"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

const (
	fenceName    = "setup-proxmox"
	proxmoxAgent = "/usr/sbin/fence_pve"
)

// planFence finds each node's guest, and asks the real agent about it.
func (p *planner) planFence(ctx context.Context) (*Step, error) {
	if _, err := exec.LookPath(proxmoxAgent); err != nil {
		return nil, errors.New(proxmoxAgent + " is missing: install the package fence-agents, or fence-agents-pve where it is apart")
	}
	guests, err := p.Proxmox.guests(ctx)
	if err != nil {
		return nil, err
	}
	nodes := slices.DeleteFunc(p.c.view.SortedNodes(), (*structs.Node).Silent)
	for name := range p.Proxmox.Guests {
		if !slices.ContainsFunc(nodes, func(n *structs.Node) bool { return n.Name == name }) {
			return nil, fmt.Errorf("-proxmox-guest names %q, which is no node that is ready", name)
		}
	}
	plugs, containers, owners := map[string]cty.Value{}, map[string]cty.Value{}, map[int]string{}
	var told []string
	for _, node := range nodes {
		if rule, _ := p.m.config.Rules.Fences.For(node.Name); rule != nil && !strings.HasPrefix(rule.Name, fenceName) {
			p.leave("Node %q keeps your own fence %q.", node.Name, rule.Name)
			continue
		}
		known, err := p.identify(ctx, node)
		if err != nil {
			return nil, err
		}
		found, how, err := findGuest(guests, known, p.Proxmox.Guests[node.Name])
		if other, taken := owners[found.ID]; err == nil && (taken || plugs[node.Name] != cty.NilVal) {
			err = fmt.Errorf("guest %d and the name %q must each stand for one node, and do not (%s)", found.ID, node.Name, other)
		}
		switch {
		case errors.Is(err, errNoGuest) && p.Proxmox.Guests[node.Name] == "":
			p.leave("Node %q gets no fence, since the Proxmox user sees no guest for it. If it is one, add -proxmox-guest=%s.", node.Name, text.Command(node.Name+"=VMID"))
			continue
		case err != nil:
			return nil, fmt.Errorf("%w: name the right one with -proxmox-guest=%s", err, text.Command(node.Name+"=VMID"))
		}
		if err := checkOn(ctx, &evidence.Agent{Command: proxmoxAgent, Options: p.fenceOptions(found.Type)}, strconv.Itoa(found.ID), node); err != nil {
			return nil, err
		}
		if plugs[node.Name], owners[found.ID] = cty.StringVal(strconv.Itoa(found.ID)), node.Name; found.Type != "qemu" {
			containers[node.Name] = cty.ObjectVal(map[string]cty.Value{"vmtype": cty.StringVal(found.Type)})
		}
		told = append(told, text.Sprintf("%q is guest %d, %s", node.Name, found.ID, how))
	}
	if len(plugs) == 0 {
		return nil, errors.New("no node is left for a Proxmox fence: give its user VM.Audit on the guests, or name them with -proxmox-guest=NODE=VMID")
	}
	return &Step{
		What:  "Add a Proxmox fence, which reports each of these as on: " + strings.Join(told, "; ") + ".",
		Why:   "A machine that is known to be off gives up its volumes in seconds.",
		Price: "A node that is cut off while it holds a volume is POWERED OFF, and stays off until you start it. The password is stored for the agent's user alone.",
		Files: []File{p.d.put(fencePath, p.fenceFile(plugs, containers), private, p.m.owner)},
	}, nil
}

func (p *planner) fenceOptions(guestType string) map[string]string {
	host, port := p.Proxmox.hostAndPort()
	options := map[string]string{"ip": host, "ipport": port, "username": p.Proxmox.User, "password": p.Proxmox.Password, "pve_node_auto": "1", "vmtype": guestType}
	if p.Proxmox.Insecure {
		options["ssl_insecure"] = "1"
	}
	return options
}

func (p *planner) fenceFile(plugs, containers map[string]cty.Value) string {
	options := map[string]cty.Value{}
	for name, value := range p.fenceOptions("qemu") {
		options[name] = cty.StringVal(value)
	}
	file := hclwrite.NewEmptyFile()
	fence := file.Body().AppendNewBlock("fence", []string{fenceName}).Body()
	fence.SetAttributeValue("command", cty.StringVal(proxmoxAgent))
	fence.SetAttributeValue("plugs", cty.ObjectVal(plugs))
	if fence.SetAttributeValue("options", cty.ObjectVal(options)); len(containers) > 0 {
		fence.SetAttributeValue("node_options", cty.ObjectVal(containers))
	}
	return ownFile + string(file.Bytes())
}

func (p *planner) identify(ctx context.Context, node *structs.Node) (identity, error) {
	known := identity{name: node.Name, hostname: node.Site.Hostname, sure: node == p.c.node}
	if known.sure {
		links, err := net.Interfaces()
		for _, link := range links {
			known.macs = append(known.macs, link.HardwareAddr.String())
		}
		return known, err
	}
	var read struct {
		NodeResources struct{ NodeNetworks []struct{ MacAddress string } }
	}
	_, err := p.c.api.Raw().Query("/v1/node/"+string(node.ID), &read, reading(ctx))
	for _, network := range read.NodeResources.NodeNetworks {
		known.macs = append(known.macs, strings.ToLower(network.MacAddress))
	}
	return known, err
}

func checkOn(ctx context.Context, agent *evidence.Agent, plug string, node *structs.Node) error {
	off, err := agent.IsOff(ctx, plug)
	if err == nil && off {
		return fmt.Errorf("the fence reports %q as off while node %q runs, so that is another machine", plug, node.Name)
	} else if err != nil {
		return fmt.Errorf("the fence cannot tell whether node %q is on: %w", node.Name, err)
	}
	return nil
}

// checkFences tries those that the config has already.
func (p *planner) checkFences(ctx context.Context) {
	for _, node := range slices.DeleteFunc(p.c.view.SortedNodes(), (*structs.Node).Silent) {
		if rule, its := p.m.config.Rules.Fences.For(node.Name); rule != nil {
			if err := checkOn(ctx, p.m.config.Fences[rule.Name], its.Plug, node); err != nil {
				p.leave("Fix the fence %q: %v.", rule.Name, err)
			}
		}
	}
}
