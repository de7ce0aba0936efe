// Package ui serves the page. Its source is in src, and "make ui" builds dist from that, so that a build of the program needs only Go.
package ui

import (
	"embed"
	"io/fs"
	"net/http"
)

// Path is where the page is served.
const Path = "/csi/"

//go:embed dist
var files embed.FS

// policy allows the page its own files and routes, and no way to turn text into markup.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

// Handler serves the files below Path.
func Handler() http.Handler {
	dist, _ := fs.Sub(files, "dist") // the name is valid
	serve := http.StripPrefix(Path, http.FileServerFS(dist))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", policy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Referrer-Policy", "no-referrer")
		w.Header().Set("Cache-Control", "no-cache")
		serve.ServeHTTP(w, r)
	})
}
