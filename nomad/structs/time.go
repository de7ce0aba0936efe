package structs

import (
	"slices"
	"time"
)

// Latest takes at least one time.
func Latest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }

// Earliest takes at least one time.
func Earliest(times ...time.Time) time.Time { return slices.MinFunc(times, time.Time.Compare) }
