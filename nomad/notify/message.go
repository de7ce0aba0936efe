// Package notify tells people of failovers, over HTTP. An endpoint's URL and headers are secrets, and
// appear in no error.
package notify

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/events"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// Severity is how much a message matters.
type Severity string

// The severities.
const (
	Info     Severity = "info"
	Warning  Severity = "warning"
	Critical Severity = "critical"
)

// Severities lists them, least first.
var Severities = []Severity{Info, Warning, Critical}

func (s Severity) reaches(least Severity) bool {
	return slices.Index(Severities, s) >= slices.Index(Severities, least)
}

// Topic is what a message is about.
type Topic string

// The topics.
const (
	Failover    Topic = "failover"
	PowerOff    Topic = "power-off"
	NeedsPerson Topic = "needs-person"
	Recovery    Topic = "recovery"
	Test        Topic = "test"
)

// Message is one notification. Its JSON is the plain format.
type Message struct {
	Topic       Topic
	Severity    Severity
	At          time.Time
	Title, Text string
	// URL is the view of the watcher's page that shows it.
	URL      string         `json:",omitempty"`
	NodeID   structs.NodeID `json:",omitempty"`
	NodeName string         `json:",omitempty"`
	Volumes  []structs.Key  `json:",omitempty"`
}

func messageFor(e events.Event, page string) (Message, bool) {
	node := e.Node
	if e.Machine != nil {
		node = e.Machine.Node
	}
	if node == nil {
		return Message{}, false
	}
	m := Message{At: time.Now().UTC(), NodeID: node.ID, NodeName: node.Name, Volumes: e.Volumes}
	var ids []string
	for _, volume := range e.Volumes {
		ids = append(ids, volume.ID)
	}
	name, volumes := fmt.Sprintf("Node %q", node.Label()), text.Count(len(ids), "volume")+": "+text.List(ids)
	view := "history?node="
	switch e.Kind {
	case events.NodeSilent:
		m.Topic, m.Severity, m.Title, m.Text = Failover, Warning, "A node with volumes is silent", name+" has fallen silent, with "+volumes+"."
	case events.PoweringOff:
		m.Topic, m.Severity, m.Title, m.Text = PowerOff, Warning, "Powering off a machine", name+" is silent and holds a write claim, so its fence powers it off."
	case events.NeedsPerson:
		m.Topic, m.Severity, m.Title, view = NeedsPerson, Critical, "Volumes wait for a person", "node?id="
		m.Text = fmt.Sprintf(`%s has %s. They wait: %s. Run "nomad-csi csi doctor".`, name, volumes, e.Why)
	case events.Recovered:
		m.Topic, m.Severity, m.Title = Recovery, Info, "The volumes are in use again"
		m.Text = fmt.Sprintf("%s: all its volumes are in use again, after %s.", name, e.Took.Round(100*time.Millisecond))
	}
	if page != "" {
		m.URL = page + "#/" + view + url.QueryEscape(string(node.ID))
	}
	return m, m.Topic != ""
}

// Format is the shape of a request.
type Format string

// The formats.
const (
	JSON  Format = "json"
	Slack Format = "slack"
	Ntfy  Format = "ntfy"
)

// Formats lists them all.
var Formats = []Format{JSON, Slack, Ntfy}

// slackEscapes keep a name from becoming a link or a mention.
var slackEscapes = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")

var ntfyPriorities = map[Severity]string{Warning: "high", Critical: "urgent"}

// render puts no name in a header.
func (m Message) render(format Format) (body []byte, header http.Header, err error) {
	header = http.Header{"Content-Type": {"application/json"}}
	switch format {
	case Slack:
		body, err = json.Marshal(struct {
			Text     string `json:"text"`
			Markdown bool   `json:"mrkdwn"`
		}{Text: strings.TrimSpace(slackEscapes.Replace(m.Text) + " " + m.URL)})
	case Ntfy:
		body = []byte(m.Text)
		header = http.Header{"Content-Type": {"text/plain; charset=utf-8"}, "Title": {m.Title}, "Priority": {cmp.Or(ntfyPriorities[m.Severity], "default")}}
		if m.URL != "" {
			header.Set("Click", m.URL)
		}
	default:
		body, err = json.Marshal(m)
	}
	return body, header, err
}
