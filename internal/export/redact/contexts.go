package redact

import (
	"errors"
	"iter"

	"github.com/open-telemetry/opentelemetry-collector-contrib/pkg/ottl"
	"github.com/open-telemetry/opentelemetry-collector-contrib/pkg/ottl/contexts/ottlresource"
	"github.com/open-telemetry/opentelemetry-collector-contrib/pkg/ottl/contexts/ottlscope"
	"github.com/open-telemetry/opentelemetry-collector-contrib/pkg/ottl/contexts/ottlspan"
	"github.com/open-telemetry/opentelemetry-collector-contrib/pkg/ottl/contexts/ottlspanevent"
	"github.com/open-telemetry/opentelemetry-collector-contrib/pkg/ottl/ottlfuncs"
	xottlfuncs "github.com/open-telemetry/opentelemetry-collector-contrib/pkg/ottl/xottl/ottlfuncs"
	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.uber.org/zap"
)

const eventContext = ottlspanevent.ContextName

// newContexts returns an empty group for each of OTTL's contexts, from the outermost inwards.
func newContexts() ([]group, error) {
	silent := component.TelemetrySettings{Logger: zap.NewNop()}
	spanFunctions, isRoot := functions[*ottlspan.TransformContext](), ottlfuncs.NewIsRootSpanFactory()
	spanFunctions[isRoot.Name()] = isRoot

	resource, errResource := ottlresource.NewParser(functions[*ottlresource.TransformContext](), silent, ottlresource.EnablePathContextNames())
	scope, errScope := ottlscope.NewParser(functions[*ottlscope.TransformContext](), silent, ottlscope.EnablePathContextNames())
	span, errSpan := ottlspan.NewParser(spanFunctions, silent, ottlspan.EnablePathContextNames())
	event, errEvent := ottlspanevent.NewParser(functions[*ottlspanevent.TransformContext](), silent, ottlspanevent.EnablePathContextNames())
	return []group{
		&groupOf[*ottlresource.TransformContext]{name: ottlresource.ContextName, parser: &resource, all: resources},
		&groupOf[*ottlscope.TransformContext]{name: ottlscope.ContextName, parser: &scope, all: scopes},
		&groupOf[*ottlspan.TransformContext]{name: ottlspan.ContextName, parser: &span, all: spans},
		&groupOf[*ottlspanevent.TransformContext]{name: eventContext, parser: &event, all: events},
	}, errors.Join(errResource, errScope, errSpan, errEvent)
}

func functions[K any]() map[string]ottl.Factory[K] {
	return xottlfuncs.WithExperimentalConverters(ottlfuncs.StandardFuncs[K]())
}

func resources(traces ptrace.Traces) iter.Seq[*ottlresource.TransformContext] {
	return func(yield func(*ottlresource.TransformContext) bool) {
		for _, rs := range traces.ResourceSpans().All() {
			if !yield(ottlresource.NewTransformContext(rs.Resource(), rs)) {
				return
			}
		}
	}
}

func scopeSpans(traces ptrace.Traces) iter.Seq2[ptrace.ResourceSpans, ptrace.ScopeSpans] {
	return func(yield func(ptrace.ResourceSpans, ptrace.ScopeSpans) bool) {
		for _, rs := range traces.ResourceSpans().All() {
			for _, ss := range rs.ScopeSpans().All() {
				if !yield(rs, ss) {
					return
				}
			}
		}
	}
}

func scopes(traces ptrace.Traces) iter.Seq[*ottlscope.TransformContext] {
	return func(yield func(*ottlscope.TransformContext) bool) {
		for rs, ss := range scopeSpans(traces) {
			if !yield(ottlscope.NewTransformContext(ss.Scope(), rs.Resource(), ss, rs)) {
				return
			}
		}
	}
}

func spans(traces ptrace.Traces) iter.Seq[*ottlspan.TransformContext] {
	return func(yield func(*ottlspan.TransformContext) bool) {
		for rs, ss := range scopeSpans(traces) {
			for _, span := range ss.Spans().All() {
				if !yield(ottlspan.NewTransformContext(rs, ss, span)) {
					return
				}
			}
		}
	}
}

func events(traces ptrace.Traces) iter.Seq[*ottlspanevent.TransformContext] {
	return func(yield func(*ottlspanevent.TransformContext) bool) {
		for rs, ss := range scopeSpans(traces) {
			for _, span := range ss.Spans().All() {
				for i, event := range span.Events().All() {
					if !yield(ottlspanevent.NewTransformContext(rs, ss, span, event, ottlspanevent.WithEventIndex(int64(i)))) {
						return
					}
				}
			}
		}
	}
}
