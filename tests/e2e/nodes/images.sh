# shellcheck shell=bash
# Builds the four images from this machine's files, as archives in the current folder. Nothing is pulled.

export BERTH_TEST_IMAGE=localhost/berth:e2e
export BERTH_TEST_SCHEDULER_IMAGE=localhost/kube-scheduler:e2e
export BERTH_TEST_BUSYBOX_IMAGE=localhost/busybox:e2e
PAUSE_IMAGE=localhost/pause:e2e

build_images() {
  local project=$1 binary=$2
  # buildah would otherwise make its folder of networks in /etc.
  printf '[network]\nnetwork_config_dir = "%s"\n' "$PWD/networks" >containers.conf
  build_berth "$project" "$binary"
  build_scheduler
  build_busybox
}

# Runs the project's Dockerfile with its first FROM replaced. That base has the tools that the Dockerfile calls, and a
# `cargo` that only puts the given binary where a release build would.
build_berth() {
  local project=$1 binary=$2 tool
  for tool in sh bash cp install; do
    add_program toolchain "$(command -v "$tool")" "/bin/$tool"
  done
  cp --parents --dereference -t toolchain \
    /etc/ssl/certs/ca-certificates.crt /usr/share/doc/{libc6,libgcc-s1}/copyright
  add_program toolchain "$binary" /prebuilt/berth
  printf '#!/bin/sh\nexec install -D /prebuilt/berth target/release/berth\n' >toolchain/bin/cargo
  chmod +x toolchain/bin/cargo
  commit_image toolchain localhost/toolchain

  local_buildah build --isolation=chroot --pull=never --from=localhost/toolchain --tag="$BERTH_TEST_IMAGE" "$project"
  save_image "$BERTH_TEST_IMAGE" berth.tar
}

build_scheduler() {
  add_program scheduler "$(command -v kube-scheduler)" /usr/local/bin/kube-scheduler
  # conda-forge's build is started by the dynamic loader, which ldd does not list for it.
  add_libraries scheduler /bin/sh
  commit_image scheduler "$BERTH_TEST_SCHEDULER_IMAGE"
  save_image "$BERTH_TEST_SCHEDULER_IMAGE" scheduler.tar
}

build_busybox() {
  local applet
  add_program busybox "$(command -v busybox)" /bin/busybox
  for applet in cat dd sh sleep; do
    ln -s busybox "busybox/bin/$applet"
  done
  commit_image busybox "$BERTH_TEST_BUSYBOX_IMAGE"
  save_image "$BERTH_TEST_BUSYBOX_IMAGE" busybox.tar
  commit_image busybox "$PAUSE_IMAGE" --entrypoint='["sleep", "365d"]'
  save_image "$PAUSE_IMAGE" pause.tar
}

add_program() {
  local root=$1 source=$2 target=$3
  install -D "$source" "$root$target"
  add_libraries "$root" "$source"
}

add_libraries() {
  local root=$1 program=$2 library
  # ldd fails for a script or a static program, which need none.
  for library in $(ldd "$program" 2>/dev/null | grep -o '/[^ ]*' || true); do
    install -D "$library" "$root$library"
  done
}

# Makes an image of a folder. Further arguments go to `buildah config`.
commit_image() {
  local root=$1 image=$2 container
  shift 2
  container=$(local_buildah from scratch)
  local_buildah copy "$container" "$root" /
  local_buildah config --env=PATH=/bin "$@" "$container"
  local_buildah commit --rm "$container" "$image"
}

save_image() {
  local image=$1 archive=$2
  local_buildah push "$image" "docker-archive:$archive:$image"
}

# buildah, with all of its state in the current folder.
local_buildah() {
  CONTAINERS_CONF=$PWD/containers.conf TMPDIR=$PWD \
    buildah --root="$PWD/storage" --runroot="$PWD/state" --storage-driver=overlay "$@"
}
