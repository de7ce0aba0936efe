SHELL := bash

# The Nomad release that the dev cluster runs.
export NOMAD_VERSION ?= 1.11.3
# Clusters mostly wait, so several can share a core.
PARALLEL ?= 10
RUN ?= .
TIMES ?= 20
EVENTS ?= 100
GUESTS ?= 4
RELEASES := 1.3.14 1.4.9 1.5.6 1.6.3 1.7.7 1.9.7 1.11.3
E2E = go test ./e2e -count=1 -parallel $(PARALLEL)

.PHONY: build test test-unit test-e2e test-bed bench-bed test-guest soak-guard test-upgrade test-package lint lint-ui ui docs demo dev sim sim-mutants sim-guards soak compare repeat bench e2e-matrix e2e-stock package dist clean

build:
	CGO_ENABLED=0 go build -buildvcs=auto -trimpath -ldflags '-s -w' -o bin/nomad-csi .

test:
	@scripts/setup.sh test
	@$(MAKE) --no-print-directory test-unit test-e2e

# The race detector makes a simulation ten times slower, and needs few histories.
# With more than one processor it can crash when two timers of a synctest bubble are due at once.
SIMULATIONS := ./nomad/simtest ./client/guard
test-unit:
	go test -race -cpu 1 $$(go list ./... | grep -vE '/(e2e|nomad/simtest|client/guard)$$')
	go test -race -cpu 1 $(SIMULATIONS) -run 'Simulation' -sim.histories 6
	GOGC=400 go test $(SIMULATIONS)

test-e2e:
	@scripts/setup.sh test
	$(E2E) -timeout 30m -run '$(RUN)' -skip '$(SKIP)'

# Each bed is three machines.
test-bed: PARALLEL = 2
test-bed:
	@scripts/setup.sh test && scripts/setup.sh test-bed
	$(E2E) -tags bed -timeout 30m -run 'TestBed.*($(RUN))'

bench-bed:
	@scripts/setup.sh test && scripts/setup.sh test-bed
	$(E2E) -tags bed -timeout 3h -run '^$$' -benchtime 1x -bench 'BenchmarkBed.*$(RUN)'

# Each guest takes a core while it boots.
test-guest: PARALLEL = 2
test-guest:
	@scripts/setup.sh test && scripts/setup.sh test-guest
	$(E2E) -tags guest -timeout 1h -run 'TestGuest.*($(RUN))'

# EVENTS faults and as many harmless events, in GUESTS guests for each kind.
soak-guard: PARALLEL = 2
soak-guard:
	@scripts/setup.sh test && scripts/setup.sh test-guest
	EVENTS=$(EVENTS) GUESTS=$(GUESTS) $(E2E) -tags guest -timeout 12h -run 'TestGuardSoak.*($(RUN))' -v

test-package:
	@scripts/setup.sh test && scripts/setup.sh test-package
	@$(MAKE) --no-print-directory dist
	$(E2E) -tags packages -timeout 20m -run TestPackages

# The earlier packages are built from the repository's own history, each by its own script, for this machine alone.
bin/%.deb:
	rm -rf bin/$* && mkdir -p bin/$* && git archive $* | tar -x -C bin/$*
	cd bin/$* && sed -i "/^for target/,/; do/c for target in linux/$$(go env GOARCH)/here/$$(go env GOARCH); do" deploy/package.sh && deploy/package.sh >/dev/null
	mv bin/$*/dist/*.deb $@ && rm -rf bin/$*

test-upgrade: PARALLEL = 2
test-upgrade: bin/c96d486.deb bin/3093baf.deb
	@scripts/setup.sh test && scripts/setup.sh test-bed
	$(E2E) -tags bed,upgrade -timeout 30m -run 'TestUpgrade/$(RUN)'

lint: lint-ui
	go vet ./...
	golangci-lint run ./...

ui/node_modules: ui/package-lock.json
	cd ui && npm ci --ignore-scripts --no-audit --no-fund && touch node_modules

docs:
	go test ./command -run ReferenceIsTheHelp -update

# ui/dist is committed, so that a build needs only Go.
ui: ui/node_modules
	cd ui && npm run -s build

lint-ui: ui/node_modules
	cd ui && npm run -s check
	@before=$$(cat ui/dist/* | cksum); $(MAKE) -s ui; [ "$$before" = "$$(cat ui/dist/* | cksum)" ] || { echo "ui/dist was out of date: commit it as it is now" >&2; exit 1; }

# The program is built first so that Ctrl-C reaches it, and not only "go run".
demo dev:
	@scripts/setup.sh $@
	@go build -o bin/devcluster ./e2e/cmd/devcluster
	@bin/devcluster $@

sim:
	GOGC=800 go test ./nomad/simtest -count=1 -timeout 1h -run 'Simulation|NeverLater' -sim.histories 3000
	go test ./client/guard -count=1 -timeout 1h -sim.histories 3000

sim-mutants:
	go test -tags mutants ./nomad/simtest -count=1 -timeout 20m -run 'EachSafeguard/$(RUN)'

sim-guards:
	go test -tags guards ./client/guard ./nomad/volumewatcher/decide -count=1 -timeout 1h -run 'EachRule|EachGuard|EachOperand' -v

soak:
	$(E2E) -tags soak -timeout 45m -run Soak -v

# RUN picks side/fault/profile. Each run's outcome is kept in bin/compare, so the rest need not run again.
compare: PARALLEL = 20
compare:
	$(E2E) -tags compare -timeout 2h -run 'TestCompare$$/$(RUN)'
	$(E2E) -tags compare -run TestComparisonTable -v

# A race shows only now and then.
repeat:
	$(E2E) -timeout 4h -run '$(RUN)' -count $(TIMES)

bench:
	$(E2E) -timeout 2h -run '^$$' -benchtime 1x -bench '$(RUN)'
	go test ./nomad/snapshot -run '^$$' -benchtime 1x -bench '$(RUN)'

e2e-matrix: build
	@failed=; for release in $(RELEASES); do \
	  NOMAD_VERSION=$$release $(E2E) -timeout 30m -v | tee bin/e2e-$$release.log | awk -v release=$$release \
	    '/^(    )?--- / && $$3 != "TestStock" {n[$$2]++} END{printf "%-8s %d passed, %d failed, %d skipped\n", release, n["PASS:"], n["FAIL:"], n["SKIP:"]}'; \
	  [ $${PIPESTATUS[0]} = 0 ] || failed=1; \
	done; [ -z "$$failed" ]

e2e-stock:
	@set -o pipefail; STOCK_REPORT=1 $(E2E) -timeout 30m -run 'TestStock$$/($(RUN))' -v | grep -vE '^ *(=== |--- PASS)'

package:
	deploy/package.sh here

dist:
	deploy/package.sh all

clean:
	rm -rf bin dist
