package notify

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"syscall"
	"time"

	"github.com/hashicorp/go-retryablehttp"
)

// Endpoint is one notify block.
type Endpoint struct {
	Name, URL   string
	Format      Format
	MinSeverity Severity
	Headers     map[string]string
}

const (
	// retries, with waits that double from a second up to longestWait, outlast an outage of five minutes.
	retries     = 10
	longestWait = time.Minute
	tryTimeout  = 10 * time.Second
)

// send calls failed for each try that fails.
func (e Endpoint) send(ctx context.Context, m Message, retries int, failed func(error)) error {
	body, header, err := m.render(e.Format)
	if err != nil {
		return err
	}
	request, err := retryablehttp.NewRequestWithContext(ctx, http.MethodPost, e.URL, body)
	if err != nil {
		return errors.New("its url is not valid")
	}
	request.Header = header
	for name, value := range e.Headers {
		request.Header.Set(name, value)
	}
	client := retryablehttp.NewClient()
	defer client.HTTPClient.CloseIdleConnections()
	client.Logger, client.RetryMax, client.RetryWaitMax, client.ErrorHandler = nil, retries, longestWait, retryablehttp.PassthroughErrorHandler
	client.HTTPClient.Timeout = tryTimeout
	// A redirect would take the headers to another host.
	client.HTTPClient.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	client.CheckRetry = func(ctx context.Context, reply *http.Response, err error) (bool, error) {
		if fault := faultOf(reply, err); fault != nil && ctx.Err() == nil {
			failed(fault)
		}
		return retryablehttp.DefaultRetryPolicy(ctx, reply, err)
	}
	reply, err := client.Do(request)
	if reply != nil {
		defer reply.Body.Close()
	}
	return faultOf(reply, err)
}

// faultOf has words of its own, since the library's quote the URL, and a reply may too.
func faultOf(reply *http.Response, err error) error {
	switch {
	case err == nil && reply.StatusCode/100 == 2:
		return nil
	case err == nil:
		return fmt.Errorf("it answers %d %s", reply.StatusCode, http.StatusText(reply.StatusCode))
	case errors.As(err, new(*net.DNSError)):
		return errors.New("its host name cannot be resolved")
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return errors.New("its certificate is not trusted")
	case errors.Is(err, syscall.ECONNREFUSED):
		return errors.New("it refuses the connection")
	}
	return errors.New("it does not answer")
}
