package yamldoc

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Choose stores the one of the values that text spells, in either letter case.
func Choose[T ~string](into *T, text []byte, values []string) error {
	word := strings.TrimSpace(string(text))
	if i := slices.IndexFunc(values, func(v string) bool { return strings.EqualFold(v, word) }); i >= 0 {
		*into = T(values[i])
		return nil
	}
	if closest, ok := Closest(word, values); ok {
		return fmt.Errorf("not known; did you mean %q?", closest)
	}
	return errors.New("expected one of " + strings.Join(values, ", "))
}

var separators = strings.NewReplacer("_", "", "-", "", " ", "")

func fold(word string) string { return strings.ToLower(separators.Replace(word)) }

// Edits counts the letters in which two words differ, whatever their letter case and separators.
func Edits(a, b string) int { return levenshtein.ComputeDistance(fold(a), fold(b)) }

// Closest returns the candidate that word is most likely a misspelling of, if any is near enough.
func Closest(word string, candidates []string) (string, bool) {
	word = fold(word)
	if len(word) > 100 {
		return "", false
	}
	var nearest, extension string
	limit := 1 + len(word)/4
	for _, candidate := range candidates {
		folded := fold(candidate)
		if d := levenshtein.ComputeDistance(word, folded); d <= limit {
			nearest, limit = candidate, d-1
		}
		if extension == "" && len(word) >= 4 && strings.HasPrefix(folded, word) {
			extension = candidate
		}
	}
	best := cmp.Or(nearest, extension)
	return best, best != ""
}
