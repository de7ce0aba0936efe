package volumespec

import (
	"cmp"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

var (
	thousands = regexp.MustCompile(`^[1-9]\d{0,2}(,\d{3})+(\.\d+)? ?[A-Za-z]*$`)
	noUnit    = regexp.MustCompile(`^[\d.,]+$`)
	likeBits  = regexp.MustCompile(`[KMGTP]i?b$`)
)

func (f *File) readCapacities(scalars map[string]field) {
	spec := &f.Spec
	spec.CapacityMin, spec.CapacityMax = f.readCapacity(scalars["capacity_min"]), f.readCapacity(scalars["capacity_max"])
	if spec.CapacityMax > 0 && spec.CapacityMin > spec.CapacityMax {
		f.fail(scalars["capacity_max"].line, "capacity_min (%d bytes) is over capacity_max (%d bytes): raise the maximum. G and GB count in thousands, Gi and GiB in 1024s",
			spec.CapacityMin, spec.CapacityMax)
	}
	// This key is a field of Nomad's API that its parser lets in.
	if item, ok := scalars["capacity"]; ok && f.isScalar("capacity", item) {
		var err error
		if spec.Capacity, err = strconv.ParseInt(cmp.Or(item.value.text, "0"), 0, 64); err != nil {
			f.fail(item.line, "capacity is not a size to ask for: did you mean capacity_min?")
		} else {
			f.warn(item.line, "Nomad only stores capacity, and asks the storage for nothing: did you mean capacity_min?")
		}
	}
}

func (f *File) readCapacity(item field) int64 {
	name := item.name()
	if item.value == nil || !f.isScalar(name, item) {
		return 0
	}
	line := item.value.line
	size := strings.Join(strings.Fields(cmp.Or(item.value.bare, item.value.text)), " ")
	if size == "" {
		return 0
	}
	bytes, err := humanize.ParseBytes(size)
	switch {
	case placeholder.MatchString(size):
		f.fail(line, "%s is %.60q: %s", name, size, notRendered)
	case err != nil && !strings.HasPrefix(err.Error(), "too large"):
		f.fail(line, `%s is %.60q: write a number and a unit, such as "10GiB"`, name, size)
	case err != nil || bytes > math.MaxInt64:
		f.fail(line, "%s is %.60q, which is more than Nomad can count: check the unit", name, size)
	case strings.Contains(size, ",") && !thousands.MatchString(size):
		f.fail(line, "%s is %q, which is ambiguous: Nomad would read %s. Write a decimal point, or no comma", name, size, humanize.Bytes(bytes))
	default:
		switch {
		case strings.Contains(size, ","):
			f.warn(line, "Nomad drops the comma and reads %q as %s: write it with no comma", size, humanize.Bytes(bytes))
		case noUnit.MatchString(size) && bytes > 0 && bytes < humanize.MiByte:
			f.warn(line, `%s has no unit, so it is %d bytes: add one, as in "%sGiB"`, name, bytes, size)
		case likeBits.MatchString(size):
			f.warn(line, "Nomad reads %q as bytes, not bits: write the unit with a capital B", size)
		}
		return int64(bytes)
	}
	return 0
}
