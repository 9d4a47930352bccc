# shellcheck shell=bash
# The first process of one node, in namespaces of its own. Runs containerd and the kubelet.
# cluster.sh starts it in the folder that holds the credentials, the images and the logs.
set -euo pipefail
(($$ == 1)) || { echo "Start this through tests/e2e/nodes/run." >&2 && exit 1; }

# shellcheck source=tests/e2e/nodes/common.sh
source "$(dirname "$0")/common.sh"

name=$1
address=$2
pod_subnet=$3
pause_image=$4

CONFIG=/var/lib/node

# containerd and the kubelet have fixed paths in /var and /run, and the cases keep their volumes in /var/tmp.
mount_own_folders() {
  mkdir -p "$name"/var/{log,tmp} "$name$CONFIG/cni"
  ln -s /run "$name/var/run"
  cp ca.crt "$name.kubeconfig" "$name$CONFIG"
  mount --bind "$name/var" /var
  mount -t tmpfs tmpfs /run
}

# Mounted anew inside the cgroup namespace, each hierarchy has the node's cgroup as its root.
mount_own_cgroups() {
  local hierarchies controllers folder
  hierarchies=$(own_cgroups)
  mount -t tmpfs tmpfs /sys/fs/cgroup
  while read -r controllers folder; do
    mkdir "$folder"
    mount -t cgroup -o "${controllers/#name=/none,name=}" cgroup "$folder"
  done <<<"$hierarchies"
}

# These sysctls belong to the whole machine, and a kubelet sets them (setupKernelTunables, read in 1.34). With
# protectKernelDefaults it writes none, but refuses to start on other values. So it is shown files in their place.
mask_sysctls() {
  local setting file
  for setting in kernel/keys/root_maxbytes=25000000 kernel/keys/root_maxkeys=1000000 kernel/panic=10 \
    kernel/panic_on_oops=1 vm/overcommit_memory=1 vm/panic_on_oom=0; do
    file=$(mktemp -p /run)
    echo "${setting#*=}" >"$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
  done
}

start_containerd() {
  cat >"$CONFIG/cni/pods.conflist" <<END
{
  "cniVersion": "1.0.0",
  "name": "pods",
  "plugins": [{"type": "ptp", "ipam": {"type": "host-local", "subnet": "$pod_subnet", "routes": [{"dst": "0.0.0.0/0"}]}}]
}
END
  cat >"$CONFIG/containerd.toml" <<END
version = 2
# It would make a folder in the machine's /opt.
disabled_plugins = ["io.containerd.internal.v1.opt"]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$pause_image"
# Lowering an OOM score takes CAP_SYS_RESOURCE, which root lacks in many sandboxes.
restrict_oom_score_adj = true
cni = {bin_dir = "/usr/lib/cni", conf_dir = "$CONFIG/cni"}
END
  containerd --config="$CONFIG/containerd.toml" &>"logs/$name-containerd.log" &
  retry test -S /run/containerd/containerd.sock || die "containerd did not start"
}

import_images() {
  local archive
  for archive in images/*.tar; do
    ctr --namespace=k8s.io images import "$archive"
  done
}

start_kubelet() {
  cat >"$CONFIG/kubelet.yaml" <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: $CONFIG/ca.crt}}
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
# These leave the machine's sysctls, OOM scores, /usr and name servers alone.
protectKernelDefaults: true
oomScoreAdj: 0
volumePluginDir: $CONFIG/volume-plugins
resolvConf: ""
makeIPTablesUtilChains: false
# A disk that is nearly full must not cost a pod, or an image that cannot be pulled again.
evictionHard: {memory.available: "0%", nodefs.available: "0%"}
imageGCHighThresholdPercent: 100
# With the default, an emptyDir over its limit goes unnoticed for up to two minutes.
volumeStatsAggPeriod: 2s
END
  kubelet --config="$CONFIG/kubelet.yaml" --kubeconfig="$CONFIG/$name.kubeconfig" \
    --hostname-override="$name" --node-ip="$address" &>"logs/$name-kubelet.log" &
}

mount_own_folders
mount_own_cgroups
mask_sysctls
# The kubelet's mounts have to reach containers. unshare has already cut these mounts off from the parent's.
mount --make-rshared /
start_containerd
import_images
start_kubelet
wait
