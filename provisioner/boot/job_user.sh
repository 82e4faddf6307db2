#!/bin/bash
# Preparing the job's user and the runner's folder, and becoming that user. This is a part of vm.sh.
# shellcheck disable=SC2154 # vm.sh sets the state folder and the work's.

# part: default-user
create_user() {
  getent passwd 1001 >/dev/null && return
  local name=runner
  getent passwd $name >/dev/null || getent group $name >/dev/null && name=provisioner
  # The group is a new one, since gid 1001 is google-sudoers on Compute Engine.
  useradd -u 1001 -U -d "/home/$name" -m -s /bin/bash $name
}
# end of part

find_user() {
  IFS=: read -r user _ uid group _ home _ < <(getent passwd "${RUNNER_USER:-1001}") ||
    fail "the image has no user $RUNNER_USER, whom run-runner-as-user names"
  [[ -d $home ]] || install -d -o "$uid" -g "$group" "$home"
}

# part: sudo
give_sudo() {
  has sudo || install_packages sudo
  # The last file in this folder has the last word.
  echo "#$uid ALL=(ALL:ALL) NOPASSWD: ALL" | install -Dm 440 /dev/stdin /etc/sudoers.d/zz-provisioner
}
# end of part

# This takes the first folder that holds a runner, or else the first that can be made.
choose_runner_dir() {
  for runner_dir in "$@"; do [[ -x $runner_dir/run.sh ]] && return; done
  for runner_dir in "$@"; do mkdir -p "$runner_dir" 2>/dev/null && return; done
  fail "could not make $1"
}

# part: cache
list_cached_folders() {
  local path
  while read -r path; do echo "${path/#\~/$home}"; done <<<"$CACHED_PATHS"
}

# A folder such as /cache needs root to make it. One that exists keeps its owner.
make_cached_folders() {
  local folder
  while read -r folder; do
    runuser -u "$user" -- mkdir -p "$folder" 2>/dev/null || [[ -e $folder ]] ||
      install -d -o "$uid" -g "$group" "$folder" || true
  done < <(list_cached_folders)
}
# end of part

# The argument is the folder that was chosen before the pre-runner script. Another one, to which the
# script moved, may hold other things, and those keep their owners.
hand_over() {
  install -d -m 700 "$work"
  printf '%s' "$GPU_SCRIPT" >"$work/gpu.sh"
  # part: gpu-report
  printf '%s' "$REPORT_SCRIPT" >"$work/report.py"
  # end of part
  # part: cache
  printf '%s' "$CACHE_SCRIPT" >"$work/cache.sh"
  # end of part
  printf '%s' "$WORK_SCRIPT" >"$work/work.sh"
  printf '%s' "$WORK_SETTINGS" >"$work/settings"
  cp "$state/exports" "$work"
  ((uid)) || return 0
  printf 'export HOME=%q USER=%q LOGNAME=%q\n' "$home" "$user" "$user" >>"$work/exports"
  chown -R "$uid:$group" "$work"
  if [[ $runner_dir == "$1" || -x $runner_dir/run.sh ]]; then
    chown -R "$uid:$group" "$runner_dir/"
  else
    chown "$uid:$group" "$runner_dir/"
  fi
}

list_limits() { "$@" prlimit --raw --noheadings -o RESOURCE,SOFT,HARD; }

# The argument is the job's umask.
run_work() (
  local as_user=(runuser -u "$user" --) changed limits
  # part: share
  local in_scope=()
  [[ -z ${JOB_GROUP:-} ]] || enter_seat
  # end of part
  # part: script
  # runuser resets every limit to what the image gives the user. If the script changed some, they
  # are laid over those, and setpriv changes the user without resetting anything.
  if [[ -s $state/limits ]] && changed=$(list_limits | grep -vxFf "$state/limits"); then
    mapfile -t limits < <({ list_limits "${as_user[@]}" && echo "$changed"; } |
      awk '{ last[$1] = "--" tolower($1) "=" $2 ":" $3 } END { for (r in last) print last[r] }')
    as_user=(prlimit "${limits[@]}" setpriv --reuid "$uid" --regid "$group"
      --groups "$(id -G "$user" | tr ' ' ,)")
  fi
  # end of part
  # part: share
  as_user=(${in_scope[@]+"${in_scope[@]}"} "${as_user[@]}")
  # end of part
  # The exports travel in a file, because a secret must not be on a command line.
  # shellcheck disable=SC2016
  exec "${as_user[@]}" env -i /bin/bash -c 'umask "$1"; shift; . "$0"; export SHELL; exec "$@"' \
    "$work/exports" "$1" /bin/bash "$work/work.sh" "$work" "$runner_dir"
)
