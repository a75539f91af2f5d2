package servers

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestAMissingSeriesDiffersFromZero(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "# TYPE faults counter\nfaults{kind=\"a\"} 0\nfaults{kind=\"b\"} 2\nfaults{kind=\"c\"} 3\n")
	}))
	defer server.Close()
	metrics, err := Scrape(t.Context(), server.URL)
	if err != nil {
		t.Fatal(err)
	}
	for query, want := range map[string]struct {
		sum   float64
		found bool
	}{
		"faults": {5, true}, "faults kind=a": {0, true}, "faults kind=b": {2, true},
		"faults kind=d": {0, false}, "errors": {0, false},
	} {
		words := strings.Fields(query)
		if sum, err := metrics.Value(words[0], words[1:]...); sum != want.sum || (err == nil) != want.found {
			t.Errorf("%s: got %v, %v; want %+v", query, sum, err, want)
		}
	}
}
