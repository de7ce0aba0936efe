package rpc

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// Namespace holds our Variables.
const Namespace = "nomad-csi"

// recordFormat is the version of the records that this release writes.
const recordFormat = "1"

// items is the content of one of our Variables.
type items struct {
	Format string `codec:"format,omitempty"`
	Record string `codec:"record,omitempty"`
}

type variable struct {
	Namespace, Path string
	ModifyIndex     uint64
	Items           items
}

// Records lists the modify index of each of our Variables. On Nomad 1.3 it fails with ErrUnsupported.
func (c *Client) Records(ctx context.Context) (map[string]uint64, error) {
	// A list silently leaves out what the token may not see. A read says so.
	if _, err := c.variable(ctx, structs.PausePath); err != nil {
		return nil, err
	}
	reply, err := call[struct{ Data []variable }](ctx, c, rpcVariables, &Header{Namespace: Namespace})
	indexes := make(map[string]uint64, len(reply.Data))
	for _, v := range reply.Data {
		if decoderFor(v.Path) != nil {
			indexes[v.Path] = v.ModifyIndex
		}
	}
	return indexes, err
}

// Record reads a record and its modify index. It returns nil if there is none.
func (c *Client) Record(ctx context.Context, path string) (structs.Record, uint64, error) {
	v, err := c.variable(ctx, path)
	if err != nil || v == nil {
		return nil, 0, err
	}
	record, err := decodeRecord(path, v.Items)
	return record, v.ModifyIndex, err
}

func (c *Client) variable(ctx context.Context, path string) (*variable, error) {
	reply, err := call[struct{ Data *variable }](ctx, c, rpcVariable, &struct {
		Header
		Path string
	}{Header{Namespace: Namespace}, path})
	return reply.Data, err
}

// SaveRecord writes a record if its modify index is still the one given, where 0 means that it does
// not exist. It returns the new index.
func (c *Client) SaveRecord(ctx context.Context, record structs.Record, index uint64) (uint64, error) {
	text, err := json.Marshal(record)
	if err != nil {
		return 0, err
	}
	if index == 0 {
		if err := c.ensureNamespace(ctx); err != nil {
			return 0, err
		}
	}
	return c.apply(ctx, "cas", variable{Namespace, record.Path(), index, items{recordFormat, string(text)}})
}

// DeleteRecord deletes a record if its modify index is still the one given.
func (c *Client) DeleteRecord(ctx context.Context, path string, index uint64) error {
	_, err := c.apply(ctx, "delete-cas", variable{Namespace: Namespace, Path: path, ModifyIndex: index})
	return err
}

func (c *Client) apply(ctx context.Context, op string, v variable) (uint64, error) {
	reply, err := call[struct {
		Result string
		Index  uint64
	}](ctx, c, rpcSetVariable, &struct {
		Header
		Op  string
		Var variable
	}{Header{Namespace: Namespace}, op, v})
	switch {
	case err != nil:
		return 0, err
	case strings.HasPrefix(reply.Result, "conflict"):
		return 0, fmt.Errorf("the Variable %s was %w", v.Path, ErrConflict)
	case reply.Result != "ok":
		return 0, fmt.Errorf("writing the Variable %s: Nomad answered %q", v.Path, reply.Result)
	}
	return reply.Index, nil
}

func (c *Client) ensureNamespace(ctx context.Context) error {
	names, err := c.Namespaces(ctx)
	if err != nil || slices.Contains(names, Namespace) {
		return err
	}
	type namespace struct{ Name, Description string }
	_, err = call[struct{}](ctx, c, rpcAddNamespace, &struct {
		Header
		Namespaces []namespace
	}{Namespaces: []namespace{{Namespace, "What nomad-csi remembers. Write access is an administrator's power."}}})
	if errors.Is(err, ErrDenied) {
		return fmt.Errorf(`%w: the namespace %[2]s does not exist, or the token has no right in it. An administrator runs "nomad namespace apply %[2]s", and the token needs %s`,
			ErrDenied, Namespace, variables)
	}
	return err
}

type decoder func([]byte) (structs.Record, error)

func decodeAs[R structs.Record](text []byte) (structs.Record, error) {
	var record R
	err := json.Unmarshal(text, &record)
	return record, err
}

// decoderFor returns nil for a path that is not ours, such as that of a later release's new kind of record.
func decoderFor(path string) decoder {
	switch {
	case strings.HasPrefix(path, structs.NodePrefix):
		return decodeAs[structs.NodeRecord]
	case strings.HasPrefix(path, structs.PluginPrefix):
		return decodeAs[structs.PluginRecord]
	case strings.HasPrefix(path, structs.OwedPrefix):
		return decodeAs[structs.OwedDetach]
	case strings.HasPrefix(path, structs.MarkPrefix):
		return decodeAs[structs.Mark]
	case path == structs.PausePath:
		return decodeAs[structs.Pause]
	}
	return nil
}

func decodeRecord(path string, stored items) (structs.Record, error) {
	if stored.Format != recordFormat && stored.Format != "" {
		return nil, fmt.Errorf("%w: the Variable %s has format %.8q and this release reads %s. Upgrade nomad-csi",
			ErrBadRecord, path, stored.Format, recordFormat)
	}
	record, err := decoderFor(path)([]byte(stored.Record))
	if err != nil || record.Path() != path {
		return nil, fmt.Errorf(`%w: the Variable %[2]s is damaged. Remove it with "nomad var purge -namespace %s %[2]s"`, ErrBadRecord, path, Namespace)
	}
	return record, nil
}
