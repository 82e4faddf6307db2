#!/bin/bash
# Holds a host or a Slurm allocation for one lease: waits for the work, keeps its deadline, and ends
# all that it started. Needs tree.sh. Usage: hold.sh NAME FOLDER LIFETIME_S HANDOVER_S
set -u
name=$1 folder=$2 lifetime_s=$3 handover_s=$4
state=$folder/state
status=1

# As a subreaper, this stays the ancestor of a process that detaches and drops its environment.
if [[ -z ${PROVISIONER_REAPS:-} ]] && python3 -Ic 'import ctypes' 2>/dev/null; then
  PROVISIONER_REAPS=1 exec python3 -Ic '
import ctypes, os, signal, sys
ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)
for each in signal.SIGPIPE, signal.SIGXFSZ: signal.signal(each, signal.SIG_DFL)
os.execvp("bash", ["bash"] + sys.argv[1:])' "$0" "$@"
fi
unset PROVISIONER_REAPS

say() { printf '\nprovisioner: %s\n' "$*"; }
put() { echo "$2" >"$state/$1.new" && mv "$state/$1.new" "$state/$1"; }
# Listing the folder makes a network file system look again.
is_there() { ls "$state" >/dev/null 2>&1 && [[ -e $state/$1 ]]; }

# shellcheck disable=SC2329 # the trap calls it
finish() {
  trap '' TERM INT HUP
  end_tree "$name" $$
  remove_lease_containers "$name" "$state"
  # The runner's folder holds its credentials, and the job may have logged in to a registry.
  rm -rf "$state/settings" "$state/env" "$state/job_environment" "$folder/runner" "$state/docker"
  # The link to a kept workspace goes, and not the workspace.
  [[ ! -e $state/collected ]] || rm -rf "$folder/work"
  put over "$status"
} 2>/dev/null

# A job that was submitted twice does nothing the second time.
mkdir "$state/held" 2>/dev/null || exit 0
trap finish EXIT
trap 'say "ended: it was cancelled"; put why signal; status=143; exit' TERM INT HUP
put pid $$
put ready "$(uname -m)"

until is_there settings; do
  [[ -d $state ]] || exit
  ((SECONDS < handover_s && SECONDS < lifetime_s)) || { say 'ended: no work came' && exit; }
  sleep 0.2
done

place=$folder/runner
[[ -d $folder/work ]] && place=$folder/work
mkdir -p "$place"
# Job control lets the work be interrupted. The work must also inherit none of our locks.
set -m
(
  for lock in 8 9 ${PROVISIONER_CARD_LOCKS:-}; do exec {lock}<&-; done
  unset PROVISIONER_CARD_LOCKS
  SLURM_EXPORT_ENV=ALL PROVISIONER_LEASE=$name exec bash "$state/work.sh" "$state" "$place"
) &
work=$!
set +m
while kill -0 $work 2>/dev/null; do
  [[ -d $state ]] || exit
  ((SECONDS < lifetime_s)) || { say 'ended: max-lifetime is over' && put why deadline; status=124 && exit; }
  sleep 0.2
done
wait $work
status=$?
# A scheduler signals every process in turn, so our own signal may be on its way.
((status < 128)) || sleep 0.5
exit $status
