package reject

import (
	"encoding/binary"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// Cut drops every packet to or from these ports that passes between this machine and another. The kernel ends
// that after the time, whatever becomes of the process. With no ports, it removes the table.
func Cut(name string, ports []uint16, length time.Duration) error {
	batch, table := &nftables.Conn{}, &nftables.Table{Name: name, Family: nftables.TableFamilyINet}
	batch.DelTable(batch.AddTable(table))
	if len(ports) == 0 {
		return batch.Flush()
	}
	set := &nftables.Set{Table: batch.AddTable(table), Name: "ports", KeyType: nftables.TypeInetService, HasTimeout: true}
	var elements []nftables.SetElement
	for _, port := range ports {
		elements = append(elements, nftables.SetElement{Key: binary.BigEndian.AppendUint16(nil, port), Timeout: length})
	}
	if err := batch.AddSet(set, elements); err != nil {
		return err
	}
	for _, way := range []struct {
		name string
		hook *nftables.ChainHook
		link expr.MetaKey
	}{{"input", nftables.ChainHookInput, expr.MetaKeyIIFTYPE}, {"output", nftables.ChainHookOutput, expr.MetaKeyOIFTYPE}} {
		chain := batch.AddChain(&nftables.Chain{Name: way.name, Table: table, Type: nftables.ChainTypeFilter, Hooknum: way.hook, Priority: nftables.ChainPriorityFilter})
		for _, protocol := range []byte{unix.IPPROTO_TCP, unix.IPPROTO_UDP} {
			for _, sourceOrDestination := range []uint32{0, 2} {
				batch.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: []expr.Any{
					&expr.Meta{Key: way.link, Register: 1},
					&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: binary.NativeEndian.AppendUint16(nil, unix.ARPHRD_LOOPBACK)},
					&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1},
					&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: []byte{protocol}},
					&expr.Payload{Base: expr.PayloadBaseTransportHeader, Offset: sourceOrDestination, Len: 2, DestRegister: 1},
					&expr.Lookup{SourceRegister: 1, SetName: set.Name, SetID: set.ID},
					&expr.Verdict{Kind: expr.VerdictDrop},
				}})
			}
		}
	}
	return batch.Flush()
}
