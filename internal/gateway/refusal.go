package gateway

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/tailrace/tailrace/internal/otlp"
)

// An outcome is how a request ended, with the answers that OTLP prescribes for it.
type outcome struct {
	name string // in metrics
	grpc codes.Code
	http int
}

var (
	accepted        = outcome{"accepted", codes.OK, http.StatusOK}
	invalid         = outcome{"invalid", codes.InvalidArgument, http.StatusBadRequest}
	unsupported     = outcome{"unsupported", codes.Unimplemented, http.StatusUnsupportedMediaType}
	unauthenticated = outcome{"unauthenticated", codes.Unauthenticated, http.StatusUnauthorized}
	tooLarge        = outcome{"too_large", codes.ResourceExhausted, http.StatusRequestEntityTooLarge}
	overloaded      = outcome{"overloaded", codes.Unavailable, http.StatusServiceUnavailable}
	kafkaFailed     = outcome{"kafka_failed", codes.Unavailable, http.StatusServiceUnavailable}

	outcomes = []outcome{accepted, invalid, unsupported, unauthenticated, tooLarge, overloaded, kafkaFailed}
)

// A refusalError is an error that a client is told.
type refusalError struct {
	outcome
	message string
}

func refuse(o outcome, format string, args ...any) error {
	return &refusalError{o, fmt.Sprintf(format, args...)}
}

func (r *refusalError) Error() string { return r.message }

// refusalOf takes any error that is not a refusal to be about the request's data.
func refusalOf(err error) *refusalError {
	if r, ok := errors.AsType[*refusalError](err); ok {
		return r
	}
	if mismatch, ok := errors.AsType[*otlp.MismatchError](err); ok { // its advice is about topics
		return &refusalError{invalid, "the request is " + mismatch.Found}
	}
	return &refusalError{invalid, err.Error()}
}

// status returns the answer, and the pause that it asks for; zero means that to retry is useless.
func (r *refusalError) status() (*status.Status, time.Duration) {
	st := status.New(r.grpc, r.message)
	if r.grpc != codes.Unavailable {
		return st, 0
	}
	pause := time.Duration(1+rand.N(3)) * time.Second // whole seconds, for Retry-After
	if detailed, err := st.WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(pause)}); err == nil {
		st = detailed
	}
	return st, pause
}
