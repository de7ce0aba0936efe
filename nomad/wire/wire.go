// Package wire reads Nomad's msgpack rows, from RPC replies and snapshots alike. Each struct names
// only the fields that we need, so the decoder skips the secrets that travel beside them.
package wire

import (
	"crypto/sha256"
	"fmt"

	"github.com/hashicorp/go-msgpack/v2/codec"
)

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

// contextSum stands for a volume's context, in which some plugins put secrets.
type contextSum [sha256.Size]byte

// CodecDecodeSelf implements codec.Selfer.
func (sum *contextSum) CodecDecodeSelf(d *codec.Decoder) {
	var context map[string]string
	if d.MustDecode(&context); len(context) > 0 {
		*sum = sha256.Sum256(fmt.Appendf(nil, "%q", context))
	}
}

// CodecEncodeSelf implements codec.Selfer.
func (*contextSum) CodecEncodeSelf(e *codec.Encoder) { e.MustEncode(nil) }
