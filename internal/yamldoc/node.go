package yamldoc

import "slices"

// NodeKind is the shape of a Node.
type NodeKind int

// The shapes of a Node.
const (
	NullNode NodeKind = iota
	ScalarNode
	ListNode
	MapNode
)

// Node is a part of a parsed document, with aliases and merge keys resolved.
// Scalars are text: the Go type they are decoded into says how to read them.
type Node struct {
	Kind   NodeKind
	Line   int
	Text   string  // of a ScalarNode
	Items  []*Node // of a ListNode
	Fields []Field // of a MapNode, in document order

	literal   bool   // Text was written after a |, so each of its lines is a line of the file
	reference string // the reference that ExpandEnv replaced, which errors show in place of the text
	list      *Node  // what Decode read such a text as, if a list was expected; Encode writes it in place of the text
	envErr    error  // why ExpandEnv could not; reported if the node is decoded
}

// Field is one entry of a map.
type Field struct {
	Key   string
	Line  int
	Value *Node
}

// Get returns the value under key, or nil. It may be called on nil, so calls chain.
func (n *Node) Get(key string) *Node {
	if n == nil {
		return nil
	}
	for _, f := range n.Fields {
		if f.Key == key {
			return f.Value
		}
	}
	return nil
}

// Entries returns the Fields of n, which may be nil.
func (n *Node) Entries() []Field {
	if n == nil {
		return nil
	}
	return n.Fields
}

// Elements returns the Items of n, which may be nil.
func (n *Node) Elements() []*Node {
	if n == nil {
		return nil
	}
	return n.Items
}

// Equal reports whether two parts say the same, in the same order, wherever they stand.
func (n *Node) Equal(other *Node) bool {
	return n.Kind == other.Kind && n.Text == other.Text && slices.EqualFunc(n.Items, other.Items, (*Node).Equal) &&
		slices.EqualFunc(n.Fields, other.Fields, func(a, b Field) bool { return a.Key == b.Key && a.Value.Equal(b.Value) })
}
