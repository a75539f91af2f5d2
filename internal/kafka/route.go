package kafka

import (
	"cmp"
	"context"
	"errors"
	"net"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// route says where a partition's fetches go.
type route struct {
	topicID         [16]byte
	leader, replica int32            // brokers
	epoch           int32            // the leader's
	addresses       map[int32]string // of all brokers
	expires         time.Time
}

// routeLife lets the leader recommend another replica from time to time.
const routeLife = 5 * time.Minute

// noTopicID is what metadata holds on a cluster without topic IDs, and on any for a while during an upgrade.
var noTopicID [16]byte

// locate finds the cursor's route. It returns a GapError if the log is no longer the one that the cursor has read.
func (l *Log) locate(ctx context.Context, c *Cursor) error {
	age := metadataAge
	if c.failed {
		age = freshMetadataAge
	}
	metadata, err := l.metadata(ctx, c.Topic, age)
	if err != nil {
		return err
	}
	topic, addresses := &metadata.Topics[0], map[int32]string{}
	for _, b := range metadata.Brokers {
		addresses[b.NodeID] = net.JoinHostPort(b.Host, strconv.Itoa(int(b.Port)))
	}
	for _, p := range topic.Partitions {
		if p.Partition != c.Index {
			continue
		}
		if p.Leader < 0 {
			return kerr.LeaderNotAvailable
		}
		c.route = &route{
			topicID: topic.TopicID, leader: p.Leader, replica: p.Leader, epoch: p.LeaderEpoch, addresses: addresses, expires: time.Now().Add(routeLife),
		}
		known := c.topicID
		c.failed, c.topicID = false, cmp.Or(topic.TopicID, known)
		if known != noTopicID && known != c.topicID && c.Offset > 0 {
			return c.moveTo(0) // the topic was deleted and created again
		}
		return l.checkEpoch(ctx, c)
	}
	return kerr.UnknownTopicOrPartition
}

// checkEpoch asks a new leader whether it has all that we read from the old
// one. After an unclean election it may hold other records at those offsets (KIP-320).
func (l *Log) checkEpoch(ctx context.Context, c *Cursor) error {
	if epoch := c.Epoch(); epoch < 0 || epoch >= c.route.epoch {
		return nil
	}
	request := kmsg.NewPtrOffsetForLeaderEpochRequest()
	request.ReplicaID = -1
	request.Topics = []kmsg.OffsetForLeaderEpochRequestTopic{{Topic: c.Topic, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{
		{Partition: c.Index, CurrentLeaderEpoch: c.route.epoch, LeaderEpoch: c.read.epoch},
	}}}
	response, err := request.RequestWith(ctx, l.client.Broker(int(c.route.leader)))
	if err != nil {
		return err
	}
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				return err
			}
			if p.EndOffset >= 0 && p.EndOffset < c.read.next {
				gap := &GapError{From: c.read.next, To: p.EndOffset}
				c.Offset, c.read = min(c.Offset, p.EndOffset), furthestRead{}
				return gap
			}
		}
	}
	return nil
}

// outOfRange moves the cursor to the nearer end of the log.
func (l *Log) outOfRange(ctx context.Context, c *Cursor) error {
	only := []Partition{c.Partition}
	starts, err := l.Starts(ctx, only)
	if err != nil {
		return err
	}
	if start := starts[c.Partition]; c.Offset < start {
		return c.moveTo(start)
	}
	ends, err := l.Written(ctx, only)
	if err != nil {
		return err
	}
	if c.Offset > ends[c.Partition] {
		// Where the old records end is not known, so none may be passed over.
		return c.moveTo(starts[c.Partition])
	}
	return errors.New("a replica does not have the offset yet")
}

func (c *Cursor) moveTo(offset int64) error {
	gap := &GapError{From: c.Offset, To: offset}
	c.Offset = offset
	if gap.Truncated() {
		c.read = furthestRead{}
	}
	return gap
}
