# shellcheck shell=bash
# The first process in the namespaces that `run` makes. Starts the cluster, and then runs the command.
#
#   198.51.100.1     The API server, on a bridge. This is also the address of the Service `kubernetes`, so pods reach
#                    it without kube-proxy.
#   198.51.100.10N   node-N, in a network namespace of its own
#   203.0.113.0/24   The pods: a /26 for each node
set -euo pipefail
(($$ == 1)) || { echo "Start this through tests/e2e/nodes/run." >&2 && exit 1; }

here=$(dirname "$0")
# shellcheck source=tests/e2e/nodes/common.sh
source "$here/common.sh"
# shellcheck source=tests/e2e/nodes/images.sh
source "$here/images.sh"

API_ADDRESS=198.51.100.1
NODE_NUMBERS=(1 2 3)

project=$1
work=$2
shift 2

# Makes NAME.crt and NAME.key in the current folder. Further arguments go to openssl.
make_certificate() {
  local name=$1 subject=$2
  shift 2
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \
    -subj "$subject" -keyout "$name.key" -out "$name.crt" "$@"
}

issue_certificate() {
  make_certificate "$@" -CA ca.crt -CAkey ca.key -addext basicConstraints=critical,CA:FALSE
}

# Makes NAME.kubeconfig, which refers to no other file.
make_kubeconfig() {
  local name=$1 subject=$2
  issue_certificate "$name" "$subject"
  cat >"$name.kubeconfig" <<END
apiVersion: v1
kind: Config
current-context: e2e
contexts:
  - {name: e2e, context: {cluster: e2e, user: $name}}
clusters:
  - name: e2e
    cluster:
      server: https://$API_ADDRESS
      certificate-authority-data: $(base64 -w0 ca.crt)
users:
  - name: $name
    user:
      client-certificate-data: $(base64 -w0 "$name.crt")
      client-key-data: $(base64 -w0 "$name.key")
END
}

make_credentials() {
  make_certificate ca /CN=berth-e2e
  make_certificate service-accounts /CN=service-accounts
  issue_certificate api-server /CN=api-server -addext "subjectAltName=IP:$API_ADDRESS"
  make_kubeconfig admin /O=system:masters/CN=admin
}

make_bridge() {
  ip link set lo up
  ip link add nodes type bridge
  ip address add "$API_ADDRESS/24" dev nodes
  ip link set nodes up
}

start_api_server() {
  etcd --data-dir=etcd --unsafe-no-fsync &>logs/etcd.log &
  # Without the requestheader flags, the chart's scheduler keeps logging that their authority is missing.
  kube-apiserver --etcd-servers=http://127.0.0.1:2379 \
    --bind-address="$API_ADDRESS" --advertise-address="$API_ADDRESS" --secure-port=443 \
    --service-cluster-ip-range=198.51.100.0/27 --endpoint-reconciler-type=none \
    --tls-cert-file=api-server.crt --tls-private-key-file=api-server.key --client-ca-file=ca.crt \
    --requestheader-client-ca-file=ca.crt --requestheader-allowed-names=front-proxy \
    --authorization-mode=Node,RBAC --enable-admission-plugins=NodeRestriction \
    --service-account-issuer="https://$API_ADDRESS" \
    --service-account-key-file=service-accounts.crt --service-account-signing-key-file=service-accounts.key \
    --kubelet-client-certificate=admin.crt --kubelet-client-key=admin.key \
    --kubelet-preferred-address-types=InternalIP &>logs/kube-apiserver.log &
}

start_controllers() {
  local flags=(--kubeconfig=admin.kubeconfig --leader-elect=false --secure-port=0)
  # The default folder of volume plugins would be made in the machine's /usr.
  kube-controller-manager "${flags[@]}" --root-ca-file=ca.crt --flex-volume-plugin-dir="$work/volume-plugins" \
    --kube-api-qps=200 --kube-api-burst=400 &>logs/kube-controller-manager.log &
  kube-scheduler "${flags[@]}" &>logs/kube-scheduler.log &
}

start_node() {
  local number=$1
  local name=node-$number address=198.51.100.10$number pod_subnet=203.0.113.$((number * 64))/26
  make_kubeconfig "$name" "/O=system:nodes/CN=system:node:$name"

  ip netns add "$name"
  ip link add "$name" master nodes up type veth peer name eth0 netns "$name"
  ip -netns "$name" link set lo up
  ip -netns "$name" link set eth0 up
  ip -netns "$name" address add "$address/24" dev eth0
  ip route add "$pod_subnet" via "$address"

  (
    enter_cgroup "$name"
    exec nsenter --net="/run/netns/$name" unshare --cgroup --ipc --mount --uts --pid --fork --mount-proc \
      bash "$here/node.sh" "$name" "$address" "$pod_subnet" "$PAUSE_IMAGE"
  ) &>"logs/$name.log" &
}

# A node takes pods once it has registered and has lost its not-ready taint.
node_takes_pods() {
  local taints
  taints=$(kubectl get node "$1" --output='jsonpath={.spec.taints}') && [[ -z $taints ]]
}

start_cluster() {
  local number
  make_credentials
  make_bridge
  start_api_server
  mkdir images
  (cd images && build_images "$project" "$work/berth")
  retry kubectl get --raw=/readyz || die "the API server did not become ready"
  start_controllers
  for number in "${NODE_NUMBERS[@]}"; do
    start_node "$number"
  done
  for number in "${NODE_NUMBERS[@]}"; do
    retry node_takes_pods "node-$number" || die "node-$number did not become ready"
  done
}

enter_cgroup "${work##*/}"
# `ip netns` writes to the first, and buildah to all three.
mount -t tmpfs tmpfs /run
mount -t tmpfs tmpfs /var/cache
mount -t tmpfs tmpfs /var/lib
# A proxy cannot be reached from here.
unset {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY
export KUBECONFIG=$work/admin.kubeconfig BERTH_TEST_KUBECONFIG=$work/admin.kubeconfig KUBECACHEDIR=$work/kubectl-cache

# The servers outlive this subshell. Waiting for it, unlike testing it with `if`, leaves `set -e` in force inside.
(cd "$work" && start_cluster) &>"$work/logs/start.log" &
if ! wait $!; then
  tail --lines=15 "$work"/logs/*.log >&2
  die "the cluster did not start"
fi
say "${#NODE_NUMBERS[@]} nodes are ready"

# Not by exec: the first process has to reap orphans.
"$@"
