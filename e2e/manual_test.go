package e2e

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/e2e/cluster"
)

// pagesIn lists the manual's pages in a checkout, or in a package's directory of documents.
func pagesIn(t *testing.T, root string) []string {
	pages := []string{root + "/README.md", root + "/CHANGELOG.md"}
	require.NoError(t, filepath.WalkDir(root+"/docs", func(path string, _ fs.DirEntry, err error) error {
		if filepath.Ext(path) == ".md" {
			pages = append(pages, path)
		}
		return err
	}))
	return pages
}

func textOf(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

var fenced = regexp.MustCompile("(?s)```.*?```")

func anchorsOf(page string) (anchors []string) {
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)$`).FindAllStringSubmatch(fenced.ReplaceAllString(page, ""), -1) {
		anchors = append(anchors, strings.ReplaceAll(regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
	}
	return anchors
}

func checkLinks(t *testing.T, root string) {
	linked := map[string]bool{filepath.Clean(root + "/README.md"): true}
	for _, page := range pagesIn(t, root) {
		for _, link := range regexp.MustCompile(`\]\(([^):]*)\)`).FindAllStringSubmatch(fenced.ReplaceAllString(textOf(t, page), ""), -1) {
			file, anchor, _ := strings.Cut(link[1], "#")
			target := page
			if file != "" {
				target = filepath.Join(filepath.Dir(page), file)
			}
			linked[target] = true
			if assert.FileExists(t, target, "from %s", page) && anchor != "" {
				assert.Contains(t, anchorsOf(textOf(t, target)), anchor, "%s from %s", link[1], page)
			}
		}
	}
	for _, page := range pagesIn(t, root) {
		assert.True(t, linked[filepath.Clean(page)], "no link leads to %s", page)
	}
}

func TestEveryLinkLeadsSomewhere(t *testing.T) {
	t.Parallel()
	checkLinks(t, "..")
	dir := t.TempDir()
	built := cluster.Command{Argv: []string{"sh", "-ec", `cd .. && deploy/package.sh test "$0/p.deb" && dpkg -x "$0/p.deb" "$0"`, dir}, Patience: 5 * cluster.Patience}.Run()
	require.Zero(t, built.Code, built.Output())
	checkLinks(t, dir+"/usr/share/doc/nomad-csi")
}

func TestTheReferenceHasEveryKindAndReason(t *testing.T) {
	page := textOf(t, "../docs/reference/findings.md")
	for source, pattern := range map[string]string{
		"api/csi.go": `Kind = "(.*)"`, "nomad/volumewatcher/decide/reason.go": `Reason = "(.*)"`, "nomad/structs/record.go": `Evidence = "(.*)"`, "nomad/structs/history.go": `EntryKind = "(.*)"`,
	} {
		values := regexp.MustCompile(pattern).FindAllStringSubmatch(textOf(t, "../"+source), -1)
		require.NotEmpty(t, values)
		for _, value := range values {
			assert.True(t, strings.Contains(page, "`"+value[1]+"`"), value[1])
		}
	}
}
