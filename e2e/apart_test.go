package e2e

import "testing"

// These count on the order of steps that are a moment apart, so they run beside each other and no more.
func TestApart(t *testing.T) {
	t.Run("AWatcherThatIsKilledInADetachCostsNoLongWait", aWatcherThatIsKilledInADetachCostsNoLongWait)
	t.Run("AWriterThatTheServersHaveForgottenKeepsItsDisk", aWriterThatTheServersHaveForgottenKeepsItsDisk)
	t.Run("ADiskLeftOnALiveNodeMovesOnItsObserversWord", aDiskLeftOnALiveNodeMovesOnItsObserversWord)
}
