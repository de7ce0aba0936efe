package state

import (
	"strconv"

	"github.com/hashicorp/go-memdb"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

const (
	byID     = "id"
	byPlugin = "plugin"
)

type row[T any] struct {
	ID      string
	Plugins []string
	Value   T
}

// table gives typed access to one memdb table. memdb fails only on a wrong schema or a write in a
// read transaction, both mistakes in this package, so its errors are panics.
type table[T any] struct {
	name string
	id   func(T) string
	// plugins lists the plugins that a value refers to. It may be nil.
	plugins func(T) []string
}

func (t table[T]) schema() *memdb.TableSchema {
	return &memdb.TableSchema{Name: t.name, Indexes: map[string]*memdb.IndexSchema{
		byID:     {Name: byID, Unique: true, Indexer: &memdb.StringFieldIndex{Field: "ID"}},
		byPlugin: {Name: byPlugin, AllowMissing: true, Indexer: &memdb.StringSliceFieldIndex{Field: "Plugins"}},
	}}
}

func (t table[T]) get(txn *memdb.Txn, id string) (value T, found bool) {
	if r, ok := must(txn.First(t.name, byID, indexKey(id))).(*row[T]); ok {
		return r.Value, true
	}
	return value, false
}

func (t table[T]) all(txn *memdb.Txn) []T { return t.collect(must(txn.Get(t.name, byID))) }

func (t table[T]) referringTo(txn *memdb.Txn, plugin string) []T {
	return t.collect(must(txn.Get(t.name, byPlugin, indexKey(plugin))))
}

func (table[T]) collect(rows memdb.ResultIterator) []T {
	var values []T
	for r, ok := rows.Next().(*row[T]); ok; r, ok = rows.Next().(*row[T]) {
		values = append(values, r.Value)
	}
	return values
}

func (t table[T]) put(txn *memdb.Txn, value T) {
	r := &row[T]{ID: indexKey(t.id(value)), Value: value}
	if t.plugins != nil {
		for _, plugin := range t.plugins(value) {
			r.Plugins = append(r.Plugins, indexKey(plugin))
		}
	}
	must(r, txn.Insert(t.name, r))
}

func (t table[T]) delete(txn *memdb.Txn, id string) { must(txn.DeleteAll(t.name, byID, indexKey(id))) }

func (t table[T]) replace(txn *memdb.Txn, values []T) {
	for _, old := range t.all(txn) {
		t.delete(txn, t.id(old))
	}
	for _, value := range values {
		t.put(txn, value)
	}
}

// indexKey is never empty and holds no NUL, which memdb uses to end a key.
func indexKey(id string) string { return strconv.Quote(id) }

func keyID(key structs.Key) string { return key.Namespace + " " + key.ID }

func attachmentID(a structs.Attachment) string {
	return strconv.Quote(a.Disk.Plugin) + strconv.Quote(a.Disk.ExternalID) + string(a.Host)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
