package structs

// Resources are what an allocation takes of a node. CPU is in MHz.
type Resources struct{ CPU, Cores, MemoryMB, DiskMB int }

// Plus is both together.
func (r Resources) Plus(o Resources) Resources {
	return Resources{r.CPU + o.CPU, r.Cores + o.Cores, r.MemoryMB + o.MemoryMB, r.DiskMB + o.DiskMB}
}

// Max is the larger of each.
func (r Resources) Max(o Resources) Resources {
	return Resources{max(r.CPU, o.CPU), max(r.Cores, o.Cores), max(r.MemoryMB, o.MemoryMB), max(r.DiskMB, o.DiskMB)}
}

// Demand is what the scheduler weighs of a group, beyond what a node in the store shows.
type Demand struct {
	Resources
	// Ports are the static ones.
	Ports                []int
	Drivers, HostVolumes []string
	Constraints          []Constraint
	// Apart is distinct_hosts, for the group or for its whole job.
	Apart, JobApart bool
}

// Offer is what a node has for a forecast's replacements. It is read for one request, and never stored.
type Offer struct {
	// Total has zero for what the node does not say.
	Total                Resources
	Drivers, HostVolumes []string
	// Traits has only those that were asked for.
	Traits map[Trait]string
	// Allocs are those that take up room.
	Allocs []Lodger
}

// Lodger is an allocation that takes up room on a node.
type Lodger struct {
	Job    Key
	Group  string
	Demand Demand
}
