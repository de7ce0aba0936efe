package observer

import (
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

const alloc = "0a1b2c3d-0000-4000-8000-000000000001"

const asTask = "OBSERVER_TEST_TASK"

func TestMain(m *testing.M) {
	if os.Getenv(asTask) == "" {
		os.Exit(m.Run())
	}
	root, shared, volume := os.Args[1], os.Args[2], os.Args[3]
	err := errors.Join(unix.Mount("tmpfs", root, "tmpfs", 0, ""), os.Chdir(root))
	for _, dir := range []string{"alloc", "volume", "old", "jail"} {
		err = errors.Join(err, os.Mkdir(dir, 0o755))
	}
	// From its chroot, its own table shows neither mount.
	err = errors.Join(err, unix.Mount(shared, "alloc", "", unix.MS_BIND, ""), unix.Mount(volume, "volume", "", unix.MS_BIND, ""),
		unix.PivotRoot(".", "old"), unix.Unmount("old", unix.MNT_DETACH), unix.Chroot("jail"))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println()
	time.Sleep(time.Hour)
}

// machine is a mount and process namespace of the test's own, with a client's directories.
type machine struct {
	*require.Assertions
	*host
	dir string
}

func onMachine(t *testing.T, body func(m machine)) {
	const inside = "OBSERVER_TEST_DIR"
	if dir := os.Getenv(inside); dir != "" {
		m := machine{Assertions: require.New(t), dir: dir}
		m.NoError(unix.Mount("tmpfs", dir, "tmpfs", 0, ""))
		var err error
		m.host, err = newHost(m.mkdir("alloc"))
		m.NoError(err)
		body(m)
		return
	}
	if os.Geteuid() != 0 && os.Getenv("CI") == "" {
		t.Skip("it takes root to mount")
	}
	t.Parallel()
	cmd := exec.Command("unshare", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child", os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), inside+"="+t.TempDir())
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, string(out))
	require.Contains(t, string(out), "--- PASS: "+t.Name())
}

func (m machine) mkdir(path string) string {
	m.NoError(os.MkdirAll(filepath.Join(m.dir, path), 0o755))
	return filepath.Join(m.dir, path)
}

func (m machine) published(volume string) string {
	return m.mkdir("client/csi/node/p/per-alloc/" + alloc + "/" + volume + "/rw-file-system-single-node-writer")
}

func (m machine) run(argv ...string) {
	out, err := exec.Command(argv[0], argv[1:]...).CombinedOutput()
	m.NoError(err, string(out))
}

// mountDisk's loop device goes with its last mount.
func (m machine) mountDisk(at, options string) {
	image := filepath.Join(m.dir, fmt.Sprint("disk", time.Now().UnixNano()))
	m.run("mkfs.ext4", "-q", image, "8M")
	m.run("mount", "-o", "loop,"+options, image, at)
}

// mountFUSE has no daemon, so every call waits until the connection is closed.
func (m machine) mountFUSE(at string) (connection *os.File) {
	connection, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
	m.NoError(err)
	m.NoError(unix.Mount("test", at, "fuse", 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0", connection.Fd())))
	return connection
}

// startTask has the volume in a namespace of its own, as a container does.
func (m machine) startTask(volume string) (stop func()) {
	cmd := exec.Command("unshare", "--mount", os.Args[0], m.mkdir("root"), m.mkdir("alloc/"+alloc+"/alloc"), volume)
	cmd.Env, cmd.Stderr = append(os.Environ(), asTask+"=1"), os.Stderr
	out, err := cmd.StdoutPipe()
	m.NoError(err)
	m.NoError(cmd.Start())
	_, err = out.Read(make([]byte, 1))
	m.NoError(err)
	return func() { _, _ = cmd.Process.Kill(), cmd.Wait() }
}

// faults looks often enough for any verdict that takes no waiting.
func (m machine) faults() (all []string) {
	var troubles []structs.Trouble
	for range idleLooks + 4 {
		var err error
		troubles, _, err = m.Look()
		m.NoError(err)
		for _, w := range m.watched {
			for w.probe != nil && len(w.probe) == 0 && time.Since(w.probedAt) < 2*time.Second {
				time.Sleep(time.Millisecond)
			}
		}
	}
	for _, t := range troubles {
		all = append(all, fmt.Sprintf("%s: %s: %s", t.Volume, t.Fault, t.Words))
	}
	return all
}

func (m machine) survey() structs.Answer {
	answer, err := m.Survey()
	m.NoError(err)
	return answer
}

func TestAHungMountHangsNothingElseAndADeadOneIsTold(t *testing.T) {
	onMachine(t, func(m machine) {
		connection := m.mountFUSE(m.published("fuse"))
		share := m.mkdir("share")
		m.NoError(unix.Mount(share, m.published("share"), "", unix.MS_BIND, ""))
		m.Empty(m.faults())

		m.NoError(os.Remove(share))
		for _, w := range m.watched {
			w.probedAt = w.probedAt.Add(-hangsAfter)
		}
		m.Equal([]string{"fuse: hangs: it does not answer", "share: dead: its directory has been removed"}, m.faults())
		m.Empty(m.survey().Tenants)
		m.NoError(connection.Close())
		time.Sleep(100 * time.Millisecond)
		m.Contains(m.faults(), "fuse: dead: transport endpoint is not connected")
	})
}

func TestAFileSystemThatHasGivenUp(t *testing.T) {
	onMachine(t, func(m machine) {
		m.mountDisk(m.published("meant"), "ro")
		m.mountDisk(m.published("errors"), "errors=remount-ro")
		m.mountDisk(m.published("shut"), "rw")
		m.Empty(m.faults())

		m.run("mount", "-o", "remount,abort", m.published("errors"))
		dir, err := os.Open(m.published("shut"))
		m.NoError(err)
		const shutDown = 0x8004587d
		m.NoError(unix.IoctlSetPointerInt(int(dir.Fd()), shutDown, 2))
		faults := m.faults()
		m.Len(faults, 2)
		m.Contains(faults[0], "errors: dead")
		m.Equal("shut: dead: input/output error", faults[1])
	})
}

func TestATaskIsJudgedByTheMountThatItHas(t *testing.T) {
	onMachine(t, func(m machine) {
		old, at := m.mkdir("old"), m.published("db")
		m.NoError(unix.Mount(old, at, "", unix.MS_BIND, ""))
		stop := m.startTask(at)
		m.Empty(m.faults())
		m.Equal([]structs.Tenant{{Alloc: alloc, Runs: true, Volumes: []string{"db"}}}, m.survey().Tenants)

		// Its plugin mounts the volume anew, for the machine.
		m.NoError(errors.Join(unix.Unmount(at, 0), os.Remove(old), unix.Mount(m.mkdir("new"), at, "", unix.MS_BIND, "")))
		m.Equal([]string{"db: dead: its directory has been removed"}, m.faults())

		// Its client takes it for ended.
		m.NoError(errors.Join(unix.Unmount(at, 0), os.RemoveAll(filepath.Join(m.allocDir, alloc))))
		m.True(m.survey().Tenants[0].Runs)
		stop()
		m.Empty(m.survey().Tenants)
	})
}

func TestADiskThatSomeoneHasMountedIsInDoubt(t *testing.T) {
	onMachine(t, func(m machine) {
		m.mountDisk(m.published("db"), "rw")
		m.Empty(m.survey().Doubts)
		m.mountDisk(m.mkdir("mnt"), "rw")
		m.Len(m.survey().Doubts, 1)
	})
}
