// Package mockclient plays thousands of Nomad clients against a real server. It speaks the RPCs in
// loose maps, so that it passes on whatever fields a release has, and shares no code with the product.
package mockclient

import (
	"net"
	"net/rpc"
	"reflect"

	"github.com/hashicorp/go-msgpack/v2/codec"
	msgpackrpc "github.com/hashicorp/net-rpc-msgpackrpc/v2"
)

// Fields is a struct on the wire.
type Fields map[string]any

// At follows a path of nested structs. It returns nil where there is none.
func (f Fields) At(path ...string) Fields {
	for _, name := range path {
		f, _ = f[name].(Fields)
	}
	return f
}

// Conn is one connection, for one goroutine.
type Conn struct {
	address string
	codec   rpc.ClientCodec
}

// Dial returns a connection that opens with its first call.
func Dial(address string) *Conn { return &Conn{address: address} }

// Call makes an RPC in the region "global".
func (c *Conn) Call(method string, request Fields) (Fields, error) {
	if c.codec == nil {
		socket, err := net.Dial("tcp", c.address)
		if err != nil {
			return nil, err
		}
		if _, err := socket.Write([]byte{1}); err != nil {
			return nil, err
		}
		handle := &codec.MsgpackHandle{}
		handle.RawToString, handle.TimeNotBuiltin, handle.MapType = true, true, reflect.TypeFor[Fields]()
		c.codec = msgpackrpc.NewCodecFromHandle(true, true, socket, handle)
	}
	request["Region"] = "global"
	var reply Fields
	err := msgpackrpc.CallWithCodec(c.codec, method, request, &reply)
	return reply, err
}
