package policy

import (
	"slices"
	"strings"

	"github.com/tailrace/tailrace/api"
)

func (c *compiler) statusCode(b *api.StatusCode) anySpan {
	var names []string
	var codes []int
	for code, name := range api.Status("").Values() {
		if slices.Contains(b.StatusCodes, api.Status(name)) {
			names, codes = append(names, name), append(codes, code)
		}
	}
	n, isNew := c.anySpan("status " + strings.Join(names, " or "))
	if isNew {
		for _, code := range codes {
			c.tests.statuses[code] = append(c.tests.statuses[code], n.passed)
		}
	}
	return n
}
