#!/bin/bash
# A command's work folder: what is collected from it, and keeping it between runs. This is a part of
# calls.sh. A kept workspace lies outside the lease's folder, which holds only a link to it, so no
# release's teardown removes it.
# shellcheck disable=SC2154,SC2153 # leases.sh and the controller set the variables.

do_folder() { need_record "$1" && echo "$folder"; }

enter_work_folder() { cd -P "$folder/work" 2>/dev/null || return; }
# Usage: is_inside PATH, from within the work folder. Every link on the way is followed.
is_inside() { [[ $(readlink -m -- "$1")/ == "$PWD"/* ]]; }
is_reached_inside() { [[ $1 != */* ]] || is_inside "${1%/*}"; }

# This prints "+" before each path that is to be fetched, "-" before each that lies outside, and "!"
# before each pattern that matches nothing.
do_collected() {
  need_record "$1"
  [[ -e $state/collect ]] && enter_work_folder || return 0
  local pattern path paths parent checked=. IFS=
  shopt -s globstar dotglob nullglob
  while read -r pattern; do
    # shellcheck disable=SC2206 # The pattern is meant to be expanded.
    if [[ -e $pattern ]]; then paths=("$pattern"); else paths=($pattern); fi
    [[ -e ${paths[0]:-} || ${#paths[@]} -gt 1 ]] || { printf '!%s\0' "$pattern" && continue; }
    # A kept workspace also holds earlier runs' results, which must not pass for this one's. The
    # file holds-until is as old as this lease's hold on it.
    if [[ -e $state/holds-until ]]; then
      # shellcheck disable=SC2016
      printf '%s\0' "${paths[@]/#/./}" | xargs -0 sh -c 'find "$@" ! -type d -cnewer "$0" -print0' \
        "$state/holds-until" >"$state/written" 2>/dev/null
      paths=()
      while read -rd '' path; do paths+=("${path#./}"); done <"$state/written"
      ((${#paths[@]})) || { printf '!%s\0' "$pattern" && continue; }
    fi
    for path in "${paths[@]}"; do
      # Most paths share their folder with the one before, which saves a process for each.
      parent=./${path%/} parent=${parent%/*}
      if [[ $parent == "$checked" ]] || is_inside "$parent"; then
        checked=$parent
        if [[ ! -L ${path%/} ]] || is_inside "$path"; then printf '+%s\0' "${path%/}" && continue; fi
      fi
      printf -- '-%s\0' "$path"
    done
  done <"$state/collect"
}

# A run that was killed keeps its hold for a while, so that stop can still collect its results.
is_holding() {
  [[ -d $1/state ]] && (($(date +%s) < $(cat "$1/state/holds-until" 2>/dev/null || echo 0))) &&
    [[ -z $(find "$1/state/over" -mmin +10 2>/dev/null) ]]
}

# Given: KEPT, the workspace's path under the leases' folder, and HOLDS_S, the longest that we need it.
# The lock is a link to the holder's folder. Unlike flock, it lasts through a wait in Slurm's queue.
take_kept_workspace() {
  local kept=${folder%/*}/$KEPT holder
  (umask 077 && mkdir -p "$kept/work") || { remove "$1" && echo "$kept cannot be made" >&2 && exit 73; }
  echo $(($(date +%s) + HOLDS_S)) >"$state/holds-until"
  holder=$(
    # Two runs must not both replace a stale lock.
    exec 7>>"$kept/guard"
    if has flock; then flock -w 20 7 2>/dev/null; fi
    if [[ -L $kept/lock ]] && ! is_holding "$kept/lock"; then rm -f "$kept/lock"; fi
    ln -sT "$folder" "$kept/lock" 2>/dev/null
    readlink "$kept/lock"
  )
  [[ $holder == "$folder" ]] || { remove "$1" && echo "${holder##*/}" >&2 && exit 76; }
  ln -sfT "$kept/work" "$folder/work"
}

# The list of the files that were last sent is kept beside the workspace.
do_last_sent() { need_record "$1" && enter_work_folder && cat ../sent 2>/dev/null || true; }

# Given, in base64 and each ended by a NUL: GONE, the files to remove, and SENT, the new list.
do_forget() {
  need_record "$1" && enter_work_folder || exit
  local path
  while IFS= read -rd '' path; do
    is_reached_inside "$path" && [[ ! -d $path || -L $path ]] || continue
    rm -f -- "$path"
    [[ $path != */* ]] || rmdir -p -- "${path%/*}" 2>/dev/null
  done < <(base64 -d <<<"$GONE")
  base64 -d <<<"$SENT" >../sent
}
