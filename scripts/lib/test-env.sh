# shellcheck shell=bash
# shellcheck disable=SC2154 # $installed and $reason: tools.sh
# The real services and clients that the tests in proto-tests/ find through the environment.

source scripts/lib/common.sh
source scripts/lib/tools.sh
source scripts/lib/opensearch.sh
source scripts/lib/kubernetes.sh

python_clients=(
  fluent-logger==0.11.1
  jsonschema==4.26.0
  pyarrow==27.0.0
  ruamel.yaml==0.19.1
  opentelemetry-sdk==1.46.2
  opentelemetry-exporter-otlp-proto-http==1.46.2
)
node_clients=(@fluent-org/logger@1.0.10 playwright-core@1.64.1)

# The variables that `provide` has exported, and a line for each that it could not.
provided=()
missing=

provide_opensearch() { [[ -n ${OPENSEARCH_URL:-} ]] || start_opensearch; }

provide_prometheus() {
  PROMETHEUS=$(command -v "${PROMETHEUS:-prometheus}") && return
  install_conda prometheus "prometheus>=2.34" && PROMETHEUS=$installed/bin/prometheus
}

# conda-forge's Prometheus lacks it. Debian has it in `prometheus` up to 12, and then on its own.
provide_promtool() {
  local package=prometheus
  PROMTOOL=$(command -v "${PROMTOOL:-promtool}") && return
  if apt-cache show promtool 2>/dev/null | grep -x 'Package: promtool' >/dev/null; then
    package=promtool
  fi
  install_debian promtool "$package" && PROMTOOL=$installed/usr/bin/promtool
}

provide_chromium() {
  local name
  for name in ${CHROMIUM:+"$CHROMIUM"} chromium chromium-browser google-chrome; do
    CHROMIUM=$(command -v "$name") && return
  done
  unavailable "chromium is not on PATH, and CHROMIUM does not name it"
}

provide_haproxy() {
  HAPROXY=$(PATH=$PATH:/usr/sbin command -v "${HAPROXY:-haproxy}") ||
    unavailable "haproxy is not on PATH, and HAPROXY does not name it"
}

provide_python() {
  [[ -z ${TEST_PYTHON:-} ]] || return 0
  install_python python-clients "${python_clients[@]}" && TEST_PYTHON=$installed/bin/python
}

# A NODE_PATH from the caller was set for other packages, so it is replaced.
provide_node() {
  install_node node-clients "${node_clients[@]}" && export NODE_PATH=$installed/node_modules
}

# provide VARIABLE WHAT FUNCTION
provide() {
  if "$3"; then
    export "${1?}"
    provided+=("$1")
  elif [[ ${CI:-} == true ]]; then
    die "no $2: $reason"
  else
    unset "$1"
    missing+="warning: no $2, so the tests that need $1 cannot run: $reason"$'\n'
  fi
}

report_missing() { printf '%s' "$missing" >&2; }

provide_test_environment() {
  provide PROMETHEUS Prometheus provide_prometheus
  provide PROMTOOL promtool provide_promtool
  provide CHROMIUM Chromium provide_chromium
  provide TEST_PYTHON "Python clients" provide_python
  provide NODE_PATH "Node.js client" provide_node
  provide HAPROXY HAProxy provide_haproxy
  provide KUBERNETES_BIN "kubectl and helm" install_kubernetes
  provide TEST_KUBECONFIG Kubernetes start_kubernetes
  provide OPENSEARCH_URL OpenSearch provide_opensearch
  report_missing
}
