//go:build !linux

package main

import "github.com/nomad-csi/nomad-csi/e2e/cluster"

// The sandbox has refused before these are reached.
func getDemoTools(string) error { return nil }
func demo(cluster.Tools)        {}
