package reject

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// knockPriority lets a knock past our rule. A firewall mark could send it by another route.
const knockPriority = 0x4e430000

type kernel struct{ table *nftables.Table }

// NewKernel keeps its rules in the nftables table of that name. It fails where it would be of no use.
func NewKernel(table string) (Kernel, error) {
	k := kernel{&nftables.Table{Name: table, Family: nftables.TableFamilyINet}}
	if err := k.Reject(nil); err != nil {
		return nil, fmt.Errorf("that needs root or CAP_NET_ADMIN, and nftables in the kernel: %w", err)
	}
	return k, nil
}

func (kernel) Knock(ctx context.Context, server netip.AddrPort) bool {
	dialer := net.Dialer{Control: func(_, _ string, socket syscall.RawConn) (err error) {
		gone := socket.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_PRIORITY, knockPriority) })
		return errors.Join(gone, err)
	}}
	conn, err := dialer.DialContext(ctx, "tcp", server.String())
	if err == nil {
		conn.Close()
	}
	return err == nil || errors.Is(err, unix.ECONNREFUSED)
}

// Reject makes the table anew in one transaction, which also outlasts a reload of the machine's firewall.
func (k kernel) Reject(servers []netip.AddrPort) error {
	batch := &nftables.Conn{}
	batch.DelTable(batch.AddTable(k.table))
	if len(servers) == 0 {
		return batch.Flush()
	}
	chain := batch.AddChain(&nftables.Chain{
		Name: "output", Table: batch.AddTable(k.table), Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookOutput, Priority: nftables.ChainPriorityFilter,
	})
	for i, server := range servers {
		// Only an element of a set can time out.
		port := &nftables.Set{Table: k.table, Name: fmt.Sprint("port", i), KeyType: nftables.TypeInetService, HasTimeout: true}
		if err := batch.AddSet(port, []nftables.SetElement{{Key: binary.BigEndian.AppendUint16(nil, server.Port()), Timeout: Lifetime}}); err != nil {
			return err
		}
		batch.AddRule(&nftables.Rule{Table: k.table, Chain: chain, Exprs: rejection(server.Addr().Unmap(), port)})
	}
	return batch.Flush()
}

// rejection is "ip daddr ADDRESS meta priority != KNOCK tcp dport @PORT reject with tcp reset".
func rejection(address netip.Addr, port *nftables.Set) []expr.Any {
	return append(loadPortIfTo(address),
		&expr.Lookup{SourceRegister: 1, SetName: port.Name, SetID: port.ID},
		&expr.Meta{Key: expr.MetaKeyPRIORITY, Register: 1},
		&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: binary.NativeEndian.AppendUint32(nil, knockPriority)},
		&expr.Reject{Type: unix.NFT_REJECT_TCP_RST},
	)
}

// loadPortIfTo matches TCP to the address, and leaves the port in the first register.
func loadPortIfTo(address netip.Addr) []expr.Any {
	family, destination := byte(unix.NFPROTO_IPV4), uint32(16)
	if address.Is6() {
		family, destination = unix.NFPROTO_IPV6, 24
	}
	return []expr.Any{
		&expr.Meta{Key: expr.MetaKeyNFPROTO, Register: 1},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: []byte{family}},
		&expr.Payload{Base: expr.PayloadBaseNetworkHeader, Offset: destination, Len: uint32(address.BitLen() / 8), DestRegister: 1},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: address.AsSlice()},
		&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: []byte{unix.IPPROTO_TCP}},
		&expr.Payload{Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2, DestRegister: 1},
	}
}
