//go:build unix

// Command writer is the test workload: it appends tagged, timed lines to its volume.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"syscall"
	"time"

	"github.com/nomad-csi/nomad-csi/e2e/checker"
)

const dataPath = "/volume/data"

func main() {
	disk := flag.String("disk", "", "the name of the disk, for the journal")
	lifetime := flag.Duration("for", 0, "exit after this long (default: never)")
	exitCode := flag.Int("exit", 0, "the exit code")
	idle := flag.Bool("idle", false, "write nothing")
	keep := flag.Bool("keep", false, "hold the file open and locked, so that writes stay in the page cache")
	durable := flag.Bool("durable", false, "make the file, and wait for each line to reach the disk")
	flag.Parse()

	// The file is opened anew for each line, so that a detach shows at once.
	flags := map[bool]int{true: os.O_CREATE | os.O_SYNC}[*durable]
	write := func(line checker.Line) error { return appendLine(dataPath, flags, line) }
	if *keep {
		write = keepOpen()
	}

	line := checker.Line{Alloc: os.Getenv("NOMAD_ALLOC_ID"), Node: os.Getenv("NODE_NAME"), Disk: *disk}
	journal := fmt.Sprintf("/journal/%s-%s", line.Alloc, os.Getenv("NOMAD_TASK_NAME"))
	for start := time.Now(); *lifetime == 0 || time.Since(start) < *lifetime; time.Sleep(50 * time.Millisecond) {
		if *idle {
			continue
		}
		line.Seq, line.Time, line.Failed = line.Seq+1, time.Now(), false
		line.Failed = write(line) != nil
		if err := appendLine(journal, os.O_CREATE, line); err != nil {
			log.Fatal(err)
		}
	}
	os.Exit(*exitCode)
}

// keepOpen waits for the lock, as a database does for its last owner's.
func keepOpen() func(checker.Line) error {
	file, err := os.OpenFile(dataPath, os.O_WRONLY|os.O_APPEND, 0)
	if err == nil {
		err = syscall.Flock(int(file.Fd()), syscall.LOCK_EX)
	}
	if err != nil {
		log.Fatal(err)
	}
	return func(line checker.Line) error {
		_, err := file.WriteString(line.Text())
		return err
	}
}

func appendLine(path string, flags int, line checker.Line) error {
	f, err := os.OpenFile(path, flags|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	_, err = f.WriteString(line.Text())
	return errors.Join(err, f.Close())
}
