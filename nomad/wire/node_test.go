package wire

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

func TestOnlyThisOutagesEventShowsATimeout(t *testing.T) {
	for index, timedOut := range map[uint64]bool{40: true, 12: false} {
		node := Node{Status: structs.NodeDown, LastMissedHeartbeatIndex: 40, Events: []nodeEvent{{missedHeartbeat, index}, {"Set down", 40}}}
		require.Equal(t, timedOut, node.Domain().TimedOut)
	}
}

func TestAMarkThatIsNotUnderstoodPromisesNothing(t *testing.T) {
	armed := structs.Guard{Mode: structs.GuardWatchdog, Window: 20 * time.Second}
	for mark, guard := range map[string]structs.Guard{
		"mode=watchdog window=20s": armed, "mode=watchdog window=20s newer=1": armed,
		"": {}, "true": {}, "mode=newer window=20s": {}, "mode=watchdog": {}, "mode=watchdog window=-1s": {},
	} {
		var node Node
		node.Meta.Guard = mark
		require.Equal(t, guard, node.Domain().Guard, mark)
	}
}
