package text

import (
	"strings"
	"time"

	"github.com/prometheus/common/model"
)

// ParseDuration takes Go's times, and days and weeks as in "7d".
func ParseDuration(s string) (time.Duration, error) {
	if !strings.ContainsAny(s, "dw") {
		return time.ParseDuration(s)
	}
	d, err := model.ParseDuration(s)
	return time.Duration(d), err
}
