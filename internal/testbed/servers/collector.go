package servers

import (
	"context"
	"errors"
	"strings"
)

// StartCollector runs test/collector with a config, and returns once its
// pipelines have started. Its own metrics are off unless the config gives them a level.
func StartCollector(ctx context.Context, dir, config string, env ...string) (*Process, error) {
	binary, errBinary := CollectorBinary()
	// Left on, they would claim port 8888 in every collector.
	base, errBase := writeNew(dir, "collector-*.yaml", "service: {telemetry: {metrics: {level: none}}}\n")
	file, errFile := writeNew(dir, "collector-*.yaml", config)
	if err := errors.Join(errBinary, errBase, errFile); err != nil {
		return nil, err
	}
	p, err := Start(dir, env, binary, "--config", base, "--config", file)
	if err != nil {
		return nil, err
	}
	err = p.Await(ctx, func(context.Context) error {
		if !strings.Contains(p.Log(), "Everything is ready") {
			return errors.New("it has not logged, at level info, that it is ready")
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return p, nil
}
