package reject

import (
	"encoding/binary"
	"net/netip"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
)

// Drop lets no packet leave for these servers, also from a container, until it is called without them. Their
// connections take that for a silent network, and go on afterwards. The rules outlast the process.
func Drop(name string, servers []netip.AddrPort) error {
	batch, table := &nftables.Conn{}, &nftables.Table{Name: name, Family: nftables.TableFamilyINet}
	batch.DelTable(batch.AddTable(table))
	if len(servers) == 0 {
		return batch.Flush()
	}
	chain := batch.AddChain(&nftables.Chain{
		Name: "postrouting", Table: batch.AddTable(table), Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookPostrouting, Priority: nftables.ChainPriorityFilter,
	})
	for _, server := range servers {
		batch.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: append(loadPortIfTo(server.Addr().Unmap()),
			&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: binary.BigEndian.AppendUint16(nil, server.Port())},
			&expr.Verdict{Kind: expr.VerdictDrop},
		)})
	}
	return batch.Flush()
}
