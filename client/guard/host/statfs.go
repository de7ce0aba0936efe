//go:build linux && !arm && !386

package host

import "golang.org/x/sys/unix"

const sysStatfs = unix.SYS_STATFS
