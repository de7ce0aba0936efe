package simtest

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

var (
	errNoAnswer = fmt.Errorf("%w: %w", rpc.ErrUnreachable, rpc.ErrNoAnswer)
	// errFollower is a follower's answer when it has lost its connection to the leader.
	errFollower = &rpc.ServerError{Text: "EOF"}
)

func (c *conn) write(denied bool, change func(w *World) error) error {
	defer time.Sleep(c.w.CallTime)
	c.w.mu.Lock()
	defer c.w.mu.Unlock()
	switch {
	case c.process.Err() != nil:
		return rpc.ErrUnreachable
	case denied:
		return rpc.ErrDenied
	}
	c.w.Writes++
	return change(c.w)
}

func (c *conn) Wake(_ context.Context, key structs.Key) error {
	return c.write(c.NoReleases, func(w *World) error {
		w.judgeWrite(c, "wake", nil)
		w.write(w.volume(key))
		return nil
	})
}

func (c *conn) Free(_ context.Context, key structs.Key, named *structs.Claim) error {
	return c.write(c.NoReleases, func(w *World) error {
		v := w.volume(key)
		i := slices.IndexFunc(v.claims, func(held *claim) bool { return held.alloc.id == named.AllocID })
		if i < 0 {
			return nil
		}
		freed := v.claims[i]
		w.judgeWrite(c, "free "+named.AllocID, freed)
		freed.withdrawn = true
		w.free(freed)
		if retrying := freed.tries > 0 && !freed.queued; w.Old && retrying && w.roll(2, fmt.Sprint(w.index)) == 0 {
			freed.remnant, freed.alloc.claim, v.claims = true, freed, append(v.claims, freed)
		}
		return nil
	})
}

func (c *conn) Detach(ctx context.Context, key structs.Key, host structs.HostID) error {
	op := &call{host: host, answer: make(chan error, 1), sentAt: time.Now()}
	err := c.write(c.NoReleases, func(w *World) error {
		if op.through = w.volume(key); op.through == nil || host == "" {
			w.require(false, "4: we sent a detach of %s from %q, which names no volume or every host", key.ID, host)
			return errRefused
		}
		op.disk = op.through.disk
		w.judgeDetach(c, op)
		w.judgeWrite(c, fmt.Sprintf("detach %s from %s", key.ID, host), nil)
		w.Detaches, w.sent = w.Detaches+1, append(w.sent, op)
		return nil
	})
	if err != nil {
		return err
	}
	c.w.arrive(op)
	select {
	case err := <-op.answer:
		return err
	case <-ctx.Done():
	case <-c.process.Done():
	}
	return errNoAnswer
}

func (w *World) arrive(op *call) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sent = slices.DeleteFunc(w.sent, func(other *call) bool { return other == op })
	if op.answerLost = w.LosesAnswers || w.FollowerFails; w.LosesAnswers {
		op.reply(errNoAnswer)
	} else if w.FollowerFails {
		op.reply(errFollower)
	}
	if w.write(op.through); op.disk.plugin.NoController {
		op.reply(nil) // Nomad skips it
	} else {
		w.enqueue(op)
	}
}

func (c *conn) Evaluate(_ context.Context, key structs.Key) error {
	return c.write(c.NoReleases, func(w *World) error {
		w.judgeWrite(c, "evaluate "+key.ID, nil) // its allocation will claim the volume
		job := w.job(key)
		if job.blockedAt, job.hastenedAt = 0, time.Now(); job.FailsOnBoot {
			job.placeAt = time.Now()
		}
		w.touch(structs.TableEvals)
		return nil
	})
}

func (c *conn) SetVariable(_ context.Context, v structs.Variable) (index uint64, err error) {
	lost := false
	err = c.changeVariable(v.Path, v.ModifyIndex, func(w *World) {
		w.judgeRecord(v)
		index = w.touch(structs.TableRecords)
		v.ModifyIndex = index
		w.variables[v.Path] = v
		w.tell("we store %s", v.Items.Record)
		if strings.HasPrefix(v.Path, structs.SlotPrefix) && strings.Contains(v.Items.Record, `"host"`) {
			if lost, w.LosesSlotAnswer = w.LosesSlotAnswer, false; w.DiesSending != nil {
				w.DiesSending()
			}
		}
	})
	if lost {
		return 0, errNoAnswer
	}
	return index, err
}

func (c *conn) DeleteVariable(_ context.Context, path string, index uint64) error {
	return c.changeVariable(path, index, func(w *World) {
		w.tell("we delete %s", w.variables[path].Items.Record)
		delete(w.variables, path)
		w.touch(structs.TableRecords)
	})
}

// The simulated Nomad has no locks, like those before 1.7.
func (*conn) Lock(context.Context, structs.Variable) (string, error) { return "", rpc.ErrUnsupported }
func (*conn) RenewLock(context.Context, string, string) error        { return rpc.ErrUnsupported }
func (*conn) Unlock(context.Context, string, string) error           { return rpc.ErrUnsupported }

func (c *conn) changeVariable(path string, index uint64, change func(*World)) error {
	return c.write(c.NoRecordWrites, func(w *World) error {
		if err := w.mayUseVariables(); err != nil {
			return err
		}
		if w.variables[path].ModifyIndex != index || w.Conflicts {
			return rpc.ErrConflict
		}
		change(w)
		return nil
	})
}

// Every plugin of the model has volumes, so no removal may get as far as a write.
func (c *conn) forbid(what string) error {
	return c.write(false, func(w *World) error {
		w.require(false, "8: we %s for a plugin that is in use", what)
		return nil
	})
}

func (c *conn) DeletePlugin(context.Context, string) (bool, error) {
	return false, c.forbid("send a delete")
}

func (c *conn) RegisterPlaceholder(context.Context, structs.Key, string) error {
	return c.forbid("register a job")
}

func (c *conn) PurgePlaceholder(context.Context, structs.Key) error { return c.forbid("purge a job") }

func (w *World) host(id structs.HostID) *Host {
	return w.Hosts[slices.IndexFunc(w.Hosts, func(h *Host) bool { return h.ID == id })]
}

func (c *conn) IsOff(_ context.Context, plug string) (bool, error) {
	c.w.mu.Lock()
	defer c.w.mu.Unlock()
	host := c.w.host(structs.HostID(plug))
	c.w.FenceAsks++
	return !host.on || host.fenceLies, nil
}

func (*conn) Doubts(context.Context, string) []string { return nil }

func (c *conn) PowerOff(ctx context.Context, plug string, _ func() bool) error {
	host := c.w.host(structs.HostID(plug))
	var installed *node
	err := c.write(false, func(w *World) error {
		w.judgePowerOff(host)
		installed = host.node
		w.switchedAt = time.Now()
		return nil
	})
	select {
	case <-time.After(switchTime):
	case <-ctx.Done():
	}
	c.w.mu.Lock()
	defer c.w.mu.Unlock()
	if host.node == installed { // nobody reinstalls a machine in less time than its switch takes
		c.w.powerOff(host)
	}
	return err
}

const switchTime = 2 * time.Second
