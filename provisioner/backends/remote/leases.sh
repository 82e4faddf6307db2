#!/bin/bash
# The leases of a host or a login node. This is sent after calls.sh, and before host.sh or slurm.sh,
# which give find_scope, is_held, relabel, halt and list_jobs.
sshds_path=$PATH

# Each lease has one file in a fixed place, so that stop needs to know only the host.
open_records() {
  find_scope
  # shellcheck disable=SC2154 # find_scope sets it.
  records=$HOME/.provisioner/leases/$scope
}

# This sets the variables lease, folder, began, kind and for_command.
read_record() {
  [[ -e $records/$1 ]] || return 1
  IFS=$'\t' read -r lease folder began kind for_command <"$records/$1" || return 1
  state=$folder/state
}

write_record() {
  printf '%s\t%s\t%s\t%s\t%s\n' "$lease" "$folder" "$began" "$kind" "$for_command" \
    >"$records/.$1" && mv "$records/.$1" "$records/$1"
}

absolute() {
  local path=${1#\~/}
  [[ $path == '~' ]] && path=.
  [[ $path == /* ]] && echo "$path" || echo "$HOME/$path"
}

# The record comes first, so that nothing exists without one.
make_folder() {
  lease=$2 folder=$(absolute "$3")/$1 began=$4 kind=$5 for_command=$6
  state=$folder/state
  if ! { mkdir -p "$records" && write_record "$1" && mkdir -p "${folder%/*}" &&
    (umask 077 && mkdir -p "$state" && printf '%s' "$HOLD_SCRIPT" >"$state/hold.sh"); }; then
    rm -f "$records/$1"
    echo "the folder $folder cannot be made" >&2 && exit 73
  fi
  if [[ ${KEPT:-} ]]; then
    take_kept_workspace "$1"
  elif ((for_command)); then
    mkdir -p "$folder/work"
  fi
}

remove_folder() {
  # Whatever a record says, only a folder that bears the lease's own name is ours.
  [[ $folder != /*/"$1" || ! -e $folder ]] || rm -rf "$folder" ||
    { chmod -R u+rwX "$folder"; rm -rf "$folder"; }
} 2>/dev/null

# A folder that cannot be removed is printed, and noted apart from the leases until it has gone.
remove() {
  if ! remove_folder "$1"; then
    echo "$folder"
    mkdir -p "$records/left" && echo "$folder" >"$records/left/$1"
  fi
  rm -f "$records/$1"
}

# This prints each folder that is still left. The argument says whether to try to remove it again.
do_left() {
  local note
  for note in "$records"/left/provisioner-*; do
    { IFS= read -r folder <"$note"; } 2>/dev/null || continue
    if (($1)) && remove_folder "${note##*/}"; then rm -f "$note"; fi
    [[ ! -e $folder ]] || echo "$folder"
  done
}

# This prints yes or no, and nothing until hold.sh has begun.
holding() { if is_held; then echo yes; elif [[ -e $state/held ]]; then echo no; fi; }

do_list() {
  local file name status ended ending
  # Records are read before jobs, so that a job which is submitted in between is still seen.
  for file in "$records"/provisioner-*; do
    name=${file##*/}
    read_record "$name" || continue
    status=$(cat "$state/over" 2>/dev/null) ended=$(stat -c %Y "$state/over" 2>/dev/null)
    ending=$(tail -c 2000 "$state/log" 2>/dev/null | grep -a '^provisioner: ended: ' |
      tail -n 1 | tr -cd '[:print:]')
    printf '%s\t' record "$name" "$lease" "$began" "$kind" "$for_command" \
      "$(cat "$state/id" 2>/dev/null)" "$(holding)" "$status" "$ended"
    echo "${ending#provisioner: ended: }"
  done
  list_jobs
}

keep_lease() {
  lease=$2
  write_record "$1" || exit
  relabel "$1"
}

# This prints each name that may still be running. With "remove", it also prints each folder that
# had to be left.
do_end() {
  local then=$1 name
  shift
  for name in "$@"; do
    (
      folder='' state=/nonexistent
      read_record "$name"
      if ! halt "$name"; then
        echo "$name"
      elif [[ $then == remove ]]; then
        remove "$name"
      fi
    ) &
  done
  wait
}

do_check() {
  local tool parent
  for tool in flock setsid curl tar gzip sha256sum; do has $tool || echo "lacks $tool"; done
  # rsync starts its far end with no profile.
  PATH=$sshds_path has rsync || echo 'lacks rsync'
  [[ $(PATH=$PATH:/sbin:/usr/sbin ldconfig -p 2>/dev/null) == *libicuuc* ]] || echo 'lacks libicu'
  for parent in "$(absolute "$1")" "$records"; do
    while [[ ! -e $parent ]]; do parent=$(dirname "$parent"); done
    [[ -d $parent && -w $parent ]] || echo "unwritable $parent"
  done
}
