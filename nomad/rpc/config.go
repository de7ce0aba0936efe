package rpc

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/go-rootcerts"

	"github.com/nomad-csi/nomad-csi/helper/text"
)

// DefaultAddress is where Nomad's HTTP API is unless something says otherwise.
const DefaultAddress = "http://127.0.0.1:4646"

// Config says how to reach a cluster.
type Config struct {
	Address string
	// RPCAddress and Region are discovered if empty.
	RPCAddress string
	Region     string
	// RPCTLS is nil to use TLS on the RPC port exactly when Address is https.
	RPCTLS *bool
	// TokenFile wins over Token.
	Token, TokenFile string
	// BasicAuth is "user:password", for a proxy in front of the HTTP API.
	BasicAuth         string
	CAFile, CAPath    string
	CertFile, KeyFile string
	// ServerName is the name to expect of the HTTP API's certificate. The RPC port's may have it too.
	ServerName string
	// AnyServerName takes every certificate from the CA, as an agent without verify_server_hostname does.
	AnyServerName bool
	SkipVerify    bool
	// Watcher says whose token it is, for errors.
	Watcher bool
}

// FromEnvironment reads Nomad's own variables, and NOMAD_CSI_RPC_ADDR.
func FromEnvironment() Config {
	skipVerify, _ := strconv.ParseBool(os.Getenv("NOMAD_SKIP_VERIFY")) // anything else means verify
	return Config{
		Address: os.Getenv("NOMAD_ADDR"), RPCAddress: os.Getenv("NOMAD_CSI_RPC_ADDR"), Region: os.Getenv("NOMAD_REGION"),
		Token: os.Getenv("NOMAD_TOKEN"), BasicAuth: os.Getenv("NOMAD_HTTP_AUTH"),
		CAFile: os.Getenv("NOMAD_CACERT"), CAPath: os.Getenv("NOMAD_CAPATH"),
		CertFile: os.Getenv("NOMAD_CLIENT_CERT"), KeyFile: os.Getenv("NOMAD_CLIENT_KEY"),
		ServerName: os.Getenv("NOMAD_TLS_SERVER_NAME"), SkipVerify: skipVerify,
	}
}

// Environment is the reverse of FromEnvironment, for a stock command.
func (c *Client) Environment() []string {
	return []string{
		"NOMAD_ADDR=" + c.address.String(), "NOMAD_REGION=" + c.region, "NOMAD_TOKEN=" + c.Token(), "NOMAD_CACERT=" + c.config.CAFile, "NOMAD_CAPATH=" + c.config.CAPath,
		"NOMAD_CLIENT_CERT=" + c.config.CertFile, "NOMAD_CLIENT_KEY=" + c.config.KeyFile, "NOMAD_TLS_SERVER_NAME=" + c.config.ServerName,
		"NOMAD_SKIP_VERIFY=" + strconv.FormatBool(c.config.SkipVerify),
	}
}

// Or fills in from another config whatever this one leaves empty.
func (c Config) Or(other Config) Config {
	if c.Token == "" && c.TokenFile == "" {
		c.Token, c.TokenFile = other.Token, other.TokenFile
	}
	if c.CAFile == "" && c.CAPath == "" {
		c.CAFile, c.CAPath = other.CAFile, other.CAPath
	}
	c.Address, c.RPCAddress = cmp.Or(c.Address, other.Address), cmp.Or(c.RPCAddress, other.RPCAddress)
	c.Region, c.RPCTLS = cmp.Or(c.Region, other.Region), cmp.Or(c.RPCTLS, other.RPCTLS)
	c.CertFile, c.KeyFile = cmp.Or(c.CertFile, other.CertFile), cmp.Or(c.KeyFile, other.KeyFile)
	c.BasicAuth, c.ServerName = cmp.Or(c.BasicAuth, other.BasicAuth), cmp.Or(c.ServerName, other.ServerName)
	c.SkipVerify, c.AnyServerName = c.SkipVerify || other.SkipVerify, c.AnyServerName || other.AnyServerName
	return c
}

// ParseAddress checks the address of Nomad's HTTP API. Empty means the default.
func ParseAddress(address string) (*url.URL, error) {
	parsed, err := url.Parse(strings.TrimRight(cmp.Or(address, DefaultAddress), "/"))
	if err == nil && (parsed.Scheme == "unix" || parsed.Host != "" && (parsed.Scheme == "http" || parsed.Scheme == "https")) {
		return parsed, nil
	}
	return nil, errors.New("the address of Nomad must be a URL such as " + DefaultAddress)
}

// credentials are the parts of a config that can change while we run.
type credentials struct {
	token string
	roots *x509.CertPool
	certs []tls.Certificate
}

func (c *credentials) same(other *credentials) bool {
	return c.token == other.token && c.roots.Equal(other.roots) &&
		slices.EqualFunc(c.certs, other.certs, func(a, b tls.Certificate) bool { return a.Leaf.Equal(b.Leaf) })
}

func (c Config) load() (*credentials, error) {
	loaded := &credentials{token: c.Token}
	if c.TokenFile != "" {
		token, err := text.ReadFile(c.TokenFile)
		if err != nil {
			return nil, fmt.Errorf("token_file: %w", err)
		}
		if words := strings.Fields(token); len(words) == 1 {
			loaded.token = words[0]
		} else {
			return nil, fmt.Errorf("token_file %s must hold the token's secret ID and nothing else", c.TokenFile)
		}
	}
	var err error
	if loaded.roots, err = rootcerts.LoadCACerts(&rootcerts.Config{CAFile: c.CAFile, CAPath: c.CAPath}); err != nil {
		return nil, fmt.Errorf("the CA certificate (ca_file, NOMAD_CACERT): %w", err)
	}
	if c.CertFile != "" || c.KeyFile != "" {
		cert, err := tls.LoadX509KeyPair(c.CertFile, c.KeyFile)
		if err != nil {
			return nil, fmt.Errorf("the client certificate and its key (cert_file and key_file, NOMAD_CLIENT_CERT and NOMAD_CLIENT_KEY): %w", err)
		}
		loaded.certs = []tls.Certificate{cert}
	}
	return loaded, nil
}
