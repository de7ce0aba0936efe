package mockclient

import (
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
)

// Node is a client that runs nothing.
type Node struct {
	ID, secret string
}

func newUUID() string {
	var b [16]byte
	_, _ = rand.Read(b[:]) // it never fails
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}

// Clone registers a ready node like a real one, with its own name and storage ID.
func (c *Conn) Clone(realID, name, datacenter, plugin string) (Node, error) {
	reply, err := c.Call("Node.GetNode", Fields{"NodeID": realID})
	if err != nil {
		return Node{}, err
	}
	node, fields := Node{ID: newUUID(), secret: newUUID()}, reply.At("Node")
	maps.Copy(fields, Fields{"ID": node.ID, "SecretID": node.secret, "Name": name, "Datacenter": datacenter, "CSIControllerPlugins": nil, "Events": nil})
	fields.At("CSINodePlugins", plugin, "NodeInfo")["ID"] = "host-" + name
	if _, err := c.Call("Node.Register", Fields{"Node": fields}); err != nil {
		return node, err
	}
	return node, c.Heartbeat(node)
}

// WriteCredential puts the node's ID and secret where a real client keeps them.
func (n Node) WriteCredential(dir string) error {
	return errors.Join(os.MkdirAll(dir, 0o700), os.WriteFile(dir+"/client-id", []byte(n.ID), 0o600), os.WriteFile(dir+"/secret-id", []byte(n.secret), 0o600))
}

// Heartbeat keeps a node ready.
func (c *Conn) Heartbeat(node Node) error {
	_, err := c.Call("Node.UpdateStatus", Fields{"NodeID": node.ID, "Status": "ready", "AuthToken": node.secret})
	return err
}

// Claim takes a write claim for an allocation, which attaches the disk.
func (c *Conn) Claim(node Node, allocID, volume string) error {
	_, err := c.Call("CSIVolume.Claim", Fields{
		"Namespace": "default", "AuthToken": node.secret, "VolumeID": volume, "AllocationID": allocID, "NodeID": node.ID,
		"Claim": 1, "AccessMode": "single-node-writer", "AttachmentMode": "file-system",
	})
	return err
}

// ReportRunning tells the server that allocations run.
func (c *Conn) ReportRunning(node Node, allocIDs []string) error {
	var allocs []Fields
	for _, id := range allocIDs {
		allocs = append(allocs, Fields{"ID": id, "NodeID": node.ID, "ClientStatus": "running"})
	}
	_, err := c.Call("Node.UpdateAlloc", Fields{"Alloc": allocs, "AuthToken": node.secret})
	return err
}
