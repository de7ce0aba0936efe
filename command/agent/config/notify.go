package config

import (
	"cmp"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/nomad-csi/nomad-csi/nomad/notify"
)

// endpoints repeats no URL and no header in an error.
func (c *checker) endpoints(blocks []notifyBlock) (all []notify.Endpoint) {
	for _, b := range blocks {
		endpoint := notify.Endpoint{
			Name: b.Name, URL: strings.TrimSpace(b.URL), Headers: b.Headers,
			Format:      cmp.Or(notify.Format(strings.ToLower(strings.TrimSpace(b.Format))), notify.JSON),
			MinSeverity: cmp.Or(notify.Severity(strings.ToLower(strings.TrimSpace(b.MinSeverity))), notify.Info),
		}
		if slices.ContainsFunc(all, func(other notify.Endpoint) bool { return other.Name == b.Name }) {
			c.fail(b.At, "there is already a notify %q block: give this one another name", b.Name)
		}
		c.webAddress(endpoint.URL, b.URLAt)
		if !slices.Contains(notify.Formats, endpoint.Format) {
			c.fail(b.FormatAt, `format is %q: write "json", "slack" or "ntfy"`, b.Format)
		}
		if !slices.Contains(notify.Severities, endpoint.MinSeverity) {
			c.fail(b.MinSeverityAt, `min_severity is %q: write "info", "warning" or "critical"`, b.MinSeverity)
		}
		for name, value := range b.Headers {
			if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
				c.fail(b.HeadersAt, `a header is not valid: write each like Authorization = "Bearer abc", with no line break`)
			}
		}
		all = append(all, endpoint)
	}
	return all
}
