package otlp

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"testing"
)

// eachByte puts every byte in every place of a text.
func eachByte(text string, check func(changed []byte)) {
	for at := range len(text) {
		changed := []byte(text)
		for c := range 256 {
			changed[at] = byte(c)
			check(changed)
		}
	}
}

func TestPlainEnd(t *testing.T) {
	eachByte("é#] !word and a tail", func(text []byte) {
		want := bytes.IndexFunc(text, func(r rune) bool { return r == '"' || r == '\\' || r < ' ' })
		if want < 0 {
			want = len(text)
		}
		if got := plainEnd(text, 0); got != want {
			t.Fatalf("%q: got %d, want %d", text, got, want)
		}
	})
}

func TestDecimal(t *testing.T) {
	for _, digits := range []string{"0", "1234567", "99999999", "1800000000099506569", "9999999999999999999", "18446744073709551615"} {
		eachByte(digits, func(text []byte) {
			want, err := strconv.ParseUint(string(text), 10, 64)
			if got, ok := decimal(text); ok != (err == nil && len(text) < 20) || ok && got != want {
				t.Fatalf("%q: got %d, %t", text, got, ok)
			}
		})
	}
}

// Indented JSON takes none of the shortcuts for attributes and numbers.
func TestJSONShortcutsChangeNothing(t *testing.T) {
	same := func(compact []byte) {
		got, err := FromJSON(nil, compact)
		var indented bytes.Buffer
		if json.Indent(&indented, compact, "", " ") != nil {
			if err == nil {
				t.Fatalf("%q is not JSON, but was taken", compact)
			}
			return
		}
		want, wantErr := FromJSON(nil, bytes.ReplaceAll(indented.Bytes(), []byte(",\n"), []byte(" ,\n")))
		if !bytes.Equal(got, want) || (err == nil) != (wantErr == nil) {
			t.Fatalf("%q:\ngot  %q, %v\nwant %q, %v", compact, got, err, want, wantErr)
		}
	}
	const request = `{"resourceSpans":[{"resource":{"attributes":[%s],"droppedAttributesCount":10}}]}`
	const attribute = `{"key":"k","value":{"stringValue":"%s"}}`
	eachByte(fmt.Sprintf(request, fmt.Sprintf(attribute, "nv")), same)
	for size := range 140 {
		same(fmt.Appendf(nil, request, fmt.Sprintf(attribute, strings.Repeat("v", size))))
	}
	for levels := maxJSONDepth/3 - 3; levels <= maxJSONDepth/3; levels++ {
		const opening, closing = `{"value":{"kvlistValue":{"values":[`, `]}}}`
		same(fmt.Appendf(nil, request, strings.Repeat(opening, levels)+fmt.Sprintf(attribute, "v")+strings.Repeat(closing, levels)))
	}
}

func TestJSONErrorsSayWhere(t *testing.T) {
	for _, document := range []string{
		`{"resourceSpans":?`, `{"resourceSpans":[{}?`, `{"x":[1,?]}`, `{"resourceSpans":[{"schemaUrl":"\?"}]}`,
		`{"resourceSpans":[{"resource":{"attributes":[{"value":{"boolValue":tru?}}]}}]}`,
	} {
		_, err := FromJSON(nil, []byte(document))
		if want := fmt.Sprint("'?' at ", strings.Index(document, "?")); !strings.HasSuffix(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %s", document, err, want)
		}
	}
}

func TestJSONCutShortIsNoCleanEnd(t *testing.T) {
	const document = `{"x":[1,{"y":null}],"resourceSpans":[{"schemaUrl":"a\\\"\\","resource":{"droppedAttributesCount":10}}]}`
	if got, err := FromJSON(nil, []byte(document)); err != nil || !bytes.Contains(got, []byte(`a\"\`)) {
		t.Fatalf("got %q, %v", got, err)
	}
	for size := 1; size < len(document); size++ {
		if _, err := FromJSON(nil, []byte(document[:size])); err == nil || errors.Is(err, io.EOF) {
			t.Errorf("%s: got %v", document[:size], err)
		}
	}
}
