package e2e

import (
	"context"
	"io"
	"net"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/client/reject"
	"github.com/nomad-csi/nomad-csi/e2e/cluster"
)

func TestRejectionTouchesOnePortAndEndsByItself(t *testing.T) {
	t.Parallel()
	for name, host := range map[string]string{"IPv4": "127.0.0.1", "IPv6": "::1"} {
		t.Run(name, func(t *testing.T) {
			isolated(t, func() {
				must := require.New(t)
				open := map[string]net.Conn{}
				dial := func(port string) (net.Conn, error) { return net.Dial("tcp", net.JoinHostPort(host, port)) }
				for _, port := range []string{"4646", "4647"} {
					listener, err := net.Listen("tcp", net.JoinHostPort(host, port))
					must.NoError(err)
					defer listener.Close()
					open[port], err = dial(port)
					must.NoError(err)
				}
				kernel, err := reject.NewKernel("nomad-csi-test")
				must.NoError(err)
				server := netip.MustParseAddrPort(net.JoinHostPort(host, "4647"))
				dialAfterRejecting := func(port string) error {
					must.NoError(kernel.Reject([]netip.AddrPort{server}))
					_, err := dial(port)
					return err
				}
				must.ErrorIs(dialAfterRejecting("4647"), syscall.ECONNREFUSED)
				must.NoError(dialAfterRejecting("4646"))
				must.NoError(kernel.Abort(server))
				_, err = io.ReadAll(open["4647"])
				must.ErrorIs(err, syscall.ECONNABORTED)
				_, err = open["4646"].Write([]byte("still open"))
				must.NoError(err)

				// Our own reset must not be taken for an answer from the server.
				nft := func(rules string) { must.Zero(cluster.Command{Argv: []string{"nft", rules}}.Run().Code) }
				nft("table inet dead { chain in { type filter hook input priority 0; tcp dport 4647 drop; }; }")
				must.NoError(kernel.Reject([]netip.AddrPort{server}))
				brief, cancel := context.WithTimeout(t.Context(), reject.Quick)
				defer cancel()
				must.False(kernel.Knock(brief, server))
				nft("delete table inet dead")
				must.True(kernel.Knock(t.Context(), server))

				time.Sleep(reject.Lifetime)
				_, err = dial("4647")
				must.NoError(err)
				must.NoError(kernel.Reject(nil))
				must.Empty(cluster.Command{Argv: []string{"nft", "list tables"}}.Run().Output())
			})
		})
	}
}
