package main

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync"
	"time"

	"k8s.io/client-go/rest"
)

// reportConnections prints when a connection carries its first request, and when it ends. It changes no error.
func reportConnections(config *rest.Config) {
	// These are the settings of client-go's own dialler.
	dialer := &net.Dialer{Timeout: 30 * time.Second, KeepAlive: 30 * time.Second}
	config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dialer.DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return &reportedConn{Conn: conn}, nil
	}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return tracer{next} })
}

type tracer struct{ next http.RoundTripper }

func (t tracer) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx := httptrace.WithClientTrace(request.Context(), &httptrace.ClientTrace{GotConn: reportUse})
	return t.next.RoundTrip(request.WithContext(ctx))
}

// reportUse tells the replica by the names in its certificate, which costs no request.
func reportUse(info httptrace.GotConnInfo) {
	secured := info.Conn.(*tls.Conn)
	conn, isOurs := secured.NetConn().(*reportedConn)
	if !isOurs {
		// With an exec plugin, client-go wraps the connection in one of its own.
		return
	}
	conn.used.Do(func() {
		names := secured.ConnectionState().PeerCertificates[0].DNSNames
		emit(event{Kind: "connected", Connection: conn.LocalAddr().String(), Names: names})
	})
}

type reportedConn struct {
	net.Conn
	used, ended sync.Once
}

func (c *reportedConn) Read(buffer []byte) (int, error) {
	count, err := c.Conn.Read(buffer)
	if err != nil {
		c.reportEnd(err.Error())
	}
	return count, err
}

func (c *reportedConn) Close() error {
	c.reportEnd("closed by client-go")
	return c.Conn.Close()
}

func (c *reportedConn) reportEnd(cause string) {
	c.ended.Do(func() { emit(event{Kind: "disconnected", Connection: c.LocalAddr().String(), Error: cause}) })
}
