.DEFAULT_GOAL := help
.PHONY: help build run test soak services lint fuzz bench

help: ## List these commands
	@awk -F ':.*## ' '/^[a-z]+:.*## / { printf "  make %-9s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build the release binary
	cargo build --release --locked

run: ## Run logweir with an OpenSearch and some sample logs, until Ctrl-C
	@scripts/demo.sh

test: ## Run every test against real services; TEST_ARGS goes to cargo test
	@scripts/test.sh $(TEST_ARGS)

soak: ## Check millions of records through kills and outages; sizes: scripts/soak.sh
	@scripts/soak.sh

services: ## Keep the tests' services running, for cargo test by hand
	@scripts/services.sh

lint: ## Check Rust, shell and Python sources
	@scripts/lint.sh

fuzz: ## Fuzz each parser for FUZZ_SECONDS (30); FUZZ_CHECKS picks some
	@scripts/fuzz.sh $(FUZZ_CHECKS)

bench: ## Run the end-to-end benchmark; try BENCH_ARGS=--help
	cargo bench --locked --bench end_to_end -- $(BENCH_ARGS)
