package policy

import (
	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/otlp"
)

// attributeTests serves every policy that reads attributes, in one walk over them.
type attributeTests struct {
	byKey map[string]*keyTests
	// These two turn away most keys that are not in byKey.
	lengths otlp.KeyLengths
	sieve   sieve

	bits  Summary // has the bit of every test set
	words []int   // of the grouping keys
	uses  []AttributeUse
}

// keyTests is what to do with the value of one key.
type keyTests struct {
	index      int // in scratch.seenIn
	exact      map[string][]bit
	patterns   []patternTest
	ranges     []rangeTest
	whenTrue   []bit
	whenFalse  []bit
	groupWords []int
}

// source is whose attributes are being walked.
type source struct{ resource, root bool }

// AttributeUse is one policy's reading of an attribute.
type AttributeUse struct {
	Policy string // the top-level policy
	Key    string
	Types  []otlp.Type // a value of any other type never matches
}

// Attributes lists what the string, numeric and boolean attribute policies read, in the main rules and their additions.
func (r *Rules) Attributes() (uses []AttributeUse) {
	for document := range r.documents() {
		uses = append(uses, document.tests.attributes.uses...)
	}
	return uses
}

func (a *attributeTests) key(key string) *keyTests {
	if a.byKey[key] == nil {
		if a.byKey == nil {
			a.byKey = map[string]*keyTests{}
		}
		a.byKey[key] = &keyTests{index: len(a.byKey)}
		a.lengths = a.lengths.With(key)
		a.sieve.add([]byte(key))
	}
	return a.byKey[key]
}

// attribute compiles an attribute policy. add is called unless an equal test exists.
func (c *compiler) attribute(b *api.Attribute, test string, types []otlp.Type, add func(*keyTests, bit)) node {
	tests := &c.tests.attributes
	tests.uses = append(tests.uses, AttributeUse{Policy: c.name, Key: b.Key, Types: types})
	n, isNew := c.anySpan(test)
	n.key = b.Key
	if isNew {
		add(tests.key(b.Key), n.passed)
		tests.bits = append(tests.bits, make(Summary, c.layout.width-len(tests.bits))...)
		tests.bits.set(n.passed)
	}
	if b.InvertMatch {
		return not{n}
	}
	return n
}

// pending reports whether a span's attributes could still change the summary.
func (a *attributeTests) pending(s Summary, root bool) bool {
	for i, bits := range a.bits {
		if bits&^s[i] != 0 {
			return true
		}
	}
	for _, word := range a.words {
		if root || s[word] < fromRoot {
			return true
		}
	}
	return false
}

func (a *attributeTests) fold(s Summary, attributes otlp.Attributes, from source, scratch *scratch) {
	scratch.walk++
	for key, value := range attributes.Among(a.lengths) {
		if !a.sieve.mayHold(key) {
			continue
		}
		// Of a repeated key, the first counts.
		if k := a.byKey[string(key)]; k != nil && scratch.seenIn[k.index] != scratch.walk {
			scratch.seenIn[k.index] = scratch.walk
			k.fold(s, value.Read(), from, scratch)
		}
	}
}

// resourceSlots is how many resources a judge remembers. A keyed record repeats
// its resource for every few spans, and hashing that costs less than walking it.
const resourceSlots = 128

// foldResource is fold for the resource of a span.
func (a *attributeTests) foldResource(s Summary, scope *otlp.Scope, root bool, scratch *scratch) {
	// A slot is the summary of a resource alone, with the resource's hash in place of the first word.
	hash := scope.Resource.Hash() ^ scratch.salt
	slot := scratch.resources[int(hash%uint64(len(scratch.resources)/scratch.slotWidth))*scratch.slotWidth:][:len(s)]
	if slot[0] != hash {
		clear(slot)
		slot[0] = hash
		a.fold(slot, scope.ResourceAttributes(), source{resource: true}, scratch)
	}
	for i, bits := range a.bits {
		s[i] |= slot[i] & bits
	}
	for _, word := range a.words {
		if slot[word] != 0 {
			s.offerKey(word, slot[word], source{resource: true, root: root})
		}
	}
}

func (k *keyTests) fold(s Summary, value otlp.Typed, from source, scratch *scratch) {
	switch value.Type {
	case otlp.String:
		k.foldString(s, value.Bytes(), from, &scratch.patterns)
	case otlp.Int, otlp.Double:
		k.foldNumber(s, value)
	case otlp.Bool:
		k.foldBool(s, value.Bool())
	default:
	}
	for _, word := range k.groupWords {
		s.offerKey(word, hashValue(value), from)
	}
}

// sieve turns away most keys that no policy reads, for less than a map lookup costs.
type sieve [64]uint64

func sieveBit(key []byte) bit {
	n := len(key)
	return bit(uint32(n)<<24|uint32(key[0])<<16|uint32(key[n/2])<<8|uint32(key[n-1])) * 0x9e3779b1 >> 20
}

func (f *sieve) add(key []byte) { Summary(f[:]).set(sieveBit(key)) }

func (f *sieve) mayHold(key []byte) bool { return len(key) > 0 && Summary(f[:]).has(sieveBit(key)) }
