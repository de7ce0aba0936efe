//go:build !unix

package stock

import "os"

// Become runs the stock binary in this process's stead, as nearly as a system with no exec allows.
func Become(args []string) (int, error) { return Run(args, os.Stdin, os.Stdout, os.Stderr) }
