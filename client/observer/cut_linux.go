package observer

import (
	"context"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/client/reject"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

const cutTable = "nomad-csi-drill"

// firewall is the Cutter of a real machine.
type firewall struct {
	nomad    *rpc.Client
	allocDir string
	tidy     *time.Timer
}

// Accept notes the order where no task can write, since the node's meta outlasts a boot.
func (f *firewall) Accept(order structs.CutOrder) bool {
	note, err := os.OpenFile(filepath.Join(f.allocDir, order.Alloc, "nomad-csi-cut"), os.O_CREATE|os.O_EXCL, 0o600)
	return err == nil && note.Close() == nil
}

func (f *firewall) Cut(ctx context.Context, length time.Duration) error {
	peers, err := f.nomad.Peers(ctx)
	if err != nil {
		return err
	}
	var ports []uint16
	for _, peer := range peers {
		address, err := netip.ParseAddrPort(peer)
		if err != nil {
			return err
		}
		ports = append(ports, address.Port(), address.Port()+1) // gossip is on the next, unless it was moved
	}
	if slices.Sort(ports); f.tidy != nil {
		f.tidy.Stop()
	}
	f.tidy = time.AfterFunc(length, func() { _ = reject.Cut(cutTable, nil, 0) }) // a table that stays drops nothing
	return reject.Cut(cutTable, slices.Compact(ports), length)
}
