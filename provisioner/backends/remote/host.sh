#!/bin/bash
# A plain host. Its claim is a lock that hold.sh keeps open, so a crash or a reboot frees it. For a
# lease that shares the host, host_cards.sh is sent too, and WANTED is set.
# shellcheck disable=SC2154,SC2034 # leases.sh shares its variables

# Hosts can share a home folder, and containers a host name.
find_scope() { scope=host-$(uname -n)-${SSH_CONNECTION##* }; }
worth_remembering() { :; }
is_held() { [[ -e $state/alive ]] && ! flock -ns "$state/alive" true; }
is_alive() { is_held; }
list_jobs() { :; }
relabel() { :; }
way_in() { echo "$state/enter.sh"; }

# Everyone may read a lock file, since other users' leases count too.
make_lock() {
  [[ -e $1 ]] || (umask 022 && set -C && : >"$1") 2>/dev/null
  [[ -r $1 ]] || refuse "$1 cannot be read"
}

claim_host() { if [[ ${WANTED:-} ]]; then claim_cards; else flock -n 9; fi; }

do_reserve() {
  local locks=/tmp/provisioner-${records##*/} card_locks='' share=''
  { has flock && has setsid; } || refuse 'it lacks flock or setsid, of util-linux'
  [[ -z ${WANTED:-} ]] || take_turn
  # This is a repeated call after a lost reply. The first has started the lease, or is about to.
  if read_record "$1" && { is_held || [[ -e $state/held ]]; }; then return; fi
  make_lock "$locks.lock"
  exec 9<"$locks.lock"
  if ! claim_host; then
    read_record "$1" && later 'an earlier try is still under way'
    echo busy
    return
  fi
  make_folder "${@:1:6}"
  [[ -z $share ]] || printf 'JOB_NAME=%q\n%s' "$1" "$share" >"$state/share"
  exec 8>>"$state/alive"
  flock 8 && cd "$folder" &&
    env -u LC_ALL ${users_locale:+"$users_locale"} ${card_locks:+"PROVISIONER_CARD_LOCKS=$card_locks"} \
      setsid -f bash "$state/hold.sh" "$1" "$folder" "$7" "$8" </dev/null >>"$state/log" 2>&1 7<&-
}

do_allocation() {
  need_record "$1"
  for _ in {1..50}; do
    [[ -e $state/ready ]] && printf 'ready\t%s\n' "$(<"$state/ready")" && return
    sleep 0.1
  done
  is_held && printf 'PENDING\tstarting\n' && return
  printf 'FAILED\t%s\n' "$(tail -n 1 "$state/log")"
}

halt() {
  if is_held; then
    for _ in {1..10}; do [[ -e $state/pid ]] || sleep 0.1; done
    kill -TERM "$(<"$state/pid")"
    flock -sw 3 "$state/alive" true || kill -KILL "$(<"$state/pid")"
  fi 2>/dev/null
  remove_lease_containers "$1" "$state"
  end_tree "$1"
}

do_size() { bash -c "$SIZE_SCRIPT"; echo $?; }
# The profile may put the GPU's tools on the path, and may print a banner before the verdict.
do_gate() { GPU_TRIES=1 bash -lc "$GPU_SCRIPT" gpu.sh "$@" | tail -n 1; echo "${PIPESTATUS[0]}"; }
