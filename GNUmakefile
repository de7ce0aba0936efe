SHELL := bash
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
LDFLAGS := -s -w -X github.com/nomad-csi/nomad-csi/version.Version=$(VERSION)

# The Nomad release that the dev cluster runs.
export NOMAD_VERSION ?= 1.11.3
# Clusters mostly wait, so several can share a core.
PARALLEL ?= 8
RUN ?= .
RELEASES := 1.3.14 1.4.9 1.5.6 1.6.3 1.7.7 1.9.7 1.11.3
E2E := go test ./e2e -count=1 -parallel $(PARALLEL)

.PHONY: build test test-unit test-e2e lint demo dev sim soak bench e2e-matrix e2e-stock dist clean

build:
	CGO_ENABLED=0 go build -trimpath -ldflags '$(LDFLAGS)' -o bin/nomad-csi .

test: test-unit test-e2e

test-unit:
	go test $$(go list ./... | grep -v '/e2e$$')

test-e2e:
	$(E2E) -timeout 30m -run '$(RUN)'

lint:
	go vet ./...
	golangci-lint run ./...

# The program is built first so that Ctrl-C reaches it, and not only "go run".
demo dev:
	@go build -o bin/devcluster ./e2e/cmd/devcluster
	@bin/devcluster $@

clean:
	rm -rf bin dist
