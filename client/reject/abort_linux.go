package reject

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net/netip"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// These are the kernel's inet_diag_sockid, inet_diag_req_v2 and the start of inet_diag_msg.
type (
	socketID struct {
		SourcePort, DestinationPort [2]byte
		Source, Destination         [16]byte
		Interface                   uint32
		Cookie                      [2]uint32
	}
	socketRequest struct {
		Family, Protocol, _, _ uint8
		States                 uint32
		ID                     socketID
	}
	socketReply struct {
		Family, _, _, _ uint8
		ID              socketID
	}
)

// openStates are those in which a socket can have something left to send.
const openStates = 1<<unix.BPF_TCP_ESTABLISHED | 1<<unix.BPF_TCP_SYN_SENT | 1<<unix.BPF_TCP_CLOSE_WAIT |
	1<<unix.BPF_TCP_FIN_WAIT1 | 1<<unix.BPF_TCP_CLOSING | 1<<unix.BPF_TCP_LAST_ACK

// Abort is for the connections that only wait for an answer, and so never meet the rule.
func (kernel) Abort(server netip.AddrPort) error { return Abort(server) }

// Abort ends this network namespace's connections to a server, and drops what they have yet to send.
func Abort(server netip.AddrPort) error {
	conn, err := netlink.Dial(unix.NETLINK_SOCK_DIAG, nil)
	if err != nil {
		return err
	}
	defer conn.Close()
	ask := func(kind netlink.HeaderType, flags netlink.HeaderFlags, request socketRequest) ([]netlink.Message, error) {
		data, _ := binary.Append(nil, binary.NativeEndian, request) // its size is fixed
		return conn.Execute(netlink.Message{Header: netlink.Header{Type: kind, Flags: netlink.Request | flags}, Data: data})
	}
	address := server.Addr().Unmap()
	request := socketRequest{Family: unix.AF_INET, Protocol: unix.IPPROTO_TCP, States: openStates}
	if address.Is6() {
		request.Family = unix.AF_INET6
	}
	sockets, err := ask(unix.SOCK_DIAG_BY_FAMILY, netlink.Dump, request)
	for _, socket := range sockets {
		var found socketReply
		if _, err := binary.Decode(socket.Data, binary.NativeEndian, &found); err != nil {
			return err
		}
		if binary.BigEndian.Uint16(found.ID.DestinationPort[:]) != server.Port() || !bytes.HasPrefix(found.ID.Destination[:], address.AsSlice()) {
			continue
		}
		request.ID = found.ID
		if _, err := ask(unix.SOCK_DESTROY, netlink.Acknowledge, request); err != nil && !errors.Is(err, unix.ENOENT) {
			return err
		}
	}
	return err
}
