package storage

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"time"

	"google.golang.org/grpc/codes"
)

// Method is the name of a CSI call.
type Method string

// The calls that scenarios count or disturb.
const (
	Attach   Method = "ControllerPublishVolume"
	Detach   Method = "ControllerUnpublishVolume"
	Validate Method = "ValidateVolumeCapabilities"
	Delete   Method = "DeleteVolume"
	Mount    Method = "NodePublishVolume"
	Unmount  Method = "NodeUnpublishVolume"
	List     Method = "ListVolumes"
	Probe    Method = "Probe"
)

// Call is one finished CSI call about a disk.
type Call struct {
	Method     Method
	Disk, Host string
	Start, End time.Time
	Code       codes.Code
}

// Fault disturbs the calls of one method.
type Fault struct {
	Delay time.Duration
	Code  codes.Code
	// Disk limits the fault to one disk.
	Disk string
	// Times is how many calls the fault hits; zero means all.
	Times int
}

// Record appends to the log of calls.
func (a Array) Record(call Call) error {
	f, err := os.OpenFile(a.path("calls.jsonl"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	return errors.Join(json.NewEncoder(f).Encode(call), f.Close())
}

// Calls reads the log of calls of one method.
func (a Array) Calls(method Method) ([]Call, error) {
	log, err := os.ReadFile(a.path("calls.jsonl"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var calls []Call
	for line := range bytes.Lines(log) {
		if !bytes.HasSuffix(line, []byte("\n")) {
			break // still being written
		}
		var call Call
		if err := json.Unmarshal(line, &call); err != nil {
			return nil, err
		}
		if call.Method == method {
			calls = append(calls, call)
		}
	}
	return calls, nil
}

// Inject sets the fault of a method. The zero Fault clears it.
func (a Array) Inject(method Method, fault Fault) error {
	return a.locked(func() error { return a.writeFault(method, fault) })
}

// TakeFault returns the fault that hits this call, and counts it.
func (a Array) TakeFault(method Method, disk string) (Fault, error) {
	var hit Fault
	err := a.locked(func() error {
		text, err := os.ReadFile(a.faultPath(method))
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		var fault Fault
		if err := errors.Join(err, json.Unmarshal(text, &fault)); err != nil {
			return err
		}
		if fault.Disk != "" && fault.Disk != disk {
			return nil
		}
		hit = fault
		switch fault.Times {
		case 0:
			return nil
		case 1:
			return a.writeFault(method, Fault{})
		}
		fault.Times--
		return a.writeFault(method, fault)
	})
	return hit, err
}

// IsPending reports whether the method's fault has calls left to hit.
func (a Array) IsPending(method Method) bool {
	var fault Fault
	text, err := os.ReadFile(a.faultPath(method))
	return errors.Join(err, json.Unmarshal(text, &fault)) != nil || fault != Fault{}
}

func (a Array) faultPath(method Method) string { return a.path("fault-" + string(method)) }

func (a Array) writeFault(method Method, fault Fault) error {
	text, err := json.Marshal(fault)
	if err != nil {
		return err
	}
	return os.WriteFile(a.faultPath(method), text, 0o644)
}
