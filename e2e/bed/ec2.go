//go:build linux

package bed

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/nomad-csi/nomad-csi/e2e/sandbox"
)

const (
	ec2Address = hub + ":4566"
	motoPort   = "5000"
	diskSize   = 1 << 30
	loopMajor  = 7
)

// ec2 stands before moto, which only keeps records. It makes the disks, and refuses what EC2 refuses.
type ec2 struct {
	instances map[string]*Machine

	mu       sync.Mutex
	attached map[string]*attachment
}

// attachment is a loop device, with a node for it on one machine.
type attachment struct {
	instance, node string
	loop           *os.File
}

func askMoto(form url.Values) (status int, body string, err error) {
	request, err := http.NewRequest(http.MethodPost, "http://127.0.0.1:"+motoPort, strings.NewReader(form.Encode()))
	if err != nil {
		return 0, "", err
	}
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	// moto finds the service and the region here, and checks no signature.
	request.Header.Set("Authorization", "AWS4-HMAC-SHA256 Credential=made-up/20300101/"+region+"/ec2/aws4_request, SignedHeaders=host, Signature=0")
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, "", err
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	return reply.StatusCode, string(text), err
}

func element(xml, name string) string {
	_, rest, _ := strings.Cut(xml, "<"+name+">")
	value, _, _ := strings.Cut(rest, "<")
	return value
}

func (e *ec2) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	e.mu.Lock()
	defer e.mu.Unlock()
	action, volume, instance := r.FormValue("Action"), r.FormValue("VolumeId"), r.FormValue("InstanceId")
	refuse := func(code string) {
		http.Error(w, fmt.Sprintf("<Response><Errors><Error><Code>%s</Code><Message>refused</Message></Error></Errors></Response>", code), http.StatusBadRequest)
	}
	var err error
	switch now := e.attached[volume]; {
	case action == "AttachVolume" && now != nil:
		refuse("VolumeInUse")
		return
	case action == "DetachVolume" && (now == nil || now.instance != instance):
		refuse("InvalidAttachment.NotFound")
		return
	case action == "AttachVolume":
		err = e.attach(volume, instance, r.FormValue("Device"))
	case action == "DetachVolume":
		err = e.detach(volume)
	}
	status, body, motoErr := askMoto(r.Form)
	if err := errors.Join(err, motoErr); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.WriteHeader(status)
	fmt.Fprint(w, body)
}

func (e *ec2) attach(volume, instance, device string) error {
	image, err := os.OpenFile(sandbox.Dir+"/"+volume+".img", os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return err
	}
	defer image.Close()
	if err := image.Truncate(diskSize); err != nil {
		return err
	}
	loop, minor, err := newLoop(image)
	if err != nil {
		return err
	}
	e.attached[volume] = &attachment{instance, e.instances[instance].Path(device), loop}
	return unix.Mknod(e.attached[volume].node, unix.S_IFBLK|0o600, int(unix.Mkdev(loopMajor, minor)))
}

// newLoop makes a device that goes with its last user, so that none outlives the test.
func newLoop(image *os.File) (loop *os.File, minor uint32, err error) {
	control, err := os.Open("/dev/loop-control")
	if err != nil {
		return nil, 0, err
	}
	defer control.Close()
	for {
		free, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return nil, 0, err
		}
		path := fmt.Sprint(sandbox.Dir, "/loop", free)
		_ = unix.Mknod(path, unix.S_IFBLK|0o600, int(unix.Mkdev(loopMajor, uint32(free)))) // if it is not there then, the open fails
		if loop, err = os.OpenFile(path, os.O_RDWR, 0); err != nil {
			return nil, 0, err
		}
		err = unix.IoctlLoopConfigure(int(loop.Fd()), &unix.LoopConfig{Fd: uint32(image.Fd()), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR}})
		if !errors.Is(err, unix.EBUSY) {
			return loop, uint32(free), err
		}
		loop.Close() // another bed was quicker
	}
}

// detach shrinks the device, so that a machine which still has it mounted fails its writes.
func (e *ec2) detach(volume string) error {
	was := e.attached[volume]
	delete(e.attached, volume)
	defer was.loop.Close()
	if e.instances[was.instance].On() {
		_ = os.Remove(was.node) // it has gone if the machine has booted since
	}
	return unix.IoctlLoopSetStatus64(int(was.loop.Fd()), &unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR, Sizelimit: 512})
}
