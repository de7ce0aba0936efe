package rpc

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	netrpc "net/rpc"
	"slices"
	"strings"
	"time"

	msgpackrpc "github.com/hashicorp/net-rpc-msgpackrpc/v2"

	"github.com/nomad-csi/nomad-csi/nomad/wire"
)

// The first byte on a connection says what follows.
const (
	byteRPC = 0x01
	byteTLS = 0x04
)

const dialTimeout = 3 * time.Second

// keepAlive ends a patient call whose server has lost power.
var keepAlive = net.KeepAliveConfig{Enable: true, Idle: 5 * time.Second, Interval: 2 * time.Second, Count: 5}

var handle = wire.NewHandle()

// conn serves one call at a time.
type conn struct {
	address string
	// raw is the socket beneath any TLS.
	socket, raw net.Conn
	codec       netrpc.ClientCodec
	// credentials are those that it was opened with.
	credentials *credentials
	broken      bool
}

func (c *conn) call(ctx context.Context, m method, req request, reply any) error {
	// The protocol has no way to cancel a call but to close the socket.
	stop := context.AfterFunc(ctx, func() { c.raw.Close() })
	err := msgpackrpc.CallWithCodec(c.codec, m.name, req, reply)
	c.broken = !stop()

	var refusal netrpc.ServerError
	switch {
	case err == nil:
		return nil
	case errors.As(err, &refusal):
		err := serverError(m, string(refusal))
		c.broken = c.broken || errors.Is(err, ErrUnsupported)
		return err
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	}
	if m.write {
		err = fmt.Errorf("%w: %w", ErrNoAnswer, err)
	}
	c.broken = true
	return fmt.Errorf("%w: %s on %s: %w", ErrUnreachable, m.name, c.socket.RemoteAddr(), err)
}

func (c *conn) ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	return c.call(ctx, rpcPing, &Header{}, &struct{}{})
}

// UsesTLS reports whether connections to the RPC port are encrypted.
func (l *link) UsesTLS() bool {
	if l.config.RPCTLS != nil {
		return *l.config.RPCTLS
	}
	return l.address.Scheme == "https"
}

// dial opens a connection and proves it with a ping: a server that refuses our certificate says so
// only on the first call.
func (l *link) dial(ctx context.Context, address, region string) (*conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	socket, err := (&net.Dialer{KeepAliveConfig: keepAlive}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w: no answer on the RPC port (%w). Open that port to this machine, or give its address in NOMAD_CSI_RPC_ADDR or rpc_address",
			ErrUnreachable, err)
	}
	stop := context.AfterFunc(ctx, func() { socket.Close() })
	defer stop()

	c := &conn{address: address, socket: socket, raw: socket, credentials: l.credentials.Load()}
	if l.UsesTLS() {
		_, err = socket.Write([]byte{byteTLS})
		c.socket = tls.Client(socket, l.rpcTLS(c.credentials, address, region))
	}
	if err == nil {
		_, err = c.socket.Write([]byte{byteRPC})
	}
	if err == nil {
		c.codec = msgpackrpc.NewCodecFromHandle(true, true, c.socket, handle)
		err = c.ping(ctx)
	}
	if err != nil {
		socket.Close()
		return nil, l.explainRefusal(cmp.Or(ctx.Err(), err), c.credentials, address, region)
	}
	return c, nil
}

func (l *link) explainRefusal(err error, with *credentials, address, region string) error {
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) || errors.Is(err, net.ErrClosed) {
		return fmt.Errorf("%w: the RPC port %s takes a connection and did not answer. Check that this is Nomad's RPC port, and that its server is not frozen or overloaded", ErrUnreachable, address)
	}
	fix := "Check that this is Nomad's RPC port, and set rpc_tls in the config if only one of Nomad's ports uses TLS"
	wanted := "client." + region + ".nomad"
	switch {
	case errors.As(err, new(x509.HostnameError)):
		fix = "Give the certificate's name in -tls-server-name or, if Nomad runs without verify_server_hostname, set that to false in the config"
	case errors.As(err, new(x509.UnknownAuthorityError)):
		fix = "Give the cluster's CA in NOMAD_CACERT or ca_file"
	case !l.UsesTLS():
	case isAgents(with, region):
	case l.config.Watcher:
		fix = fmt.Sprintf("%s, but the RPC port takes only %s: use a client certificate, not a cli one, in cert_file", describeCertificate(with), wanted)
	default:
		fix = fmt.Sprintf(`%s, but the RPC port takes only %s, and no watcher was found to do the work. Do one of these: `+
			`run the command on a machine where a watcher runs; run it with "sudo -E" on any Nomad machine, whose certificate it then uses; `+
			`or put api { listen = "0.0.0.0:4649" } in the servers' /etc/nomad-csi/config.hcl, and reload Nomad there`, describeCertificate(with), wanted)
	}
	reason := strings.TrimPrefix(err.Error(), fmt.Sprintf("%s: %s on %s: ", ErrUnreachable, rpcPing.name, address))
	return fmt.Errorf("%w: the RPC port %s refused the connection (%s). %s", ErrUnreachable, address, reason, fix)
}

func describeCertificate(with *credentials) string {
	if len(with.certs) == 0 {
		return "There is no certificate"
	}
	return "The certificate is for " + strings.Join(with.certs[0].Leaf.DNSNames, ", ")
}

// isAgents reports whether the RPC port takes the certificate, also under verify_server_hostname.
func isAgents(with *credentials, region string) bool {
	return len(with.certs) > 0 && slices.ContainsFunc(agentNames(region), func(name string) bool { return with.certs[0].Leaf.VerifyHostname(name) == nil })
}

func agentNames(region string) []string {
	return []string{"server." + region + ".nomad", "client." + region + ".nomad"}
}
