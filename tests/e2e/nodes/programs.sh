# shellcheck shell=bash
# Finds the programs that the nodes need. This runs before the namespaces are made, while there is still a network.

check_system_programs() {
  local program
  for program in buildah busybox containerd ctr ip openssl runc setpriv strip unshare /usr/lib/cni/ptp; do
    command -v "$program" >/dev/null || die "$program is missing: tests/README.md lists the packages to install"
  done
}

# Links the control plane, the kubelet, kubectl and helm into a folder. The versions are those of the other suites.
link_kubernetes_programs() {
  local folder=$1 kubernetes=${BERTH_TEST_KUBERNETES:-1.34.3}
  link_programs "$folder" etcd 3.4.16 etcd
  link_programs "$folder" kubernetes-server "$kubernetes" kube-apiserver kube-controller-manager kube-scheduler kubelet
  link_programs "$folder" kubernetes-client "$kubernetes" kubectl
  link_programs "$folder" kubernetes-helm 4.2.0 helm
}

# Follows the rules of `program` in tests/support/src/programs.rs, and shares its cache and its lock.
link_programs() {
  local folder=$1 package=$2 version=$3 name path
  local cache=${XDG_CACHE_HOME:-$HOME/.cache}/berth-tests
  shift 3
  for name; do
    if [[ -n ${BERTH_TEST_PROGRAMS:-} ]]; then
      path=$BERTH_TEST_PROGRAMS/$version/$name
      [[ -f $path ]] || path=$BERTH_TEST_PROGRAMS/$name
    else
      install_package "$cache" "$package" "$version"
      path=$cache/$package-$version/bin/$name
    fi
    [[ -f $path ]] || die "$name $version is not at $path"
    ln -s "$(realpath "$path")" "$folder/$name"
  done
}

install_package() {
  local cache=$1 package=$2 version=$3 installer
  local prefix=$cache/$package-$version
  if [[ -e $prefix/.complete ]]; then
    return
  fi
  installer=$(command -v micromamba || command -v mamba || command -v conda) ||
    die "install micromamba, mamba or conda to fetch $package $version, or set BERTH_TEST_PROGRAMS"
  mkdir -p "$cache"
  (
    flock 9
    if [[ ! -e $prefix/.complete ]]; then
      rm -rf "$prefix"
      "$installer" create --yes --quiet --override-channels --channel conda-forge --prefix "$prefix" \
        "$package=$version" >&2
      touch "$prefix/.complete"
    fi
  ) 9>"$cache/install.lock"
}
