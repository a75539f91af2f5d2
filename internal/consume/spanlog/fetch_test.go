package spanlog

import (
	"context"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/tailrace/tailrace/internal/demo/shop"
	"github.com/tailrace/tailrace/internal/kafka"
)

// startingBroker does not know its one topic until some moment.
type startingBroker struct{ knowsFrom time.Time }

func (b startingBroker) Read(_ context.Context, _ *kafka.Cursor, _ int, visit func(*kafka.Record) bool) (kafka.Extent, error) {
	if time.Now().Before(b.knowsFrom) {
		return kafka.Extent{}, kerr.UnknownTopicOrPartition
	}
	visit(&kafka.Record{Value: shop.Encode(shop.New(shop.Options{Seed: 1}).Next(time.Now()).Fragments...)})
	return kafka.Extent{End: 1}, nil
}

func TestATopicCountsAsMissingOnlyIfItStaysSo(t *testing.T) {
	for absence, wantGone := range map[time.Duration]bool{time.Second: false, time.Hour: true} {
		synctest.Test(t, func(t *testing.T) {
			var found bool
			visit := func(r *Record) bool {
				found = len(r.Fragments) > 0
				return true
			}
			log := &Log{Fetcher: startingBroker{time.Now().Add(absence)}, ByTraceTopic: "copies"}
			_, err := log.Read(t.Context(), &kafka.Cursor{Partition: kafka.Partition{Topic: "spans"}}, math.MaxInt, nil, visit)
			if kafka.IsMissingTopic(err) != wantGone || found == wantGone {
				t.Errorf("after %v: found is %v, with the error %v", absence, found, err)
			}
		})
	}
}
