package setup

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// guest is a virtual machine or a container.
type guest struct {
	ID       int `json:"vmid"`
	Name     string
	Host     string `json:"node"`
	Type     string
	Status   string
	Template int
	// macs are in lower case.
	macs []string
}

func (p Proxmox) hostAndPort() (host, port string) {
	address, err := url.Parse("https://" + strings.TrimPrefix(strings.TrimSpace(p.Address), "https://"))
	if err != nil {
		return p.Address, ""
	}
	return address.Hostname(), cmp.Or(address.Port(), "8006")
}

func askProxmox[Data any](ctx context.Context, p Proxmox, path, ticket string, form url.Values) (Data, error) {
	var reply struct{ Data Data }
	method, address := map[bool]string{true: http.MethodGet, false: http.MethodPost}[form == nil], net.JoinHostPort(p.hostAndPort())
	request, err := http.NewRequestWithContext(ctx, method, "https://"+address+"/api2/json/"+path, strings.NewReader(form.Encode()))
	if err != nil {
		return reply.Data, fmt.Errorf("-proxmox is %q: give a host, and a port if that is not 8006", p.Address)
	}
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	request.AddCookie(&http.Cookie{Name: "PVEAuthCookie", Value: ticket})
	client := http.Client{Timeout: 15 * time.Second, Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: p.Insecure}}}
	response, err := client.Do(request)
	if errors.As(err, new(*tls.CertificateVerificationError)) {
		return reply.Data, fmt.Errorf("the certificate of Proxmox at %s is not trusted here: install its CA on this machine, or add -proxmox-insecure", address)
	} else if err != nil {
		return reply.Data, fmt.Errorf("cannot reach Proxmox: %w", err)
	}
	defer response.Body.Close()
	switch {
	case response.StatusCode == http.StatusUnauthorized:
		return reply.Data, fmt.Errorf("the password of %s is wrong for Proxmox: check it, and -proxmox-user with its realm", p.User)
	case response.StatusCode != http.StatusOK:
		return reply.Data, fmt.Errorf("asking Proxmox for %s: %s. The user needs VM.Audit and VM.PowerMgmt on each guest", path, response.Status)
	}
	err = json.NewDecoder(response.Body).Decode(&reply)
	return reply.Data, err
}

var macPattern = regexp.MustCompile(`(?:[0-9a-f]{2}:){5}[0-9a-f]{2}`)

// guests lists those that the user may see, without the templates.
func (p Proxmox) guests(ctx context.Context) ([]guest, error) {
	login, err := askProxmox[struct{ Ticket string }](ctx, p, "access/ticket", "", url.Values{"username": {p.User}, "password": {p.Password}})
	if err != nil {
		return nil, err
	}
	all, err := askProxmox[[]guest](ctx, p, "cluster/resources?type=vm", login.Ticket, nil)
	all = slices.DeleteFunc(all, func(g guest) bool { return g.Template != 0 })
	for i, g := range all {
		// A guest on a host that is down can still be known by its name.
		settings, _ := askProxmox[map[string]json.RawMessage](ctx, p, fmt.Sprintf("nodes/%s/%s/%d/config", url.PathEscape(g.Host), url.PathEscape(g.Type), g.ID), login.Ticket, nil)
		for key, value := range settings {
			if strings.HasPrefix(key, "net") {
				all[i].macs = append(all[i].macs, macPattern.FindAllString(strings.ToLower(string(value)), -1)...)
			}
		}
	}
	return all, err
}

// identity is what a node's machine can be known by.
type identity struct {
	name, hostname string
	macs           []string
	// sure means that those are all its addresses, so that a guest with none of them is another machine.
	sure bool
}

func (g guest) hasMAC(node identity) bool {
	return slices.ContainsFunc(g.macs, func(mac string) bool { return slices.Contains(node.macs, mac) })
}

// findGuest goes by the operator, then the network address, then the name. It never picks among several that run.
func findGuest(all []guest, node identity, given string) (found guest, how string, err error) {
	short := func(name string) string { return strings.ToLower(strings.Split(name, ".")[0]) }
	for _, way := range []struct {
		how  string
		fits func(guest) bool
	}{
		{"as you said", func(g guest) bool { return strconv.Itoa(g.ID) == given }},
		{"by its MAC address", func(g guest) bool { return given == "" && g.hasMAC(node) }},
		{"by its name", func(g guest) bool {
			return given == "" && g.Name != "" && (short(g.Name) == short(node.name) || short(g.Name) == short(node.hostname))
		}},
	} {
		fitting := slices.DeleteFunc(slices.Clone(all), func(g guest) bool { return !way.fits(g) })
		if running := slices.DeleteFunc(slices.Clone(fitting), func(g guest) bool { return g.Status != "running" }); len(running) > 0 {
			fitting = running
		}
		switch {
		case len(fitting) > 1:
			err = fmt.Errorf("both guest %d and guest %d fit node %q", fitting[0].ID, fitting[1].ID, node.name)
		case len(fitting) == 0:
			continue
		case node.sure && len(fitting[0].macs) > 0 && !fitting[0].hasMAC(node):
			err = fmt.Errorf("guest %d has no network address of node %q, so the fence would power off another machine", fitting[0].ID, node.name)
		default:
			return fitting[0], way.how, nil
		}
		break
	}
	return guest{}, "", cmp.Or(err, fmt.Errorf("%w for node %q", errNoGuest, node.name))
}

var errNoGuest = errors.New("the Proxmox user sees no guest")
