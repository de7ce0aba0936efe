package cluster

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/nomad-csi/nomad-csi/e2e/sandbox"
)

// CAFile is the authority of a secure cluster.
const CAFile = sandbox.Dir + "/ca.pem"

// CertFile is the certificate of a role: server, client or cli.
func CertFile(role string) string { return sandbox.Dir + "/" + role + ".pem" }

// KeyFile is the key of that certificate.
func KeyFile(role string) string { return sandbox.Dir + "/" + role + "-key.pem" }

// TLSConfig is the block that turns on mutual TLS for an agent in this role.
func TLSConfig(role string) string {
	return fmt.Sprintf(`
tls {
  http                   = true
  rpc                    = true
  verify_server_hostname = true
  verify_https_client    = true
  ca_file                = %q
  cert_file              = %q
  key_file               = %q
}
`, CAFile, CertFile(role), KeyFile(role))
}

// IssueCertificates makes the authority, and a certificate for each of Nomad's roles.
func (c *Cluster) IssueCertificates() {
	c.ca = &x509.Certificate{IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign}
	c.caKey = c.issue("ca", c.ca, c.ca, nil)
	for _, role := range []string{"server", "client", "cli"} {
		c.IssueFor(role, role+"."+c.options.Region+".nomad", "localhost", "127.0.0.1")
	}
}

// IssueFor makes a role's certificate, with these names and addresses alone.
func (c *Cluster) IssueFor(role string, names ...string) {
	cert := &x509.Certificate{KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}}
	for _, name := range names {
		if ip := net.ParseIP(name); ip != nil {
			cert.IPAddresses = append(cert.IPAddresses, ip)
		} else {
			cert.DNSNames = append(cert.DNSNames, name)
		}
	}
	c.issue(role, cert, c.ca, c.caKey)
}

func (c *Cluster) issue(role string, cert, parent *x509.Certificate, signer *ecdsa.PrivateKey) *ecdsa.PrivateKey {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	c.must(err)
	if signer == nil {
		signer = key
	}
	cert.Subject = pkix.Name{CommonName: role + "." + c.options.Region + ".nomad"}
	cert.NotBefore, cert.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	certDER, err := x509.CreateCertificate(rand.Reader, cert, parent, &key.PublicKey, signer)
	c.must(err)
	keyDER, err := x509.MarshalECPrivateKey(key)
	c.must(err)
	c.must(os.WriteFile(CertFile(role), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}), 0o644))
	c.must(os.WriteFile(KeyFile(role), pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: keyDER}), 0o600))
	return key
}

// CopyCertificate makes one role's certificate and key those of another.
func (c *Cluster) CopyCertificate(from, to string) {
	for _, file := range []func(string) string{CertFile, KeyFile} {
		content, err := os.ReadFile(file(from))
		c.must(err)
		c.must(os.WriteFile(file(to), content, 0o600))
	}
}

func (c *Cluster) bootstrapACL() string {
	var secret string
	c.Await("the ACL bootstrap", func() bool {
		token, _, err := c.API.ACLTokens().Bootstrap(nil)
		if err == nil {
			secret = token.SecretID
		}
		return err == nil
	})
	return secret
}

// ManagementToken is the secret of the token that has every right.
func (c *Cluster) ManagementToken() string { return c.token }

// Token makes a token that has exactly these rules, and returns its secret.
func (c *Cluster) Token(name string, policies ...string) string {
	c.t.Helper()
	var names []string
	for i, rules := range policies {
		names = append(names, fmt.Sprint(name, "-", i))
		_, err := c.API.ACLPolicies().Upsert(&nomad.ACLPolicy{Name: names[i], Rules: rules}, nil)
		c.must(err)
	}
	token, _, err := c.API.ACLTokens().Create(&nomad.ACLToken{Name: name, Type: "client", Policies: names}, nil)
	c.must(err)
	// Some calls check a token on the server that gets them, which may lag behind the leader.
	time.Sleep(time.Second)
	return token.SecretID
}
