#!/usr/bin/env bash
# `make fuzz`: fuzzes each check in src/fuzz/, or those that the arguments name, for
# $FUZZ_SECONDS on one core. Corpora and failing inputs stay in target/fuzz/.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/lib/common.sh

have c++ || die "libFuzzer needs a C++ compiler"

work=$PWD/target/fuzz host=$(rustc --print host-tuple)
flags="-Cpasses=sancov-module -Ccodegen-units=1 --cfg fuzzing"
for coverage in level=4 inline-8bit-counters pc-table trace-compares; do
  flags+=" -Cllvm-args=-sanitizer-coverage-$coverage"
done
# Sanitizers need nightly Rust. The dev profile is optimised, and checks for overflow. Naming the
# target keeps the flags away from build scripts.
RUSTFLAGS=$flags cargo build --locked --package logweir-fuzz --example parsers --target "$host" \
  --target-dir "$work/build"
fuzzer=$work/build/$host/debug/examples/parsers

checks=("$@")
if ((${#checks[@]} == 0)); then
  # libFuzzer warns at every start that there is no sanitizer.
  names=$(env -u FUZZ_CHECK "$fuzzer" 2>/dev/null)
  while IFS= read -r check; do checks+=("$check"); done <<<"$names"
fi

status=0
for check in "${checks[@]}"; do
  corpus=$work/corpus/$check log=$work/$check.log
  mkdir -p "$corpus"
  if FUZZ_CHECK=$check FUZZ_CORPUS=$corpus "$fuzzer" "$corpus" -max_len=4096 -timeout=20 \
    -max_total_time="${FUZZ_SECONDS:-30}" -artifact_prefix="$work/$check-" >"$log" 2>&1; then
    say "$check: $(tail -n 1 "$log")"
  else
    status=1
    say "$check: failed; see $log"
    grep -a -A 3 -E 'panicked at|ERROR: libFuzzer' "$log" >&2 || true
    say "To repeat it: FUZZ_CHECK=$check $fuzzer $work/$check-FILE"
  fi
done
exit "$status"
