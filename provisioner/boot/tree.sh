#!/bin/bash
# These functions end a lease's processes: those that bear its mark, and the descendants of those or
# of a given process. A job that shares its machine also has containers to remove.

find_tree() {
  local root=$2 file line status above pid
  local -A marked=() parent=()
  pids=()
  while read -r file; do marked[${file//[^0-9]/}]=1; done < <(
    grep -lsxzF "PROVISIONER_LEASE=$1" /proc/[0-9]*/environ || true
    # part: cloud
    # A job on a shared machine has a group of its own, which its processes cannot drop.
    [[ -z ${JOB_GROUP:-} ]] || grep -lsw "^Gid:.$JOB_GROUP" /proc/[0-9]*/status
    # end of part
  )
  for file in /proc/[0-9]*/stat; do
    { read -r line <"$file"; } 2>/dev/null || continue
    read -r status above _ <<<"${line##*) }"
    [[ $status == Z ]] || parent[${line%% *}]=$above
  done
  for pid in "${!parent[@]}"; do
    above=$pid
    while [[ $above && -z ${marked[$above]:-} && $above != "$root" ]]; do
      above=${parent[$above]:-}
    done
    [[ -z $above || $pid == "$root" ]] || pids+=("$pid")
  done
}

# Usage: end_tree NAME [ROOT_PID]. Fails if a process is left.
end_tree() {
  local pids round
  for ((round = 0; round < 25; round++)); do
    find_tree "$1" "${2:-none}"
    ((${#pids[@]})) || return 0
    if ((round == 0)); then kill -TERM "${pids[@]}" 2>/dev/null; fi
    if ((round >= 12)); then kill -KILL "${pids[@]}" 2>/dev/null; fi
    sleep 0.1
  done
  return 1
}

# Usage: remove_containers NAME. Fails if one may be left.
remove_containers() {
  local label found
  for label in {provisioner-job,com.docker.compose.project}="$1"; do
    found=$(timeout 20 docker ps -aq --filter "label=$label") || return
    [[ -z $found ]] || timeout 60 xargs docker rm -fv <<<"$found" >/dev/null || return
    timeout 20 docker network prune -f --filter "label=$label" >/dev/null || true
    timeout 20 docker volume ls -q --filter "label=$label" | timeout 60 xargs -r docker volume rm -f >/dev/null || true
  done
}

# part: host
# Usage: remove_lease_containers NAME STATE_DIR. The user may have no Docker, so this never fails.
remove_lease_containers() (
  # shellcheck source=/dev/null
  . "$2/docker_settings" && remove_containers "$1" || true
) &>/dev/null
# end of part
