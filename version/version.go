// Package version names this release.
package version

// Version is also that of the packages.
const Version = "0.1.0"
