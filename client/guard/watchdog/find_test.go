//go:build linux

package watchdog

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// machineWith has a first watchdog of that driver, and softdog as the second.
func machineWith(t *testing.T, driver, nowayout string, virtual bool) Machine {
	m := Machine{Root: t.TempDir()}
	files := map[string]string{
		"/dev/watchdog": "", "/dev/watchdog0": "", "/dev/watchdog1": "", "/sys/module/softdog/refcnt": "", classDir + "/watchdog1/dev": "",
		classDir + "/watchdog0/device/uevent": "", "/proc/cpuinfo": map[bool]string{true: "flags: fpu hypervisor", false: "flags: fpu"}[virtual],
	}
	if nowayout != "" {
		files[classDir+"/watchdog0/nowayout"], files[classDir+"/watchdog0/identity"] = nowayout+"\n", driver+"\n"
		files[classDir+"/watchdog1/nowayout"], files[classDir+"/watchdog1/identity"] = "0\n", softIdentity+"\n"
	}
	for path, content := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(m.Root+path), 0o755))
		require.NoError(t, os.WriteFile(m.Root+path, []byte(content), 0o644))
	}
	return m
}

func TestThePromiseRestsOnSoftdog(t *testing.T) {
	fired, silent := &Trial{Driver: tcoDriver, Fired: true, Timeout: 5 * time.Second}, &Trial{Driver: tcoDriver, Timeout: 5 * time.Second}
	for name, c := range map[string]struct {
		driver, nowayout string
		virtual          bool
		trial            *Trial
		remark           string
	}{
		"an ordinary device":          {"i6300ESB timer", "0", true, silent, ""},
		"Intel's, on real hardware":   {tcoDriver, "0", false, nil, ""},
		"Intel's, in a guest":         {tcoDriver, "0", true, nil, "never fires"},
		"Intel's, proven in a guest":  {tcoDriver, "0", true, fired, ""},
		"one that failed its test":    {tcoDriver, "0", false, silent, "did not fire"},
		"one that cannot be stopped":  {"bcm2835", "1", false, nil, "nowayout"},
		"a kernel that tells nothing": {"", "", false, nil, "does not say"},
	} {
		choice, err := machineWith(t, c.driver, c.nowayout, c.virtual).Choose(Default, c.trial)
		require.NoError(t, err, name)
		require.Equal(t, "/dev/watchdog1", choice.Device, name)
		require.Contains(t, choice.Remark, c.remark, name)
		require.Equal(t, c.remark == "", choice.Spare == Default, name)
	}
}

func TestWithNoSoftdogOnlyATrustedDeviceServes(t *testing.T) {
	for virtual, device := range map[bool]string{false: Default, true: ""} {
		m := machineWith(t, tcoDriver, "0", virtual)
		require.NoError(t, os.RemoveAll(m.Root+classDir+"/watchdog1"))
		choice, err := m.Choose(Default, nil)
		require.ErrorIs(t, err, ErrNeedsSoftdog)
		require.Equal(t, device, choice.Device)
	}
}

func TestADeviceThatFiresLateGetsAShorterTimeout(t *testing.T) {
	m := machineWith(t, tcoDriver, "0", false)
	require.Equal(t, 2, m.Rounds(Default, nil))
	require.Equal(t, 1, m.Rounds("/dev/watchdog1", nil))
	for took, rounds := range map[time.Duration]int{4900: 1, 5400: 1, 5600: 2, 9700: 2, 14000: 3} {
		require.Equal(t, rounds, m.Rounds(Default, &Trial{Driver: tcoDriver, Fired: true, Timeout: 5 * time.Second, Took: took * time.Millisecond}), took)
	}
}
