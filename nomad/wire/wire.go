// Package wire reads Nomad's msgpack rows, from RPC replies and snapshots alike. Each struct names
// only the fields that we need, so the decoder skips the secrets that travel beside them.
package wire

import "github.com/hashicorp/go-msgpack/v2/codec"

// NewHandle returns the codec settings that Nomad uses.
func NewHandle() *codec.MsgpackHandle {
	handle := &codec.MsgpackHandle{}
	handle.RawToString = true
	handle.TimeNotBuiltin = true
	return handle
}

// Hidden stands for a secret value: it shows that there is one, and keeps nothing.
type Hidden struct{}

// CodecDecodeSelf implements codec.Selfer.
func (*Hidden) CodecDecodeSelf(d *codec.Decoder) { d.MustDecode(new(string)) }

// CodecEncodeSelf implements codec.Selfer.
func (*Hidden) CodecEncodeSelf(e *codec.Encoder) { e.MustEncode("") }
