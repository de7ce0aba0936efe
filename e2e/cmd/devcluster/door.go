package main

import (
	"io"
	"net"
	"os"

	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/e2e/cluster"
)

// openDoor listens on the host's loopback. The socket stays there when the sandbox inherits it.
func openDoor() (*os.File, error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	return listener.File()
}

// serveDoor joins whoever comes through that socket to the watcher, and returns the socket's address.
func serveDoor() net.Addr {
	inherited := os.NewFile(3, "door")
	defer inherited.Close()
	listener, err := net.FileListener(inherited)
	require.NoError(console{}, err)
	go func() {
		for visitor, err := listener.Accept(); err == nil; visitor, err = listener.Accept() {
			go joinToWatcher(visitor)
		}
	}()
	return listener.Addr()
}

func joinToWatcher(visitor net.Conn) {
	defer visitor.Close()
	watcher, err := net.Dial("tcp", cluster.WatcherListen(0))
	if err != nil {
		return
	}
	go func() {
		defer watcher.Close()
		_, _ = io.Copy(watcher, visitor) // either side may leave
	}()
	_, _ = io.Copy(visitor, watcher)
}
