# shellcheck shell=bash
# shellcheck disable=SC2154 # $scratch, $spawned, $installed and $reason: common.sh, tools.sh
# A throwaway control plane on loopback, gone with the script. It has no nodes, so its pods never run.

kubernetes_packages=("kubernetes-server=1.34" "kubernetes-client=1.34" "kubernetes-helm=4" etcd)
# Those that act on what the chart installs, and on a namespace's removal.
kubernetes_controllers=statefulset,job,cronjob,serviceaccount,namespace,garbagecollector,pvc-protection

free_port() {
  python3 -c 'import socket; s = socket.create_server(("127.0.0.1", 0)); print(s.getsockname()[1])'
}

install_kubernetes() {
  install_conda kubernetes "${kubernetes_packages[@]}" && KUBERNETES_BIN=$installed/bin
}

# Exports TEST_KUBECONFIG, an administrator's. Not KUBECONFIG, so that no test can reach a
# developer's own cluster.
start_kubernetes() {
  have openssl || unavailable "openssl is not on PATH" || return
  install_kubernetes || return
  local bin=$KUBERNETES_BIN home=$scratch/kubernetes token api store
  mkdir -m 700 "$home"
  token=$(openssl rand -hex 16)
  echo "$token,admin,admin,system:masters" >"$home/tokens.csv"
  openssl genrsa -out "$home/accounts.key" 2048 2>/dev/null

  store=http://127.0.0.1:$(free_port)
  spawn KILL "$bin/etcd" --data-dir "$home/etcd" --unsafe-no-fsync \
    --listen-client-urls "$store" --advertise-client-urls "$store" \
    --listen-peer-urls http://127.0.0.1:0 >"$home/etcd.log" 2>&1
  # The API server remembers nothing from before its start, so a test can ask for a forgotten version 1.
  await "Starting etcd" 30 "$bin/etcdctl" --endpoints "$store" put /version 2 >/dev/null 2>&1 ||
    unavailable "etcd did not start" || return

  api=$(free_port)
  spawn KILL "$bin/kube-apiserver" --etcd-servers "$store" --cert-dir "$home" \
    --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --secure-port "$api" \
    --endpoint-reconciler-type none --service-cluster-ip-range 10.96.0.0/16 \
    --token-auth-file "$home/tokens.csv" --authorization-mode RBAC \
    --service-account-issuer https://kubernetes.default.svc \
    --service-account-key-file "$home/accounts.key" \
    --service-account-signing-key-file "$home/accounts.key" >"$home/api.log" 2>&1

  cat >"$home/config" <<END
apiVersion: v1
kind: Config
current-context: test
clusters: [{ name: test, cluster: { server: "https://127.0.0.1:$api", certificate-authority: "$home/apiserver.crt" } }]
users: [{ name: test, user: { token: "$token" } }]
contexts: [{ name: test, context: { cluster: test, user: test } }]
END
  if ! await "Starting Kubernetes" 120 kubernetes_answers "$spawned" "$bin" "$home/config"; then
    tail -n 20 "$home/etcd.log" "$home/api.log" >&2
    unavailable "the API server did not start; the end of its log is above" || return
  fi
  spawn KILL "$bin/kube-controller-manager" --kubeconfig "$home/config" --secure-port 0 \
    --leader-elect=false --controllers "$kubernetes_controllers" >"$home/controllers.log" 2>&1
  export TEST_KUBECONFIG=$home/config
}

kubernetes_answers() {
  is_alive "$1" || return 2
  "$2/kubectl" --kubeconfig "$3" get --raw /readyz >/dev/null 2>&1
}
