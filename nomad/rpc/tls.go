package rpc

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"net"
	"slices"
)

// rpcTLS takes the name that Nomad's own certificates have, or one that the operator has given for the servers.
func (l *link) rpcTLS(with *credentials, address, region string) *tls.Config {
	host, _, _ := net.SplitHostPort(address) // with none, the other names are left
	return l.tlsFor(with.roots, with.certs, "server."+region+".nomad", host, l.config.ServerName, l.address.Hostname())
}

func (l *link) httpTLS(certs []tls.Certificate) *tls.Config {
	return l.tlsFor(l.credentials.Load().roots, certs, cmp.Or(l.config.ServerName, l.address.Hostname()))
}

// tlsFor takes a certificate for any of the names. The standard check takes only one, so VerifyConnection does it instead.
func (l *link) tlsFor(roots *x509.CertPool, certs []tls.Certificate, names ...string) *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS12, ServerName: names[0], Certificates: certs, InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			if l.config.SkipVerify {
				return nil
			}
			leaf := state.PeerCertificates[0]
			options := x509.VerifyOptions{DNSName: names[0], Roots: roots, Intermediates: x509.NewCertPool()}
			for _, cert := range state.PeerCertificates[1:] {
				options.Intermediates.AddCert(cert)
			}
			// The system's authorities sign for anyone, so with them the name always counts.
			if l.config.AnyServerName && roots != nil || slices.ContainsFunc(names, func(name string) bool { return leaf.VerifyHostname(name) == nil }) {
				options.DNSName = ""
			}
			_, err := leaf.Verify(options)
			return err
		},
	}
}
