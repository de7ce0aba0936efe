package wire

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// demand counts, of the tasks that run one after another, only the largest stage.
func (g taskGroup) demand() structs.Demand {
	var demand structs.Demand
	var sidecars structs.Resources
	stages := map[string]structs.Resources{}
	for _, task := range g.Tasks {
		its := structs.Resources{CPU: task.Resources.CPU, Cores: task.Resources.Cores, MemoryMB: task.Resources.MemoryMB}
		switch hook := task.Lifecycle.Hook; {
		case hook == "prestart" && task.Lifecycle.Sidecar:
			sidecars = sidecars.Plus(its)
		case hook == "prestart" || hook == "poststop":
			stages[hook] = stages[hook].Plus(its)
		default:
			stages[""] = stages[""].Plus(its)
		}
		if task.Driver != "" && !slices.Contains(demand.Drivers, task.Driver) {
			demand.Drivers = append(demand.Drivers, task.Driver)
		}
	}
	for _, stage := range stages {
		demand.Resources = demand.Max(stage)
	}
	demand.Resources = demand.Plus(sidecars).Plus(structs.Resources{DiskMB: g.EphemeralDisk.SizeMB})
	for _, network := range g.Networks {
		for _, port := range network.ReservedPorts {
			demand.Ports = append(demand.Ports, port.Value)
		}
	}
	for _, name := range keys(g.Volumes) {
		if v := g.Volumes[name]; v.Type == "host" && !v.PerAlloc {
			demand.HostVolumes = append(demand.HostVolumes, v.Source)
		}
	}
	return demand
}

type nodeResources struct {
	CPU struct {
		Shares int `codec:"CpuShares"`
	} `codec:"Cpu"`
	Memory struct{ MemoryMB int }
	Disk   struct{ DiskMB int }
}

// Offer is a node as the scheduler sees it. Of its attributes and meta, which can hold secrets, only those
// that a job's constraint names outlast the conversion.
type Offer struct {
	NodeResources, ReservedResources nodeResources
	Attributes, Meta                 map[string]string
	Drivers                          map[string]struct{ Detected, Healthy bool }
	HostVolumes                      map[string]struct{}
}

// Domain joins the node with its allocations.
func (o *Offer) Domain(traits []structs.Trait, allocs []Alloc) *structs.Offer {
	attribute := func(name string) int {
		number, _ := strconv.Atoi(o.Attributes[name]) // zero is not weighed
		return number
	}
	has, reserved := o.NodeResources, o.ReservedResources
	offer := &structs.Offer{HostVolumes: keys(o.HostVolumes), Traits: map[structs.Trait]string{}, Total: structs.Resources{
		CPU: cmp.Or(has.CPU.Shares, attribute("cpu.totalcompute")) - reserved.CPU.Shares, Cores: attribute("cpu.reservablecores"),
		MemoryMB: has.Memory.MemoryMB - reserved.Memory.MemoryMB, DiskMB: has.Disk.DiskMB - reserved.Disk.DiskMB,
	}}
	for name, driver := range o.Drivers {
		if driver.Detected && driver.Healthy {
			offer.Drivers = append(offer.Drivers, name)
		}
	}
	for _, trait := range traits {
		source, name, _ := strings.Cut(strings.TrimSuffix(string(trait), "}"), ".")
		if value, found := map[string]map[string]string{"${attr": o.Attributes, "${meta": o.Meta}[source][name]; found {
			offer.Traits[trait] = value
		}
	}
	for i := range allocs {
		stub := allocs[i].AllocStub.Domain()
		for _, group := range allocs[i].Job.TaskGroups {
			if group.Name == stub.Group && !stub.Stopping && !stub.Status.Ended() {
				offer.Allocs = append(offer.Allocs, structs.Lodger{Job: stub.Job, Group: group.Name, Demand: group.demand()})
			}
		}
	}
	return offer
}
