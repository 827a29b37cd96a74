# The Knative release that the rig runs: a folder of hack/knative.
export KNATIVE ?= 1.21
# A regular expression that picks end-to-end tests or measures.
RUN ?= .
# A command that runs the rig once it is compiled, such as `flock FILE` on a shared machine.
WRAP ?=

# Everything but the race-enabled tests is built as ko builds it, so one build cache serves all.
GO := CGO_ENABLED=0 go

.PHONY: help demo bench test test-unit test-e2e test-packaging rig lint need-go need-kubectl
.PHONY: add-knative test-cluster release uninstall generate licenses check-licenses

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  make %-15s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

demo: rig ## Play a pod storm without the guard and with it
	@$(GO) run -trimpath -exec '$(WRAP)' ./test/demo

test: test-unit test-e2e ## Run all tests but those of test-packaging

# It runs at a low priority, so that with make -j2 it takes only the time in which the rig waits.
# The race detector needs its own build of every dependency, which is quicker with no inlining.
test-unit: need-go ## Run the tests that need no rig, with the race detector
	@command -v "$$(go env CC)" >/dev/null || { echo "error: the race detector needs a C compiler: install gcc" >&2; exit 1; }
	CGO_ENABLED=1 nice -n 19 go test -race -gcflags 'all=-l -dwarf=false' -ldflags -w -vet off -timeout 25m $$(go list -f '{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}}{{end}}' ./...)

# The tests in these files try what is shipped, with ko, Helm, Prometheus and Alertmanager.
PACKAGING_FILES := $(patsubst %,test/e2e/%_test.go,alerts chart ko owncluster release)
PACKAGING_TESTS = $(shell sed -n 's/^func \(Test[[:alnum:]_]*\).*/^\1$$/p' $(PACKAGING_FILES) | paste -sd '|' -)
PACKAGING_TOOLS := prometheus alertmanager helm ko ko-0.18
# RUN can pick any test, under either target.
PICKED := $(filter-out .,$(value RUN))
# How many rigs share the end-to-end tests, and how many parallel tests run at once in one of them.
RIGS ?= $(if $(PICKED),1,3)
PARALLEL ?= 8
E2E = RIGS=$(RIGS) $(GO) test -trimpath -tags e2e -vet off -count 1 -timeout 35m -parallel $(PARALLEL) -v -exec '$(WRAP)' ./test/e2e

test-e2e: rig ## Run the end-to-end tests (RUN=regexp picks some, KNATIVE=1.19 another Knative, KEDA=real its operator)
	@hack/tools.sh promtool $(if $(PICKED),$(PACKAGING_TOOLS))
	@$(E2E) $(if $(PICKED),-run '$(value RUN)',-skip '$(PACKAGING_TESTS)')

test-packaging: rig ## Run the end-to-end tests of the image, the chart, the release and the alerts
	@hack/tools.sh promtool $(PACKAGING_TOOLS)
	@$(E2E) -run '$(if $(PICKED),$(value RUN),$(PACKAGING_TESTS))'

bench: rig ## Measure the guard and print the tables of docs/performance.md (RUN=regexp picks measures)
	@$(GO) test -trimpath -vet off -c -o .cache/bin/reconciler.test ./pkg/reconciler/revision
	@$(GO) run -trimpath -exec '$(WRAP)' ./test/bench -run '$(value RUN)'

rig: ## Fetch and build the programs that the rig runs
	@hack/build-rig.sh

add-knative: need-go ## Add a release of Knative to those that the rig can run (KNATIVE=1.23)
	@hack/add-knative.sh "$$KNATIVE"

# The linter caches findings by content and replays them under the path where it first met them,
# which the exclusions then miss. So each checkout has its own cache, even a copied or moved one.
lint: export GOLANGCI_LINT_CACHE := $(CURDIR)/.cache/lint/$(shell pwd | cksum | cut -d' ' -f1)
lint: need-go ## Run the linters
	@hack/tools.sh golangci-lint
	CGO_ENABLED=0 GOFLAGS="$$(go env GOFLAGS) -trimpath" .cache/bin/golangci-lint run --build-tags e2e ./...

test-cluster: need-go need-kubectl ## Play the reported storm on your own cluster (needs KO_DOCKER_REPO)
	@command -v ko >/dev/null || hack/tools.sh ko
	@PATH="$$PATH:$(CURDIR)/.cache/bin" test/cluster/run.sh

release: check-licenses ## Push the image and write a release into dist/ (needs VERSION and KO_DOCKER_REPO)
	@hack/release.sh

uninstall: need-go need-kubectl ## Release every revision and remove the guard from your cluster
	@$(GO) build -trimpath -o .cache/plugin/ ./cmd/kn-revision-guard
	@PATH="$(CURDIR)/.cache/plugin:$$PATH:$(CURDIR)/.cache/bin" hack/uninstall.sh

generate: need-go ## Regenerate the CRD and the deep copies from the Go types
	@hack/generate.sh

licenses: need-go ## Regenerate the licence notices in third_party
	@hack/licenses.sh

check-licenses: need-go
	@hack/licenses.sh --check

# For your own cluster, your own kubectl is the one that fits.
need-kubectl:
	@command -v kubectl >/dev/null || hack/tools.sh kubectl

need-go:
	@command -v go >/dev/null || { echo "error: Go is missing: install Go 1.25 or later (https://go.dev/doc/install)" >&2; exit 1; }
