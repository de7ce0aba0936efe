// Package varstore keeps the records of "csi setup" and "csi drill" in Variables. It goes over HTTP, which takes any certificate.
package varstore

import (
	"context"
	"fmt"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/nomad-csi/nomad-csi/nomad/records"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// Store needs Nomad 1.4 or later.
type Store struct{ API *nomad.Client }

func reading(ctx context.Context) *nomad.QueryOptions {
	return (&nomad.QueryOptions{Namespace: structs.RecordNamespace}).WithContext(ctx)
}

func writing(ctx context.Context) *nomad.WriteOptions {
	return (&nomad.WriteOptions{Namespace: structs.RecordNamespace}).WithContext(ctx)
}

// Prepare makes the namespace if that is missing.
func (s Store) Prepare(ctx context.Context) error {
	if _, _, err := s.API.Namespaces().Info(structs.RecordNamespace, reading(ctx)); err == nil {
		return nil
	}
	if _, err := s.API.Namespaces().Register(&nomad.Namespace{Name: structs.RecordNamespace, Description: structs.RecordNamespaceAbout}, writing(ctx)); err != nil {
		return fmt.Errorf("the namespace %s does not exist, or the token has no right in it: %w", structs.RecordNamespace, err)
	}
	return nil
}

// Read gives the record at a path with its modify index, which is 0 if there is none.
func Read[R structs.Record](ctx context.Context, s Store, path string) (record R, index uint64, err error) {
	stored, _, err := s.API.Variables().Peek(path, reading(ctx))
	if err != nil || stored == nil {
		return record, 0, err
	}
	record, err = records.DecodeAs[R](structs.Variable{Path: path, Items: structs.Items{Format: stored.Items["format"], Record: stored.Items["record"]}})
	if err != nil {
		err = fmt.Errorf(`the Variable %s: %w. To go without it, run "nomad var purge -namespace %s %[1]s"`, path, err, structs.RecordNamespace)
	}
	return record, stored.ModifyIndex, err
}

// List gives the records under a prefix.
func List[R structs.Record](ctx context.Context, s Store, prefix string) (all []R, err error) {
	stubs, _, err := s.API.Variables().PrefixList(prefix, reading(ctx))
	for _, stub := range stubs {
		record, index, err := Read[R](ctx, s, stub.Path)
		if err != nil {
			return nil, err
		} else if index != 0 {
			all = append(all, record)
		}
	}
	return all, err
}

func variableOf(record structs.Record, index uint64) (*nomad.Variable, error) {
	v, err := records.Encode(record, index)
	return &nomad.Variable{Namespace: structs.RecordNamespace, Path: v.Path, ModifyIndex: index, Items: nomad.VariableItems{"format": v.Items.Format, "record": v.Items.Record}}, err
}

// Write replaces whatever is there.
func (s Store) Write(ctx context.Context, record structs.Record) error {
	variable, err := variableOf(record, 0)
	if err == nil {
		_, _, err = s.API.Variables().Update(variable, writing(ctx))
	}
	return err
}

// swap writes only over the Variable with that index.
func (s Store) swap(ctx context.Context, record structs.Record, index uint64) error {
	variable, err := variableOf(record, index)
	if err == nil {
		_, _, err = s.API.Variables().CheckedUpdate(variable, writing(ctx))
	}
	return err
}

// Delete takes a record away, if it is there.
func (s Store) Delete(ctx context.Context, record structs.Record) error {
	_, err := s.API.Variables().Delete(record.Path(), writing(ctx))
	return err
}
