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
	JobDown     Topic = "job-down"
	Blind       Topic = "blind"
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
	Jobs     []structs.Key  `json:",omitempty"`
}

func names(noun string, keys []structs.Key) string {
	var ids []string
	for _, key := range keys {
		ids = append(ids, key.ID)
	}
	return text.Count(len(ids), noun) + ": " + text.List(ids)
}

func messageFor(e events.Event, page string) (Message, bool) {
	node := cmp.Or(e.Node, &structs.Node{})
	if e.Machine != nil {
		node = e.Machine.Node
	}
	m := Message{At: time.Now().UTC(), NodeID: node.ID, NodeName: node.Name, Volumes: e.Volumes}
	for _, its := range e.Jobs {
		m.Jobs = append(m.Jobs, its.Job)
	}
	name, took := "Node "+text.Quote(node.Label()), e.Took.Round(100*time.Millisecond)
	view := "history?node=" + url.QueryEscape(string(node.ID))
	switch e.Kind {
	case events.NodeSilent:
		m.Topic, m.Severity, m.Title, m.Text = Failover, Warning, "A node with volumes is silent", name+" has fallen silent, with "+names("volume", e.Volumes)+"."
	case events.PoweringOff:
		m.Topic, m.Severity, m.Title, m.Text = PowerOff, Warning, "Powering off a machine", name+" is silent and holds a write claim, so its fence powers it off."
	case events.NeedsPerson:
		m.Topic, m.Severity, m.Title, view = NeedsPerson, Critical, "Volumes wait for a person", "node?id="+url.QueryEscape(string(node.ID))
		m.Text = fmt.Sprintf(`%s has %s. They wait: %s. Run "nomad-csi csi doctor".`, name, names("volume", e.Volumes), e.Why)
	case events.JobDown:
		m.Topic, m.Severity, m.Title, view = JobDown, Critical, "Jobs cannot write", ""
		m.Text = fmt.Sprintf(`Unable to write for %s, %s. The cause: %s. Run "nomad-csi csi status".`, took.Round(time.Second), names("job", m.Jobs), e.Why)
	case events.Blind:
		m.Topic, m.Severity, m.Title, view = Blind, Critical, "A watcher cannot see", ""
		m.Text = fmt.Sprintf("A watcher has been unable to see for %s, so a job may be down with nobody told: %s.", took.Round(time.Second), e.Why)
	case events.Sees:
		m.Topic, m.Severity, m.Title, m.Text, view = Recovery, Info, "The watcher sees again", "The watcher sees again, after "+e.Why+".", ""
	case events.Recovered:
		m.Topic, m.Severity, m.Title = Recovery, Info, "The volumes are in use again"
		m.Text = fmt.Sprintf("%s: none of its jobs is down any more, after %s.", name, took)
	case events.RunsAgain:
		// A node's jobs get one message, when the last is back.
		if e.Node == nil {
			m.Topic, m.Severity, m.Title, view = Recovery, Info, "Jobs write again", "history"
			m.Text = fmt.Sprintf("Writing again after %s, %s.", took, names("job", m.Jobs))
		}
	}
	if page != "" {
		m.URL = page + "#/" + view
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
