#!/usr/bin/env bash
# `make services`: prints the tests' environment and keeps their OpenSearch running.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/lib/test-env.sh

provide_test_environment

file=target/test.env
mkdir -p target
at_exit rm -f "$file"
for variable in ${provided[@]+"${provided[@]}"}; do
  printf 'export %s=%q\n' "$variable" "${!variable}"
done | tee "$file"

say
say "In another terminal: source $file && cargo test"
say "Ctrl-C stops the services."
trap 'exit 0' INT
while true; do sleep 1; done
