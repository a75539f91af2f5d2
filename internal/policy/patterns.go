package policy

import (
	"regexp"
	"regexp/syntax"
	"strconv"
	"strings"
)

// maxInstructions bounds the time per value of all string_attribute patterns together.
const maxInstructions = 200_000

// The bytes that package regexp takes, roughly.
const (
	instructionBytes  = 128
	unicodeClassBytes = 6 << 10 // for one as large as \pL
	grokBytes         = 512 << 10
)

func (c *compiler) patterns(sources []string) []*regexp.Regexp {
	var patterns []*regexp.Regexp
	for i, source := range sources {
		if c.programs > maxInstructions || !c.admitPattern(&sources[i], source) {
			break
		}
		parsed, err := syntax.Parse(source, syntax.Perl)
		if err != nil {
			c.faults.Failf(&sources[i], "%.200s; patterns are RE2, where .* stands for any text and \\ makes a sign literal", c.describe("pattern", err))
			continue
		}
		if c.programs += measure(parsed).instructions; c.programs > maxInstructions {
			c.faults.Failf(&sources[i], "the patterns together pass the limit of %d instructions; match long lists exactly instead", maxInstructions)
			break
		}
		patterns = append(patterns, regexp.MustCompile(source)) // what parses compiles
	}
	return patterns
}

var ottlString = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

// admitPatternsIn is admitPattern for an OTTL condition. If that calls a function which takes a pattern, each of its strings counts as one.
func (c *compiler) admitPatternsIn(condition *string) bool {
	if !strings.Contains(*condition, "IsMatch") && !strings.Contains(*condition, "Patterns") {
		return true
	}
	for _, quoted := range ottlString.FindAllString(*condition, -1) {
		source, _ := strconv.Unquote(quoted) // OTTL will refuse what this does
		if !c.admitPattern(condition, source) {
			return false
		}
	}
	return c.reserve(condition, grokBytes*strings.Count(*condition, "ExtractGrokPatterns"))
}

// admitPattern reports whether there is memory to compile a pattern, and records a fault at a part if not.
// A few characters can take megabytes, so it estimates that beforehand.
func (c *compiler) admitPattern(part *string, source string) bool {
	toParse := instructionBytes*len(source) + unicodeClassBytes*(strings.Count(source, `\p`)+strings.Count(source, `\P`))
	if toParse > c.limits.patternBytes {
		return c.reserve(part, toParse)
	}
	parsed, err := syntax.Parse(source, syntax.Perl)
	return err != nil || c.reserve(part, measure(parsed).bytes())
}

func (c *compiler) reserve(part *string, bytes int) bool {
	if c.patternBytes > c.limits.patternBytes {
		return false // and the fault is recorded
	}
	if c.patternBytes += bytes; c.patternBytes > c.limits.patternBytes {
		c.faults.Failf(part, "the patterns together pass the limit of %.2g MiB once compiled%s; match long lists exactly, and repeat classes such as \\pL less",
			float64(c.limits.patternBytes)/(1<<20), c.limits.Reason)
		return false
	}
	return true
}

// patternSize estimates a compiled pattern from its syntax.
type patternSize struct {
	instructions int
	bounds       int  // of the ranges in its character classes
	anchored     bool // at the start of the text
}

func measure(re *syntax.Regexp) patternSize {
	size := patternSize{instructions: 1, anchored: re.Op == syntax.OpBeginText}
	if re.Op == syntax.OpLiteral {
		size.instructions += len(re.Rune)
	} else {
		size.bounds = len(re.Rune)
	}
	for _, sub := range re.Sub {
		s := measure(sub)
		size.instructions += s.instructions * max(1, re.Min, re.Max)
		size.bounds += s.bounds
		size.anchored = size.anchored || s.anchored
	}
	return size
}

func (s patternSize) bytes() int {
	const fixed, perBound, maxOnePass = 256, 6, 1000
	copies := 1
	if s.anchored { // regexp then builds a one-pass program, in which each instruction may copy the classes
		copies += min(s.instructions, maxOnePass)
	}
	return fixed + instructionBytes*s.instructions + perBound*s.bounds*copies
}
