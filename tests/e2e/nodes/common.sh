# shellcheck shell=bash
# Functions that the other scripts in this folder share.

say() {
  echo "nodes: $*" >&2
}

die() {
  say "$@"
  exit 1
}

# Repeats a command, without its output, until it succeeds. Fails after two minutes.
retry() {
  local deadline=$((SECONDS + 120))
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || return 1
    sleep 0.25
  done
}

# Prints a line for each cgroup v1 hierarchy: its controllers, and the folder of this process's cgroup.
# For example: cpu,cpuacct /sys/fs/cgroup/cpu,cpuacct/user.slice
own_cgroups() {
  local controllers path
  while IFS=: read -r _ controllers path; do
    if [[ -n $controllers ]]; then
      echo "$controllers /sys/fs/cgroup/${controllers#name=}${path%/}"
    fi
  done </proc/self/cgroup
}

make_cgroup() {
  local controllers=$1 folder=$2
  mkdir "$folder"
  if [[ ,$controllers, == *,cpuset,* ]]; then
    # A cpuset takes no process until it has CPUs and memory nodes. With clone_children, its children inherit both.
    cat "$folder/../cpuset.cpus" >"$folder/cpuset.cpus"
    cat "$folder/../cpuset.mems" >"$folder/cpuset.mems"
    echo 1 >"$folder/cgroup.clone_children"
  fi
}

# Moves this shell to the child NAME of its cgroup in each hierarchy, and makes those that are missing.
enter_cgroup() {
  local name=$1 hierarchies controllers parent
  hierarchies=$(own_cgroups)
  while read -r controllers parent; do
    [[ -d $parent/$name ]] || make_cgroup "$controllers" "$parent/$name"
    echo "$BASHPID" >"$parent/$name/cgroup.procs"
  done <<<"$hierarchies"
}
