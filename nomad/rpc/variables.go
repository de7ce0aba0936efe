package rpc

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// Variables lists the modify index of each Variable in our namespace. On Nomad 1.3 it fails with ErrUnsupported.
func (c *Client) Variables(ctx context.Context) (map[string]uint64, error) {
	// A list silently leaves out what the token may not see. A read says so.
	if _, err := c.Variable(ctx, structs.PausePath); err != nil && !errors.Is(err, ErrUnreadable) {
		return nil, err
	}
	reply, err := call[struct{ Data []structs.Variable }](ctx, c, rpcVariables, &Header{Namespace: structs.RecordNamespace})
	indexes := make(map[string]uint64, len(reply.Data))
	for _, v := range reply.Data {
		indexes[v.Path] = v.ModifyIndex
	}
	return indexes, err
}

// Variable reads a Variable. It returns nil if there is none.
func (c *Client) Variable(ctx context.Context, path string) (*structs.Variable, error) {
	reply, err := call[struct{ Data *structs.Variable }](ctx, c, rpcVariable, &struct {
		Header
		Path string
	}{Header{Namespace: structs.RecordNamespace}, path})
	return reply.Data, err
}

// SetVariable writes a Variable if its modify index is still the one given, where 0 means that it does
// not exist. It returns the new index.
func (c *Client) SetVariable(ctx context.Context, v structs.Variable) (uint64, error) {
	if v.ModifyIndex == 0 {
		if err := c.ensureNamespace(ctx); err != nil {
			return 0, err
		}
	}
	return c.apply(ctx, "cas", v)
}

// DeleteVariable deletes a Variable if its modify index is still the one given.
func (c *Client) DeleteVariable(ctx context.Context, path string, index uint64) error {
	_, err := c.apply(ctx, "delete-cas", structs.Variable{Path: path, ModifyIndex: index})
	return err
}

func (c *Client) apply(ctx context.Context, op string, v structs.Variable) (uint64, error) {
	reply, err := c.applyLocked(ctx, op, v, nil)
	return reply.Index, err
}

type applied struct {
	Result string
	Index  uint64
	Output struct{ Lock lock }
}

func (c *Client) applyLocked(ctx context.Context, op string, v structs.Variable, held *lock) (applied, error) {
	type variable struct {
		structs.Variable
		Namespace string
		Lock      *lock `codec:",omitempty"`
	}
	request := variable{v, structs.RecordNamespace, held}
	reply, err := call[applied](ctx, c, rpcSetVariable, &struct {
		Header
		Op  string
		Var variable
	}{Header{Namespace: structs.RecordNamespace}, op, request})
	switch {
	case err != nil:
		return applied{}, err
	case strings.HasPrefix(reply.Result, "conflict"):
		return applied{}, fmt.Errorf("the Variable %s was %w", v.Path, ErrConflict)
	case reply.Result != "ok":
		return applied{}, fmt.Errorf("writing the Variable %s: Nomad answered %q", v.Path, reply.Result)
	}
	return reply, nil
}

func (c *Client) ensureNamespace(ctx context.Context) error {
	names, err := c.Namespaces(ctx)
	if err != nil || slices.Contains(names, structs.RecordNamespace) {
		return err
	}
	type namespace struct{ Name, Description string }
	_, err = call[struct{}](ctx, c, rpcAddNamespace, &struct {
		Header
		Namespaces []namespace
	}{Namespaces: []namespace{{structs.RecordNamespace, structs.RecordNamespaceAbout}}})
	if errors.Is(err, ErrDenied) {
		return fmt.Errorf(`%w: the namespace %[2]s does not exist, or the token has no right in it. An administrator runs "nomad namespace apply %[2]s", and the token needs %s`,
			ErrDenied, structs.RecordNamespace, variables)
	}
	return err
}
