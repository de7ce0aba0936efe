//go:build linux

package e2e

import (
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/client/guard/host"
	"github.com/nomad-csi/nomad-csi/client/guard/lease"
	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/sandbox"
)

// No test plugin mounts FUSE, so this takes the guard's steps by hand.
func TestGuardDropsAFUSEVolume(t *testing.T) {
	isolated(t, func() {
		const (
			state  = sandbox.Dir + "/client"
			behind = sandbox.Dir + "/behind"
			path   = state + "/csi/node/p/per-alloc/0b1c2d3e-0000-4000-8000-000000000001/db/rw-file-system-single-node-writer"
		)
		r := require.New(t)
		r.NoError(os.MkdirAll(path, 0o755))
		r.NoError(os.MkdirAll(behind, 0o755))
		root, err := fs.NewLoopbackRoot(behind)
		r.NoError(err)
		_, err = fs.Mount(path, root, &fs.Options{MountOptions: fuse.MountOptions{DirectMountStrict: true}})
		r.NoError(err)
		writer := exec.Command("sh", "-c", `exec 3>>"$0/data"; while :; do echo line >&3; sleep 0.05; done`, path)
		r.NoError(writer.Start())
		size := func() int64 {
			if info, err := os.Stat(behind + "/data"); err == nil {
				return info.Size()
			}
			return 0
		}
		r.True(cluster.Within(cluster.Patience, func() bool { return size() > 0 }))

		machine, err := host.New(func() string { return state }, hclog.NewNullLogger())
		r.NoError(err)
		holdings, err := machine.Holdings()
		r.NoError(err)
		r.Equal(lease.FUSE, holdings[0].Kind)
		do := func(verb lease.Verb) {
			r.True(cluster.Within(cluster.Patience, func() bool {
				found, err := machine.Do(lease.Work{Verb: verb, Holdings: holdings})
				return err == nil && len(found.Stirring) == 0 && found.NeedsReset == ""
			}), verb)
		}
		do(lease.Freeze)
		do(lease.Flush)
		paused := size()
		do(lease.Evict)
		r.Error(writer.Wait())
		r.Equal(syscall.SIGKILL, writer.ProcessState.Sys().(syscall.WaitStatus).Signal())
		holdings, err = machine.Holdings()
		r.NoError(err)
		r.Empty(holdings)
		do(lease.Thaw)
		r.NoDirExists(path)
		r.Equal(paused, size())
	})
}
