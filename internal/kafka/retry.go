package kafka

import (
	"context"
	"log/slog"
	"time"
)

// Retry calls try until it succeeds, logging each failure under the given
// message. It reports false if ctx ended first.
func Retry(ctx context.Context, log *slog.Logger, message string, try func(context.Context) error) bool {
	const first, longest = 50 * time.Millisecond, time.Second
	for pause := first; ; pause = min(2*pause, longest) {
		err := try(ctx)
		if err == nil {
			return true
		}
		if pause > first && ctx.Err() == nil { // a single failure is routine, as when a leader moves
			log.Warn(message, "err", err)
		}
		select {
		case <-ctx.Done():
			return false
		case <-time.After(pause):
		}
	}
}
