//go:build unix

// Command writer is the test workload: it appends tagged, timed lines to its volume.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"net/http"
	"os"
	"syscall"
	"time"

	"github.com/nomad-csi/nomad-csi/e2e/checker"
)

var dataPath = "/volume/data"

func main() {
	disk := flag.String("disk", "", "the name of the disk, for the journal")
	lifetime := flag.Duration("for", 0, "exit after this long (default: never)")
	exitCode := flag.Int("exit", 0, "the exit code")
	idle := flag.Bool("idle", false, "write nothing")
	keep := flag.Bool("keep", false, "hold the file open and locked, so that writes stay in the page cache")
	durable := flag.Bool("durable", false, "make the file, and wait for each line to reach the disk")
	chroot := flag.Bool("chroot", false, "make the volume the root, as an SFTP server does")
	listen := flag.String("listen", "", "answer health checks at this address")
	every := flag.Duration("every", 50*time.Millisecond, "the time between lines")
	flag.Parse()

	journals, err := os.OpenRoot("/journal")
	if err != nil {
		log.Fatal(err)
	}
	if *listen != "" {
		go func() {
			log.Fatal(http.ListenAndServe(*listen, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})))
		}()
	}
	if *chroot {
		if dataPath = "/data"; errors.Join(syscall.Chroot("/volume"), os.Chdir("/")) != nil {
			log.Fatal("cannot change the root")
		}
	}

	// The file is opened anew for each line, so that a detach shows at once.
	flags := map[bool]int{true: os.O_CREATE | os.O_SYNC}[*durable]
	write := func(line checker.Line) error { return appendLine(os.OpenFile, dataPath, flags, line) }
	if *keep {
		write = keepOpen()
		go writeInBulk()
	}

	line := checker.Line{Alloc: os.Getenv("NOMAD_ALLOC_ID"), Node: os.Getenv("NODE_NAME"), Disk: *disk}
	journal := fmt.Sprintf("%s-%s", line.Alloc, os.Getenv("NOMAD_TASK_NAME"))
	for start := time.Now(); *lifetime == 0 || time.Since(start) < *lifetime; time.Sleep(*every) {
		if *idle {
			continue
		}
		line.Seq, line.Time, line.Failed = line.Seq+1, time.Now(), false
		line.Failed = write(line) != nil
		if err := appendLine(journals.OpenFile, journal, os.O_CREATE, line); err != nil {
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

// writeInBulk keeps 90 MB dirty, for as long as the allocation's directory has a file named heavy.
func writeInBulk() {
	var file *os.File
	megabyte := make([]byte, 1e6)
	for turn := int64(0); ; time.Sleep(20 * time.Millisecond) {
		if _, err := os.Stat("/alloc/heavy"); err != nil {
			time.Sleep(time.Second)
			continue
		}
		if file == nil {
			file, _ = os.OpenFile("/volume/bulk", os.O_CREATE|os.O_WRONLY, 0o666) // it is tried again
		}
		_, _ = file.WriteAt(megabyte, turn%90*1e6) // only the lines are checked
		turn++
	}
}

func appendLine(open func(string, int, os.FileMode) (*os.File, error), path string, flags int, line checker.Line) error {
	f, err := open(path, flags|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	_, err = f.WriteString(line.Text())
	return errors.Join(err, f.Close())
}
