// Package records turns what we remember into Nomad's Variables and back. It is a stored format:
// see docs/contributing/records.md before changing it.
package records

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// format is the version of the records that this release writes.
const format = "1"

var (
	// ErrNewer means that a later release wrote the record, and may go by rules that this one lacks.
	ErrNewer = errors.New("a record from a later release")
	// ErrDamaged means that a Variable does not hold the record that its path names.
	ErrDamaged = errors.New("it is damaged")
)

type decoder func([]byte) (structs.Record, error)

var decoders = map[string]decoder{
	structs.NodePrefix:        decodeAs[structs.NodeRecord],
	structs.PluginPrefix:      decodeAs[structs.PluginRecord],
	structs.OwedPrefix:        decodeAs[structs.OwedDetach],
	structs.MarkPrefix:        decodeAs[structs.Mark],
	structs.SlotPrefix:        decodeAs[structs.DetachSlot],
	structs.WatcherPrefix:     decodeAs[structs.Presence],
	structs.NotifyPrefix:      decodeAs[structs.NotifyFailure],
	structs.EligibilityPrefix: decodeAs[structs.Eligibility],
	structs.DrillPrefix:       decodeAs[structs.DrillResult],
	structs.PausePath:         decodeAs[structs.Pause],
}

func decodeAs[R structs.Record](text []byte) (structs.Record, error) {
	var record R
	err := json.Unmarshal(text, &record)
	return record, err
}

func decoderFor(path string) decoder {
	kind, _, nested := strings.Cut(path, "/")
	if nested {
		kind += "/"
	}
	return decoders[kind]
}

// Known is false for a path that is not ours, such as that of a later release's new kind of record.
func Known(path string) bool { return decoderFor(path) != nil }

// Decode reads a Variable whose path is Known.
func Decode(v structs.Variable) (structs.Record, error) {
	record, err := decodeWith(decoderFor(v.Path), v)
	if presence, ok := record.(structs.Presence); ok {
		presence.Ended = v.ModifyIndex != v.CreateIndex
		return presence, nil
	}
	return record, err
}

// DecodeAs reads a Variable that the mirror does not follow, such as a page of the history.
func DecodeAs[R structs.Record](v structs.Variable) (R, error) {
	record, err := decodeWith(decodeAs[R], v)
	typed, _ := record.(R) // there is none with an error
	return typed, err
}

func decodeWith(decode decoder, v structs.Variable) (structs.Record, error) {
	if v.Items.Format != format && v.Items.Format != "" {
		return nil, fmt.Errorf("%w: the Variable %s has format %.8q and this release reads %s. Upgrade nomad-csi", ErrNewer, v.Path, v.Items.Format, format)
	}
	record, err := decode([]byte(v.Items.Record))
	if err != nil || record.Path() != v.Path {
		return nil, ErrDamaged
	}
	return record, nil
}

// Encode makes the Variable that replaces the one with this modify index.
func Encode(record structs.Record, index uint64) (structs.Variable, error) {
	text, err := json.Marshal(record)
	return structs.Variable{Path: record.Path(), ModifyIndex: index, Items: structs.Items{Format: format, Record: string(text)}}, err
}
