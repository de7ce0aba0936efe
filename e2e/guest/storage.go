package guest

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/sandbox"
	"github.com/nomad-csi/nomad-csi/e2e/storage"
)

// Ext4Image is the guest's second disk.
const Ext4Image = sandbox.Dir + "/ext4.img"

// Disks are real storage, as the guest mounts it. To the guest, 10.0.2.2 is the sandbox's loopback.
var Disks = map[string]storage.Remote{
	"smb":  {Source: "//10.0.2.2/smb", Type: "cifs", Options: "ip=10.0.2.2,user=guest,pass=,vers=3.1.1,file_mode=0666,dir_mode=0777"},
	"nfs":  {Source: "10.0.2.2:/nfs", Type: "nfs4", Options: "vers=4.1,addr=10.0.2.2,clientaddr=10.0.2.15"},
	"ext4": {Source: "/dev/vdb", Type: "ext4"},
}

// SharedFile is where the server of a share keeps the workload's file.
func SharedFile(disk string) string {
	return filepath.Join(sandbox.Dir, "shares", disk, storage.DataFile)
}

func newShare(t cluster.T, disk string) string {
	file := SharedFile(disk)
	require.NoError(t, errors.Join(os.MkdirAll(filepath.Dir(file), 0o777), os.WriteFile(file, nil, 0o666), os.Chmod(file, 0o666)))
	return filepath.Dir(file)
}

// Stored is the workload's file as the storage has it, whatever the guest holds in memory.
func Stored(disk string) ([]byte, error) {
	if disk == "ext4" {
		return exec.Command("debugfs", "-c", "-R", "cat /"+storage.DataFile, Ext4Image).Output()
	}
	return os.ReadFile(SharedFile(disk))
}

// Serve starts Samba and an NFS server, and returns each by its disk.
func Serve(t cluster.T, c *cluster.Cluster) map[string]*cluster.Process {
	t.Helper()
	private := cluster.Command{Argv: []string{"sh", "-c", `for dir in /var/lib/samba /var/lib/nfs /var/cache/samba /var/log; do mount -t tmpfs tmpfs $dir || exit; done
		mkdir -p /var/lib/samba/private /var/lib/nfs/ganesha /var/log/samba /run/samba /run/ganesha`}}.Run()
	require.Zero(t, private.Code, private.Output())
	smb, err := cluster.Spawn("smbd", nil, "smbd", "-F", "--no-process-group", "--debug-stdout", "-s", c.WriteFile("smb.conf", fmt.Sprintf(
		"[global]\nmap to guest = bad user\nload printers = no\n[smb]\npath = %s\nguest ok = yes\nread only = no\nforce user = root\n", newShare(t, "smb"))))
	require.NoError(t, err)
	nfs, err := cluster.Spawn("ganesha", nil, "ganesha.nfsd", "-F", "-L", "STDOUT", "-p", "/run/ganesha/pid", "-f", c.WriteFile("ganesha.conf", fmt.Sprintf(`
NFS_CORE_PARAM { Protocols = 4; Enable_NLM = false; Enable_RQUOTA = false; }
NFSV4 { Graceless = true; }
EXPORT { Export_Id = 1; Path = %s; Pseudo = /nfs; Access_Type = RW; Squash = No_Root_Squash; SecType = sys; FSAL { Name = VFS; } }
`, newShare(t, "nfs"))))
	require.NoError(t, err)
	for _, port := range []string{"445", "2049"} {
		c.Await("a file server on port "+port, func() bool {
			conn, err := net.Dial("tcp", "127.0.0.1:"+port)
			return err == nil && conn.Close() == nil
		})
	}
	return map[string]*cluster.Process{"smb": smb, "nfs": nfs}
}
