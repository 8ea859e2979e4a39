# `run`, `test` and `loadtest` leave out the feature `cluster`, so they need only Rust, a C compiler and make.

CARGO ?= cargo
TARGET := $(or $(CARGO_TARGET_DIR),target)
PENSTOCK := $(TARGET)/release/penstock
LOADTEST := $(TARGET)/release/penstock-loadtest
CLUSTER := deploy/local-cluster.sh
PROGRAMS := --locked --release -p penstock -p penstock-loadtest

.PHONY: run test test-tools build build-embedded loadtest bench bench-cluster cluster-up cluster-down run-cluster test-cluster

run: build-embedded
	$(PENSTOCK) serve $(ARGS)

test:
	$(CARGO) test --locked --workspace --exclude penstock-cluster --no-default-features

# Needs Python 3.11 or later with venv, curl and openssl. The first line builds the program as `test` does.
test-tools:
	$(CARGO) test --locked --workspace --exclude penstock-cluster --no-default-features --test server --no-run
	PENSTOCK_BINARY=$(abspath $(TARGET))/debug/penstock services/penstock/tests/tools/run.sh $(ARGS)

build:
	$(CARGO) build $(PROGRAMS)

build-embedded:
	$(CARGO) build $(PROGRAMS) --no-default-features

loadtest: build-embedded
	$(LOADTEST) run --binary $(PENSTOCK) $(ARGS)

bench: build-embedded
	peers=$$(loadtest/fetch-peers.sh) && $(LOADTEST) bench --binary $(PENSTOCK) --peers-dir "$$peers" $(ARGS)

cluster-up:
	$(CLUSTER) up

cluster-down:
	$(CLUSTER) down
