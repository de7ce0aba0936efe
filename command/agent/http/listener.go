package http

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nomad-csi/nomad-csi/command/agent/config"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
)

// recheckAfter is how long an answer to "does Nomad ask for a certificate?" is trusted.
const recheckAfter = 10 * time.Second

// Endpoint keeps our listener at least as hard to enter as Nomad's own. Requests go on to Nomad with
// our certificate, so we must ask for one wherever it does.
type Endpoint struct {
	nomad             *rpc.Client
	certFile, keyFile string
	cert              atomic.Pointer[tls.Certificate]

	mu        sync.Mutex
	checkedAt time.Time
	open      bool
}

// NewEndpoint uses the certificate that we show to Nomad, unless the API has its own.
func NewEndpoint(nomad *rpc.Client, listener config.API, connection rpc.Config) (*Endpoint, error) {
	d := &Endpoint{nomad: nomad, certFile: listener.CertFile, keyFile: listener.KeyFile}
	if nomad.ServesTLS() {
		d.certFile, d.keyFile = cmp.Or(d.certFile, connection.CertFile), cmp.Or(d.keyFile, connection.KeyFile)
		if d.certFile == "" {
			return nil, errors.New("the API must use TLS because Nomad does: set cert_file and key_file in the config's api or nomad block")
		}
	}
	return d, d.Reload()
}

// Reload reads the certificate again.
func (d *Endpoint) Reload() error {
	if d.certFile == "" {
		return nil
	}
	cert, err := tls.LoadX509KeyPair(d.certFile, d.keyFile)
	if err != nil {
		return fmt.Errorf("the API's cert_file and key_file: %w", err)
	}
	d.cert.Store(&cert)
	return nil
}

// UsesTLS reports whether callers must.
func (d *Endpoint) UsesTLS() bool { return d.certFile != "" }

// URL is the best guess at how people reach the API at this address.
func (d *Endpoint) URL(address string) string {
	host, port, _ := net.SplitHostPort(address) // the config has checked it
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host, _ = os.Hostname() // it is only for a link
	}
	return map[bool]string{false: "http://", true: "https://"}[d.UsesTLS()] + net.JoinHostPort(host, port)
}

// Listen opens the port.
func (d *Endpoint) Listen(address string) (net.Listener, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("the API cannot listen (%w): stop the watcher that has the port, or set another in the config's api block", err)
	}
	if d.certFile == "" {
		return listener, nil
	}
	return tls.NewListener(listener, &tls.Config{MinVersion: tls.VersionTLS12, GetConfigForClient: d.terms}), nil
}

func (d *Endpoint) terms(hello *tls.ClientHelloInfo) (*tls.Config, error) {
	terms := &tls.Config{MinVersion: tls.VersionTLS12, Certificates: []tls.Certificate{*d.cert.Load()}, SessionTicketsDisabled: true}
	if !d.nomad.ServesTLS() || d.admitsStrangers(hello.Context()) {
		return terms, nil
	}
	if terms.ClientCAs = d.nomad.Authorities(); terms.ClientCAs == nil {
		// The system's authorities would let in anyone with a public certificate.
		return nil, errors.New("no CA to check callers against: set ca_file")
	}
	terms.ClientAuth = tls.RequireAndVerifyClientCert
	return terms, nil
}

func (d *Endpoint) admitsStrangers(ctx context.Context) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if time.Since(d.checkedAt) > recheckAfter {
		d.open, d.checkedAt = d.nomad.AdmitsStrangers(context.WithoutCancel(ctx)), time.Now()
	}
	return d.open
}
