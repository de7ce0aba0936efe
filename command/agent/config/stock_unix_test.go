//go:build unix

package config

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestConfigThatCanBeReadOnlyOnceIsLeftToTheAgent(t *testing.T) {
	const secured = "acl { enabled = true }\n"
	out, in, err := os.Pipe()
	require.NoError(t, err)
	_, err = in.WriteString(secured)
	require.NoError(t, err)
	require.NoError(t, in.Close())
	dir, pipe := t.TempDir(), fmt.Sprint("/dev/fd/", out.Fd())
	fifo := filepath.Join(dir, "fifo.hcl")
	require.NoError(t, syscall.Mkfifo(fifo, 0o600))
	write(t, dir, "server.hcl", "server { enabled = true }")

	stock, err := ReadStock([]string{"-config", pipe, "-config=" + fifo, "-config", dir})
	require.NoError(t, err)
	require.True(t, stock.IsServer())
	require.Equal(t, []string{pipe, fifo, fifo}, stock.Unread)
	left, err := io.ReadAll(out)
	require.NoError(t, err)
	require.Equal(t, secured, string(left))
}
