package writer

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/nomad-csi/nomad-csi/helper/text"
)

// Each writer has a file of its own, since appends from two machines can overwrite each other.
const filePrefix = "nomad-csi-drill."

// storagesOwn are the names that a new volume can have.
var storagesOwn = []string{"lost+found", ".snapshot", ".snap", ".zfs", "#recycle", "#snapshot", "@eaDir", ".trash", ".accesslog", ".config", ".stats"}

// hangsAfter is how long a write takes before it counts as failed.
const hangsAfter = 2 * time.Second

type writer struct {
	dir, drill, alloc string
	mu                sync.Mutex
	out               io.Writer
}

// Main writes until it is told to end.
func Main() error {
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGTERM, os.Interrupt)
	(&writer{dir: Dir, drill: os.Getenv(Setting), alloc: os.Getenv("NOMAD_ALLOC_ID"), out: os.Stdout}).run(signals)
	return nil
}

func (w *writer) say(line Line) {
	w.mu.Lock()
	defer w.mu.Unlock()
	_ = json.NewEncoder(w.out).Encode(line) // the drill notices a silent writer
}

// run never ends by itself, since Nomad would take that for a fault of the task's.
func (w *writer) run(signals <-chan os.Signal) {
	var ticks <-chan time.Time
	if err := w.prepare(); err != nil {
		w.say(Line{Kind: Refused, Words: err.Error()})
	} else {
		ticks = time.Tick(Every)
	}
	for first := true; ; {
		select {
		case <-ticks:
			if w.write() && first {
				first = false
				_ = w.tell(Found) // the clocks then decide alone
			}
		case received := <-signals:
			switch ticks = nil; received {
			case syscall.SIGUSR1:
				w.say(Line{Kind: Read, Words: wordsOf(w.tell(Stored))})
			case syscall.SIGUSR2:
				w.say(Line{Kind: Removed, Words: wordsOf(w.remove(func(string) bool { return true }))})
			default:
				return
			}
		}
	}
}

func wordsOf(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

func (w *writer) ownPrefix() string { return filePrefix + w.drill + "." }

func (w *writer) prepare() error {
	entries, err := os.ReadDir(w.dir)
	var foreign []string
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), filePrefix) && !isStorages(entry) {
			foreign = append(foreign, entry.Name())
		}
	}
	if len(foreign) > 0 {
		return errors.New("it holds files that are not a drill's: " + text.List(foreign))
	}
	return errors.Join(err, w.remove(func(name string) bool { return !strings.HasPrefix(name, w.ownPrefix()) }))
}

// isStorages does not take a home directory's .config for the file that JuiceFS shows.
func isStorages(entry os.DirEntry) bool {
	return slices.Contains(storagesOwn, entry.Name()) && (entry.Name() != ".config" || !entry.IsDir())
}

func (w *writer) remove(goes func(name string) bool) error {
	entries, err := os.ReadDir(w.dir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), filePrefix) && goes(entry.Name()) {
			err = errors.Join(err, os.Remove(filepath.Join(w.dir, entry.Name())))
		}
	}
	return err
}

// write opens the file anew, so that a detach shows at once and a share's other clients see the line.
func (w *writer) write() bool {
	at := time.Now()
	hangs := time.AfterFunc(hangsAfter, func() { w.say(Line{Kind: Failed, At: time.Now(), Words: "the write hangs"}) })
	file, err := os.OpenFile(filepath.Join(w.dir, w.ownPrefix()+w.alloc), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err == nil {
		_, err = file.WriteString(at.UTC().Format(time.RFC3339Nano) + "\n")
		err = errors.Join(err, file.Sync(), file.Close())
	}
	hangs.Stop()
	w.say(Line{Kind: map[bool]Kind{true: Wrote, false: Failed}[err == nil], At: at, Words: wordsOf(err)})
	return err == nil
}

// tell gives every write that is on the volume as Stored, or each other writer's last as Found.
func (w *writer) tell(kind Kind) error {
	entries, err := os.ReadDir(w.dir)
	for _, entry := range entries {
		alloc, ours := strings.CutPrefix(entry.Name(), w.ownPrefix())
		if !ours || kind == Found && alloc == w.alloc {
			continue
		}
		content, readErr := os.ReadFile(filepath.Join(w.dir, entry.Name()))
		err = errors.Join(err, readErr)
		var lines []Line
		for word := range strings.FieldsSeq(string(content)) {
			if at, torn := time.Parse(time.RFC3339Nano, word); torn == nil {
				lines = append(lines, Line{Kind: kind, At: at, Alloc: alloc})
			}
		}
		if kind == Found {
			lines = lines[max(0, len(lines)-1):]
		}
		for _, line := range lines {
			w.say(line)
		}
	}
	return err
}
