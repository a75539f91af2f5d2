package yamldoc

import (
	"bytes"
	"strings"

	"go.yaml.in/yaml/v4"
)

// Encode writes n as YAML, without its comments and anchors.
func (n *Node) Encode() (string, error) {
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	err := encoder.Encode(n.asYAML())
	return out.String(), err
}

func (n *Node) asYAML() *yaml.Node {
	if n.list != nil {
		return n.list.asYAML()
	}
	y := &yaml.Node{Kind: yaml.ScalarNode, Value: n.Text}
	switch n.Kind {
	case NullNode:
		y.Tag, y.Value = "!!null", "null"
	case ScalarNode:
		if n.Text == "" || n.Text == "~" || strings.EqualFold(n.Text, "null") {
			y.Style = yaml.DoubleQuotedStyle
		}
	case ListNode:
		y.Kind = yaml.SequenceNode
		for _, item := range n.Items {
			y.Content = append(y.Content, item.asYAML())
		}
	case MapNode:
		y.Kind = yaml.MappingNode
		for _, f := range n.Fields {
			y.Content = append(y.Content, &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: f.Key}, f.Value.asYAML())
		}
	}
	return y
}
