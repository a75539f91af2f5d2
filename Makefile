VERSION   ?= $(shell git describe --tags --match 'v[0-9]*' --dirty 2>/dev/null || echo v0.0.0-dev)
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
DIST      ?= dist

.PHONY: build demo test test-race test-real chaos bench lint dist

build:
	CGO_ENABLED=0 go build -trimpath -o bin/sampler ./cmd/sampler

demo: build
	bin/sampler demo

# Needs only Go.
test:
	go test -parallel 6 ./...

# Needs a C compiler too, and takes several times as long.
test-race:
	go test -race -parallel 6 -timeout 30m ./...

# Starts real servers on loopback; .ci/run installs them.
test-real:
	go test -tags real -count 1 -timeout 30m ./test/real/...

# Breaks real processes at random; needs what test-real needs. ARGS=-h lists the flags.
chaos:
	go run ./test/chaos $(ARGS)

# Measures the sampler against the collector; needs Go and Linux. ARGS=-h lists the flags.
bench:
	go run ./test/bench $(ARGS)

# The linter's cache holds absolute paths, so one that is shared with another checkout gives wrong findings.
lint:
	go vet -tags real ./...
	GOLANGCI_LINT_CACHE=$(CURDIR)/bin/lint-cache golangci-lint run

dist:
	deploy/dist.sh $(VERSION) $(DIST) $(PLATFORMS)
