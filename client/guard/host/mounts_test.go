//go:build linux

package host

import (
	"fmt"
	"strings"
	"testing"

	"github.com/moby/sys/mountinfo"
	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/client/guard/lease"
)

const (
	plugin = "/opt/nomad/data/client/csi/node/san"
	alloc  = "0b1c2d3e-0000-4000-8000-000000000001"
	usage  = "/rw-file-system-single-node-writer"
)

func published(volume string) string { return plugin + "/per-alloc/" + alloc + "/" + volume + usage }

// tableOf takes lines of device, root, mount point, type and source.
func tableOf(t *testing.T, lines ...string) mountTable {
	var text strings.Builder
	for i, line := range append([]string{"8:1 / / ext4 /dev/sda1"}, lines...) {
		f := strings.Fields(line)
		fmt.Fprintf(&text, "%d 1 %s %s %s rw - %s %s rw\n", i+1, f[0], f[1], f[2], f[3], f[4])
	}
	table, err := mountinfo.GetMountsFromReader(strings.NewReader(text.String()), nil)
	require.NoError(t, err)
	return table
}

// named leaves out what identifies the file system.
func named(holdings []lease.Holding) (names []lease.Holding) {
	for _, h := range holdings {
		names = append(names, lease.Holding{Path: h.Path, Alloc: h.Alloc, Volume: h.Volume, Kind: h.Kind})
	}
	return names
}

func TestOnlyAShareWithOneAddressCanBeBarred(t *testing.T) {
	for mount, server := range map[string]string{
		"nfs4 rw,vers=4.1,proto=tcp,addr=10.0.0.5":             "10.0.0.5:2049",
		"nfs rw,vers=3,proto=tcp6,port=12049,addr=fd00::5":     "[fd00::5]:12049",
		"cifs rw,vers=3.1.1,addr=10.0.0.5,soft":                "10.0.0.5:445",
		"nfs rw,vers=3,proto=udp,addr=10.0.0.5":                "",
		"nfs4 rw,proto=tcp,max_connect=2,addr=10.0.0.5":        "",
		"cifs rw,addr=10.0.0.5,multichannel,max_channels=2":    "",
		"ceph rw,name=nomad,mon_addr=10.0.0.5:6789,addr=1.2.3": "",
	} {
		fsType, options, _ := strings.Cut(mount, " ")
		require.Equal(t, server, serverOf(&mountinfo.Info{FSType: fsType, VFSOptions: options}), mount)
	}
}

func TestKindsOfStorage(t *testing.T) {
	for mount, kind := range map[string]lease.Kind{
		"0:50 / %s cifs //nas/db":                lease.Share,
		"0:50 /db %s nfs4 nas:/db":               lease.Share,
		"252:0 / %s ext4 /dev/rbd0":              lease.Block,
		"0:61 /@ %s btrfs /dev/drbd1000":         lease.Block,
		"0:62 / %s fuse.juicefs JuiceFS":         lease.FUSE,
		"253:3 / %s gfs2 /dev/mapper/shared":     lease.Cluster,
		"8:1 /srv/volumes/db %s ext4 /dev/sda1":  lease.Share, // to freeze this would stop the machine
		"8:1 / %s ext4 /dev/sda1":                lease.Share,
		"8:16 /volumes/db %s xfs /dev/sdb":       lease.Share,
		"8:32 / %s ext4 /dev/looked-at-by-admin": lease.Block,
	} {
		table := tableOf(t, "8:16 / /srv/big xfs /dev/sdb", "8:32 / /mnt ext4 /dev/looked-at-by-admin", fmt.Sprintf(mount, published("db")))
		require.Equal(t, []lease.Holding{{Path: published("db"), Alloc: alloc, Volume: "db", Kind: kind}}, named(table.holdings()), mount)
	}
	raw := tableOf(t, "0:5 /rbd0 "+strings.Replace(published("db"), "file-system", "block-device", 1)+" devtmpfs udev")
	require.Equal(t, lease.Device, raw.holdings()[0].Kind)
}

func TestVolumeIDsStayText(t *testing.T) {
	for escaped, id := range map[string]string{`a\040b`: "a b", "team/db[0]": "team/db[0]", `a\012b`: "a\nb", "staging/x": "staging/x"} {
		holdings := tableOf(t, "0:50 / "+published(escaped)+" cifs //nas/db").holdings()
		require.Equal(t, []lease.Holding{{Path: published(id), Alloc: alloc, Volume: id, Kind: lease.Share}}, named(holdings))
	}
}

func TestOnlyWhatCanWriteIsHeld(t *testing.T) {
	staged := plugin + "/staging/default/db" + usage + "/0001-handle"
	table := tableOf(t,
		"252:0 / "+staged+" ext4 /dev/rbd0",
		"252:0 / "+published("db")+" ext4 /dev/rbd0",
		"252:1 / "+plugin+"/staging/alone"+usage+" ext4 /dev/rbd1",
		"0:50 / "+plugin+"/staging/share"+usage+" cifs //nas/share",
		"0:51 / "+strings.Replace(published("docs"), "/rw-", "/ro-", 1)+" cifs //nas/docs",
		"0:52 / /mnt/nas cifs //nas/other",
	)
	holdings := table.holdings()
	require.Equal(t, []lease.Holding{
		{Path: published("db"), Alloc: alloc, Volume: "db", Kind: lease.Block},
		{Path: plugin + "/staging/alone" + usage, Volume: "alone", Kind: lease.Block},
	}, named(holdings))
	require.Equal(t, []string{staged}, table.stagingOf(holdings[:1]))
	require.Empty(t, table.stagingOf(holdings[1:]))
	require.Equal(t, []string{plugin}, table.pluginDirs(t.TempDir()), "a wrong data_dir hides nothing")
}
