package wire

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
)

type taskState struct {
	State                 string
	StartedAt, FinishedAt time.Time
	Events                []taskEvent
}

type taskEvent struct {
	Type, Message, DisplayMessage string
	ExitCode, Signal              int
}

// exitUnseen reports whether the task started and its client never saw it exit. Nomad marks such a
// task dead when it cannot restore it, or when it loses the engine that runs it.
func (t taskState) exitUnseen() bool {
	unseen := !t.StartedAt.IsZero() // Nomad keeps only the last ten events
	for _, event := range t.Events {
		switch event.Type {
		case "Started":
			unseen = true
		case "Terminated":
			// A wait that failed is reported as an exit, with an error and no exit status.
			if event.Message != "" && event.ExitCode <= 0 && event.Signal == 0 {
				return true
			}
			unseen = false
		}
	}
	return unseen
}

func (t taskState) setUp() bool {
	return !t.StartedAt.IsZero() || slices.ContainsFunc(t.Events, func(e taskEvent) bool { return e.Type == "Task Setup" })
}

// fault leaves out the event's message, which can have a URL or a variable in it.
func (t taskState) fault() string {
	for _, event := range slices.Backward(t.Events) {
		switch event.Type {
		case "Started":
			return ""
		case "Terminated":
			if event.ExitCode != 0 {
				return fmt.Sprintf("exit code %d", event.ExitCode)
			}
		case "Driver Failure", "Setup Failure", "Failed Artifact Download", "Failed Validation", "Task hook failed":
			return event.Type
		}
	}
	return ""
}

func (t taskState) unrestored() bool {
	for _, event := range slices.Backward(t.Events) {
		if event.Type == "Started" || event.Type == "Failed Restoring Task" {
			return event.Type != "Started"
		}
	}
	return false
}

// mayWork is false for a task that has not started, has ended, or was last heard of being killed.
func (t taskState) mayWork() bool {
	return t.State == "running" && (len(t.Events) == 0 || t.Events[len(t.Events)-1].Type != "Killing")
}

// claimFailure differs by release in all but these words. A failed mount has others.
var claimFailure = regexp.MustCompile(`"csi_hook" failed: (claim|could not claim)`)

func (t taskState) failedOnClaim() bool {
	return t.StartedAt.IsZero() && slices.ContainsFunc(t.Events, func(e taskEvent) bool { return claimFailure.MatchString(e.DisplayMessage) })
}

// volumeError is the client's words for a claim, attach or mount that failed.
func (t taskState) volumeError() string {
	for _, event := range slices.Backward(t.Events) {
		if _, words, found := strings.Cut(event.DisplayMessage, `"csi_hook" failed: `); found {
			return words
		}
	}
	return ""
}
