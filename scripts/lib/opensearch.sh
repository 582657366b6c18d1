# shellcheck shell=bash
# shellcheck disable=SC2154 # $scratch, $spawned, $installed and $reason: common.sh, tools.sh
# A throwaway OpenSearch: one node, on a free loopback port, gone with the script.

opensearch_version=3.5.0
opensearch_heap="-Xms512m -Xmx512m"
opensearch_settings=(
  discovery.type=single-node
  # A developer's disk is often over 90% full, which would block every index.
  cluster.routing.allocation.disk.threshold_enabled=false
)

install_opensearch() { install_conda opensearch "opensearch=$opensearch_version" "openjdk>=21,<26"; }

# Exports OPENSEARCH_URL, or fails and sets $reason.
start_opensearch() {
  have curl || unavailable "curl is not on PATH" || return
  if install_opensearch; then
    start_installed_opensearch "$installed"
  elif have docker && docker info >/dev/null 2>&1; then
    start_opensearch_container
  else
    unavailable "$reason, and no Docker engine answers"
  fi
}

# prepare_opensearch PREFIX: lays out a node, and sets $opensearch_command to what runs it.
# The caller adds -Ehttp.port.
prepare_opensearch() {
  local prefix=$1 home=$1/libexec/opensearch node=$scratch/opensearch setting
  local command=("$home/bin/opensearch")
  for setting in "${opensearch_settings[@]}" network.host=127.0.0.1 \
    transport.port=0 node.portsfile=true "path.data=$node/data" "path.logs=$node/logs"; do
    command+=("-E$setting")
  done

  # The package lacks this folder, and the server does not start without it.
  [[ -d $home/plugins ]] || mkdir -m 755 "$home/plugins"
  mkdir -p "$node/tmp"
  cp -R "$home/config" "$node/config"
  # These options would write into the installation.
  grep -vE 'logs/|HeapDump' "$home/config/jvm.options" >"$node/config/jvm.options"

  if is_root; then
    have setpriv || unavailable "OpenSearch refuses to run as root, and setpriv is missing" || return
    chown -R nobody "$node"
    command=(setpriv --reuid nobody --regid "$(id -g nobody)" --clear-groups "${command[@]}")
  fi

  opensearch_command=(env OPENSEARCH_HOME="$home" OPENSEARCH_JAVA_HOME="$prefix/lib/jvm"
    OPENSEARCH_PATH_CONF="$node/config" OPENSEARCH_TMPDIR="$node/tmp"
    OPENSEARCH_JAVA_OPTS="$opensearch_heap ${OPENSEARCH_JAVA_OPTS:-}" "${command[@]}")
}

start_installed_opensearch() {
  prepare_opensearch "$1" || return
  # Its data is thrown away, so an orderly shutdown would only take time.
  spawn KILL "${opensearch_command[@]}" -Ehttp.port=0 >"$scratch/opensearch.log" 2>&1
  await_opensearch "$spawned" cat "$scratch/opensearch/logs/http.ports"
}

start_opensearch_container() {
  local image=opensearchproject/opensearch:$opensearch_version name=${scratch##*/} setting
  local options=(--rm --name "$name" --publish 127.0.0.1::9200)
  for setting in "${opensearch_settings[@]}" DISABLE_SECURITY_PLUGIN=true \
    DISABLE_INSTALL_DEMO_CONFIG=true \
    "OPENSEARCH_JAVA_OPTS=$opensearch_heap ${OPENSEARCH_JAVA_OPTS:-}"; do
    options+=(--env "$setting")
  done

  docker image inspect "$image" >/dev/null 2>&1 ||
    quietly "Pulling $image" docker pull "$image" ||
    unavailable "Docker could not pull $image" || return

  at_exit remove_container "$name"
  spawn KILL docker run "${options[@]}" "$image" >"$scratch/opensearch.log" 2>&1
  await_opensearch "$spawned" docker port "$name" 9200
}

remove_container() { docker rm --force --volumes "$1" >/dev/null 2>&1; }

# await_opensearch PID COMMAND...: the command prints HOST:PORT once it is known.
await_opensearch() {
  await "Starting OpenSearch $opensearch_version" 300 opensearch_answers "$@" && return
  stop_job KILL "$1"
  tail -n 20 "$scratch/opensearch.log" >&2
  unavailable "OpenSearch did not start; the end of its log is above"
}

opensearch_answers() {
  local address
  is_alive "$1" || return 2
  address=$("${@:2}" 2>/dev/null) && [[ -n $address ]] || return 1
  fetch "http://$address/_cluster/health?wait_for_status=yellow&timeout=1s" >/dev/null || return 1
  export OPENSEARCH_URL=http://$address
}
