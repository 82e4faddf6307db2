#!/bin/bash
# These functions end a lease's processes: those that bear its mark, and the descendants of those or
# of a given process.

find_tree() {
  local root=$2 file line status above pid
  local -A marked=() parent=()
  pids=()
  while read -r file; do marked[${file//[^0-9]/}]=1; done < <(
    grep -lsxzF "PROVISIONER_LEASE=$1" /proc/[0-9]*/environ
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
