// Package testbed has what tests share: the stand-ins of package fakes for the
// length of a test, and ways to wait for results and read them.
package testbed

import (
	"context"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tailrace/tailrace/internal/demo/fakes"
)

// Patience is the limit on any wait. Only a failing test waits that long.
const Patience = time.Minute

// Eventually waits until the condition holds, and fails the test if it never
// does. The failure reads "gave up waiting for", followed by the argument what.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := time.Millisecond; !condition(); pause = min(2*pause, 100*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s after %v", what, Patience)
		}
		time.Sleep(pause)
	}
}

// Receive returns a channel's next value, and fails the test as Eventually does if none comes.
func Receive[T any](t testing.TB, what string, values <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-values:
	case <-time.After(Patience):
		t.Fatalf("gave up waiting for %s after %v", what, Patience)
	}
	return value
}

// Context returns a context that ends after Patience, or with the test.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	t.Cleanup(cancel)
	return ctx
}

// Check fails the test at once if there is an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// WantError fails the test unless an input's error holds the text, and not "hunter2", which tests use as their secret.
func WantError(t testing.TB, input string, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("%.200q:\n got %v\nwant %s", input, err, want)
	}
	if err != nil && strings.Contains(err.Error(), "hunter2") {
		t.Errorf("%.200q: the error shows the secret: %v", input, err)
	}
}

// StaticAWSCredentials gives the AWS SDK the key TESTKEY, with the secret "test", and no other source, so that it calls nobody.
func StaticAWSCredentials(t testing.TB) {
	t.Helper()
	for name, value := range map[string]string{
		"AWS_EC2_METADATA_DISABLED": "true", "AWS_ACCESS_KEY_ID": "TESTKEY", "AWS_SECRET_ACCESS_KEY": "test", "AWS_SESSION_TOKEN": "",
		"AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull, "AWS_PROFILE": "", "AWS_DEFAULTS_MODE": "standard",
	} {
		t.Setenv(name, value)
	}
}

// Broker starts an in-memory Kafka that has the topic.
func Broker(t testing.TB, topic string, partitions int32, options ...kfake.Opt) *fakes.Broker {
	t.Helper()
	broker, err := fakes.StartBroker(topic, partitions, options...)
	Check(t, err)
	t.Cleanup(broker.Close)
	return broker
}

// Redis starts an in-memory Redis.
func Redis(t testing.TB) *fakes.Redis {
	t.Helper()
	redis, err := fakes.StartRedis()
	Check(t, err)
	t.Cleanup(redis.Close)
	return redis
}

// Backend starts an OTLP gRPC backend.
func Backend(t testing.TB, options fakes.BackendOptions) *fakes.Backend {
	t.Helper()
	backend, err := fakes.StartBackend(options)
	Check(t, err)
	t.Cleanup(backend.Close)
	return backend
}

// Producer returns a producer for the topic, on real or in-memory brokers.
func Producer(t testing.TB, brokers []string, topic string, options ...kgo.Opt) *fakes.Producer {
	t.Helper()
	producer, err := fakes.NewProducer(brokers, topic, options...)
	Check(t, err)
	t.Cleanup(producer.Close)
	return producer
}
