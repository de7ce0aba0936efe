// Command nomad-csi stands in for nomad and repairs its CSI subsystem.
package main

import (
	"os"

	"github.com/nomad-csi/nomad-csi/command"
)

func main() { os.Exit(command.Run(os.Args[1:])) }
