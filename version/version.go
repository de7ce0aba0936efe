// Package version names this build.
package version

// Version is set by the release build.
var Version = "0.1.0-dev"
