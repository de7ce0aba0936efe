package rpc

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOnlyThePluginsAnswerOrARefusalEndsADetach(t *testing.T) {
	for text, underWay := range map[string]bool{
		"rpc error: EOF":              true,
		"rpc error: session shutdown": true,
		"rpc error: could not detach from controller: controller detach volume: keepalive timeout":                        true,
		"could not detach from controller: CSI.ControllerDetachVolume: rpc error: code = Aborted desc = operation locked": false,
		"rpc error: could not detach from controller: node is not the leader":                                             false,
		"rpc error: failed to get conn: dial tcp":                                                                         false,
		"No cluster leader": false,
		"Permission denied": false,
		"no such volume":    false,
	} {
		assert.Equal(t, underWay, MayBeUnderWay(serverError(rpcDetach, text)), text)
	}
	assert.True(t, MayBeUnderWay(errors.Join(ErrUnreachable, ErrNoAnswer)))
	assert.False(t, MayBeUnderWay(ErrUnreachable), "it was not sent")
}
