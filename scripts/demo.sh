#!/usr/bin/env bash
# `make run`: logweir on config/logweir.yaml, with an OpenSearch and a few sample logs.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/lib/common.sh
source scripts/lib/tools.sh
source scripts/lib/opensearch.sh

config=config/logweir.yaml
samples=config/sample-logs.jsonl
http=http://127.0.0.1:24231
search='logs-*/_search?q=cluster:demo&sort=@timestamp:desc'

build() {
  cargo build --release --locked --bin logweir --message-format json-render-diagnostics |
    sed -n 's/.*"executable":"\([^"]*\)".*/\1/p'
}

# The same routes, ending in an output that prints.
print_instead() {
  cp config/*.lua "$scratch"
  {
    sed '/^outputs:/,$d' "$config"
    echo 'outputs: { logs: { stdout: {} } }'
  } >"$scratch/logweir.yaml"
  config=$scratch/logweir.yaml
}

is_ready() {
  is_alive "$server" || return 2
  fetch "$http/readyz" >/dev/null || return 1
}

count_samples() {
  fetch "$OPENSEARCH_URL/$search&size=0&track_total_hits=true&filter_path=hits.total.value" |
    tr -cd 0-9
}

are_searchable() {
  local found
  is_alive "$server" || return 2
  found=$(count_samples) && ((found >= $1)) || return 1
}

show_search() {
  local query="$search&size=$sample_count&filter_path=hits.hits._source"
  printf '\nThe records in OpenSearch:\n\n  curl "%s/%s"\n\n' "$shown_url" "$query"
  # One document to a line.
  fetch "$OPENSEARCH_URL/$query" | awk '{ gsub(/\{"_source":/, "\n  &"); print }'
}

show_metrics() {
  printf '\nWho logs how much:\n\n  curl -s %s/metrics | grep ^logweir_stream_\n\n' "$http"
  fetch "$http/metrics" | grep ^logweir_stream_
}

have cargo || die "cargo is not on PATH; install Rust first"
have curl || die "curl is not on PATH"
if fetch "$http/healthz" >/dev/null; then
  die "something answers at $http already; is logweir running?"
fi

say "Building logweir"
logweir=$(build)

if [[ -n ${OPENSEARCH_URL:-} ]]; then
  OPENSEARCH_URL=${OPENSEARCH_URL%/}
  # The URL may hold a password.
  shown_url=\$OPENSEARCH_URL
elif start_opensearch; then
  shown_url=$OPENSEARCH_URL
else
  say "No OpenSearch: $reason."
  say "The records will be printed instead. Set OPENSEARCH_URL to use a server of your own."
  unset OPENSEARCH_URL
  print_instead
fi

if [[ -n ${OPENSEARCH_URL:-} ]]; then
  found_before=$(count_samples) || die "cannot search the OpenSearch at $shown_url"
fi

spawn TERM "$logweir" -c "$config"
server=$spawned
await "Starting logweir" 60 is_ready || die "logweir did not start"

sample_count=$(grep -c . "$samples")
say "Sending $sample_count records from $samples"
"$logweir" send kube.sample <"$samples"

if [[ -n ${OPENSEARCH_URL:-} ]]; then
  await "Waiting until they are searchable" 60 are_searchable $((found_before + sample_count)) ||
    die "the records did not reach OpenSearch"
  show_search
else
  # Long enough for the output's batch to be printed above the text that follows.
  sleep 2
fi
show_metrics

cat <<TEXT

logweir takes Forward on 127.0.0.1:24224 and OTLP on 127.0.0.1:4318. Send your own:

  echo '{"log": "hello"}' | ${logweir#"$PWD"/} send kube.mine

Ctrl-C stops everything.
TEXT
# From here on, Ctrl-C is the expected end and no failure.
trap 'exit 0' INT
wait "$server"
