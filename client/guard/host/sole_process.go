//go:build linux

package host

import (
	"fmt"
	"os"
	"strings"
	"syscall"

	"github.com/nomad-csi/nomad-csi/client/procs"
)

// soleProcess is a process whose cgroup it shares with others, such as an operator's shell. It is stopped by signal.
type soleProcess int

func (l soleProcess) String() string {
	status, _ := readStatus(int(l)) // one that has ended has no name
	return fmt.Sprintf("process %d (%s)", l, status["Name"])
}

func (l soleProcess) freeze() error {
	_, err := l.signal(syscall.SIGSTOP)
	return err
}

func (l soleProcess) thaw() error {
	_, err := l.signal(syscall.SIGCONT)
	return err
}

func (l soleProcess) frozen() bool { return l.allThreads("TtZX") }

func (l soleProcess) hasEnded() bool { return l.allThreads("ZX") }

func (l soleProcess) signal(signal syscall.Signal) (bool, error) {
	if l.hasEnded() {
		return false, nil
	}
	return true, ignore(syscall.Kill(int(l), signal), syscall.ESRCH)
}

// allThreads reports whether each is in one of the states.
func (l soleProcess) allThreads(states string) bool {
	threads, err := procs.Threads(int(l))
	for _, thread := range threads {
		if status, err := readStatus(thread); !procs.HasEnded(err) && strings.IndexAny(status["State"], states) != 0 {
			return false
		}
	}
	return err == nil || procs.HasEnded(err)
}

func readStatus(thread int) (map[string]string, error) {
	text, err := os.ReadFile(procs.Path(thread, "status"))
	return fieldsOf(text), err
}

// fieldsOf reads the lines of "name: value" that /proc has.
func fieldsOf(text []byte) map[string]string {
	fields := map[string]string{}
	for line := range strings.Lines(string(text)) {
		name, value, _ := strings.Cut(line, ":")
		fields[name] = strings.TrimSpace(value)
	}
	return fields
}
