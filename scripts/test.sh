#!/usr/bin/env bash
# `make test`: runs every test with real services and clients. Arguments go to `cargo test`.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/lib/test-env.sh

provide_test_environment
# Again at the end, where it is not lost above the tests' output.
at_exit report_missing
# Tests run the examples, which `cargo test` leaves out when its arguments name a target.
if (($#)); then
  profile=dev
  [[ " $* " != *" --release "* ]] || profile=release
  cargo build --locked --examples --profile "$profile"
fi
cargo test --locked "$@"
