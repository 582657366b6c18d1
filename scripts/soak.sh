#!/usr/bin/env bash
# `make soak`: the test in proto-tests/soak at full size. Each variable below can be set from
# outside, and SOAK_SEED repeats the faults of an earlier run.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/lib/test-env.sh

export SOAK_RECORDS=${SOAK_RECORDS:-5000000}
# At least this many of logweir: about one in five is followed by a second, during the start.
export SOAK_KILLS=${SOAK_KILLS:-100}
# Of an OpenSearch that the test starts itself. With 0 it uses OPENSEARCH_URL, if that is set.
export SOAK_RESTARTS=${SOAK_RESTARTS:-4}
export SOAK_BLOCKS=${SOAK_BLOCKS:-20}
# The run fails if it takes longer. The build does not count.
export SOAK_SECONDS=${SOAK_SECONDS:-1800}
profile=${SOAK_PROFILE:-release}

# The test fails by itself when its time is up, and cleans up. This is for when it hangs.
grace=30

if ((SOAK_RESTARTS > 0)); then
  opensearch_heap="-Xms1g -Xmx1g"
  { install_opensearch && prepare_opensearch "$installed"; } ||
    die "no OpenSearch to restart: $reason; SOAK_RESTARTS=0 does without"
  export SOAK_LAUNCHER=$scratch/launch-opensearch
  # With `exec` the test's signals reach the server, and a failing test shows standard error.
  printf 'exec %s "$@" >&2\n' "$(printf '%q ' "${opensearch_command[@]}")" >"$SOAK_LAUNCHER"
else
  provide_opensearch || die "no OpenSearch: $reason"
fi

cargo_test=(cargo test --locked --profile "$profile" --test proto)
"${cargo_test[@]}" --no-run

# The test, logweir and OpenSearch share a process group, and their files go with $scratch.
spawn KILL env TMPDIR="$scratch" "${cargo_test[@]}" --quiet -- \
  --exact soak::each_record_is_indexed_once_through_faults
end=$((SECONDS + SOAK_SECONDS + grace))
while is_alive "$spawned"; do
  ((SECONDS < end)) || die "the soak has not ended within $SOAK_SECONDS s"
  sleep 1
done
wait "$spawned"
