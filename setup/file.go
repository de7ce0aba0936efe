package setup

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"regexp"
	"strings"

	"github.com/aymanbagabas/go-udiff"
)

// File is a change to one. Its JSON form is in the journal.
type File struct {
	Path string
	// Old and New are nil where there is no file.
	Old, New *Content
}

// Content is all that setup keeps of a file.
type Content struct {
	Text  string
	Mode  fs.FileMode
	Owner int
}

func (f File) changes() bool {
	return (f.Old == nil) != (f.New == nil) || f.Old != nil && *f.Old != *f.New
}

var secrets = regexp.MustCompile(`(?m)(password\s*=\s*).*$|(^)[0-9a-f]{8}-[0-9a-f-]{27}$|(-(?:encrypt|consul-auth|\w+-token)[= ])\S+`)

// Diff shows no secret. It has no lines of context, since a unit of the user's may hold one.
func (f File) Diff() string {
	shown := func(c *Content) (name, text string) {
		if c == nil {
			return os.DevNull, ""
		}
		return f.Path, secrets.ReplaceAllString(c.Text, "$1$2$3<secret>")
	}
	oldName, oldText := shown(f.Old)
	newName, newText := shown(f.New)
	diff, _ := udiff.ToUnified(oldName, newName, oldText, udiff.Lines(oldText, newText), 0) // the edits are its own
	return cmp.Or(diff, f.Path+": only a secret, the owner or the mode changes\n")
}

// sameSettings overlooks comments and spaces.
func sameSettings(a, b string) bool {
	comments := regexp.MustCompile(`(?m)^\s*#.*$`)
	bare := func(text string) string { return strings.Join(strings.Fields(comments.ReplaceAllString(text, "")), "") }
	return bare(a) == bare(b)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}
