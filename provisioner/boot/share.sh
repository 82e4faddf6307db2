#!/bin/bash
# Gives each runner in a shared cloud machine's mailbox a seat, until there has been none for a while.
# This is a part of vm.sh. Given: MAILBOX, FIRST_RUNNER, SEATS, KEEP_WARM_S and OPEN_UNTIL.
# shellcheck disable=SC2154,SC2034 # vm.sh and seat.sh share their variables.

drain() { say "draining: $1" && : >"$state/draining"; }

# A mailbox that cannot be read counts as empty. The link is a secret, so it is no argument.
read_mailbox() {
  local options=() url=$MAILBOX heading
  # part: google
  options=(-H 'Metadata-Flavor: Google' --noproxy '*')
  url=${url/metadata.google.internal/${GCE_METADATA_HOST:-metadata.google.internal}}
  # end of part
  if letters=$(printf 'url = "%s"' "$url" | curl -fs -m 5 ${options[@]+"${options[@]}"} -K -); then
    read -r heading <<<"$letters"
    [[ $heading == 'provisioner-mailbox 1' ]] && return
  fi
  letters=''
}

# A container that was not made through our docker has no label, so it goes once no job is left.
remove_unlabelled_containers() {
  local left
  [[ $uses_docker ]] || return 0
  left=$(timeout 20 docker ps -aq | grep -vxF -e "$first_containers") || return 0
  timeout 60 xargs docker rm -fv <<<"$left" >/dev/null || drain 'a container stays'
}

free_finished_seats() {
  local seat
  for seat in "${!working[@]}"; do
    kill -0 "${working[seat]}" 2>/dev/null && continue
    unset 'working[seat]'
    ((${#working[@]})) || remove_unlabelled_containers
    vacant_since=$SECONDS
  done
}

# The argument is the jobs' umask.
seat_new_runners() {
  local number files seat
  while read -r number _ files; do
    [[ $number =~ ^[0-9]{1,9}$ && -z ${begun[$number]:-} && ! -e $state/draining ]] || continue
    for ((seat = 0; seat < SEATS; seat++)); do [[ ${working[seat]:-} ]] || break; done
    ((seat < SEATS)) || return 0
    begun[$number]=1
    use_seat "$seat" "$number" "$files" "$1" </dev/null &
    working[seat]=$!
  done <<<"$letters"
}

# This says why a machine with no runner has no more use, or fails.
is_spent() {
  if [[ ! -e $state/used && -s $state/failure ]]; then
    IFS=': ' read -r step reason <"$state/failure"
    exit 1
  elif [[ -e $state/draining ]]; then
    say 'ended: it has drained'
  elif (($(date +%s) >= OPEN_UNTIL)); then
    say 'ended: it takes no more jobs'
  elif ((SECONDS - vacant_since >= KEEP_WARM_S)); then
    say 'ended: no job came within keep-warm'
  else
    return 1
  fi
}

share_machine() {
  local letters=$FIRST_RUNNER vacant_since=0 working=()
  local -A begun=()
  begin seats
  prepare_seats
  begin runner
  seat_new_runners "$1"
  while ((${#working[@]})) || ! is_spent; do
    sleep 1
    free_finished_seats
    ((${#working[@]} < SEATS)) || continue
    read_mailbox
    seat_new_runners "$1"
  done
}
