package condition

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"

	"github.com/open-telemetry/opentelemetry-collector-contrib/pkg/ottl"
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailrace/tailrace/internal/otlp"
)

// attributeGetter follows keys into a list of attributes. A missing key gives nil.
func attributeGetter(list func(*Site) otlp.Attributes, keys []ottl.Key[*Site]) getter {
	if len(keys) == 0 {
		return func(_ context.Context, at *Site) (any, error) {
			m := pcommon.NewMap()
			return m, copyMap(m, list(at), maxValueDepth)
		}
	}
	return func(ctx context.Context, at *Site) (any, error) {
		value, found, err := lookUp(ctx, at, list(at), keys[0])
		for _, key := range keys[1:] {
			if !found {
				break
			}
			value, found, err = index(ctx, at, value.Read(), key)
		}
		if !found {
			return nil, err
		}
		return at.box(value.Read())
	}
}

func lookUp(ctx context.Context, at *Site, list otlp.Attributes, key ottl.Key[*Site]) (otlp.Value, bool, error) {
	name, err := resolve(ctx, at, key, key.String)
	if err != nil {
		return nil, false, err
	}
	value, found := list.Get(name)
	return value, found, nil
}

var (
	errNotIndexable = errors.New("only a map or an array can be indexed")
	errOutOfBounds  = errors.New("the index is out of bounds")
	errKeyType      = errors.New("a map takes text as its key, and an array an integer")
)

func index(ctx context.Context, at *Site, container otlp.Typed, key ottl.Key[*Site]) (otlp.Value, bool, error) {
	switch container.Type {
	case otlp.Map:
		return lookUp(ctx, at, container.Map(), key)
	case otlp.Array:
		i, err := resolve(ctx, at, key, key.Int)
		if err != nil {
			return nil, false, err
		}
		for item := range container.Items() {
			if i == 0 {
				return item, true, nil
			}
			i--
		}
		return nil, false, errOutOfBounds
	default:
		return nil, false, errNotIndexable
	}
}

// resolve evaluates a key, which is a literal or an expression.
func resolve[T string | int64](ctx context.Context, at *Site, key ottl.Key[*Site], literal func(context.Context, *Site) (*T, error)) (T, error) {
	var none T
	if value, err := literal(ctx, at); err != nil {
		return none, err
	} else if value != nil {
		return *value, nil
	}
	expression, err := key.ExpressionGetter(ctx, at)
	if err != nil || expression == nil {
		return none, errKeyType
	}
	result, err := expression.Get(ctx, at)
	if err != nil {
		return none, err
	}
	if value, ok := result.(T); ok {
		return value, nil
	}
	return none, errKeyType
}

// box gives a value the Go type that OTTL's functions expect.
func (at *Site) box(v otlp.Typed) (any, error) {
	switch v.Type {
	case otlp.String:
		return at.texts.box(v.Bytes()), nil
	case otlp.Bool:
		return v.Bool(), nil
	case otlp.Int:
		return v.Int(), nil
	case otlp.Double:
		return v.Double(), nil
	case otlp.Bytes:
		return slices.Clone(v.Bytes()), nil
	case otlp.Map:
		m := pcommon.NewMap()
		return m, copyMap(m, v.Map(), maxValueDepth)
	case otlp.Array:
		s := pcommon.NewSlice()
		return s, copySlice(s, v, maxValueDepth)
	default:
		return nil, nil
	}
}

// Limits on a map or an array that is used whole. pcommon.Map takes quadratic time to fill.
const (
	maxValueDepth = 32
	maxMapKeys    = 2048
)

var errValueSize = fmt.Errorf("a value is nested deeper than %d levels, or is a map of more than %d keys", maxValueDepth, maxMapKeys)

func copyMap(dst pcommon.Map, src otlp.Attributes, depth int) error {
	n := src.Len()
	if n > maxMapKeys {
		return errValueSize
	}
	dst.EnsureCapacity(n)
	for key, value := range src.All() {
		if entry, repeated := dst.GetOrPutEmpty(string(key)); !repeated {
			if err := copyValue(entry, value.Read(), depth); err != nil {
				return err
			}
		}
	}
	return nil
}

func copySlice(dst pcommon.Slice, src otlp.Typed, depth int) error {
	for item := range src.Items() {
		if err := copyValue(dst.AppendEmpty(), item.Read(), depth); err != nil {
			return err
		}
	}
	return nil
}

func copyValue(dst pcommon.Value, src otlp.Typed, depth int) error {
	if depth == 0 {
		return errValueSize
	}
	switch src.Type {
	case otlp.String:
		dst.SetStr(string(src.Bytes()))
	case otlp.Bool:
		dst.SetBool(src.Bool())
	case otlp.Int:
		dst.SetInt(src.Int())
	case otlp.Double:
		dst.SetDouble(src.Double())
	case otlp.Bytes:
		dst.SetEmptyBytes().FromRaw(src.Bytes())
	case otlp.Map:
		return copyMap(dst.SetEmptyMap(), src.Map(), depth-1)
	case otlp.Array:
		return copySlice(dst.SetEmptySlice(), src, depth-1)
	case otlp.Empty:
	}
	return nil
}

// texts remembers short strings in their boxes, since names and routes repeat. They are
// copies, because some functions cache their arguments beyond the life of a span's bytes.
type texts []any

const (
	textSlots   = 256
	maxTextSize = 128
)

var textSeed = maphash.MakeSeed()

func (t *texts) box(text []byte) any {
	if len(text) > maxTextSize {
		return string(text)
	}
	if *t == nil {
		*t = make(texts, textSlots)
	}
	slot := &(*t)[maphash.Bytes(textSeed, text)%textSlots]
	if held, ok := (*slot).(string); !ok || held != string(text) {
		*slot = string(text)
	}
	return *slot
}
