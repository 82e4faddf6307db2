#!/bin/bash
# What the controller asks about the work on any lent machine. It is sent with each call, after
# tree.sh and before the back end's own scripts. Those give open_records, read_record, keep_lease,
# is_alive, way_in and worth_remembering.
# Exit status: 69 is a refusal, 73 a folder that cannot be made, 75 asks for the same call again, and
# 76 is a kept workspace that is in use.
# shellcheck disable=SC2154 # read_record sets the state folder.
set -u
# We parse what tools print, but the work gets the user's own locale back.
# shellcheck disable=SC2034 # host.sh uses it.
users_locale=${LC_ALL:+LC_ALL=$LC_ALL}
export LC_ALL=C

refuse() { echo "$*" >&2 && exit 69; }
later() { echo "$*" >&2 && exit 75; }
has() { command -v "$1" >/dev/null; }
need_record() { read_record "$1" || refuse "the lease $1 has been ended"; }

do_hand_over() {
  need_record "$1"
  keep_lease "$1" "$2"
  [[ -e $state/handed ]] && return
  umask 077
  local name
  for name in "${!FILES[@]}"; do printf '%s' "${FILES[$name]}" >"$state/$name" || exit; done
  printf '%s' "$SETTINGS" >"$state/settings.new" && mv "$state/settings.new" "$state/settings" &&
    touch "$state/handed"
}

# With its results fetched, the folder can go when the hold ends, and nothing is fetched again.
do_hold() {
  need_record "$1"
  keep_lease "$1" "$2"
  rm -f "$state/collect"
  : >"$state/collected"
}

# This prints the path of a script that opens a shell there. Given: ENTER_SCRIPT.
do_shell() {
  need_record "$1"
  printf 'state=%q\n%s' "$state" "$ENTER_SCRIPT" >"$state/enter.sh"
  way_in
}

# Usage: do_follow NAME OFFSET MOST_BYTES MAY_ASK, where the last says whether to look for the work.
# The status is read before the log, so that a finished log is whole.
do_follow() {
  need_record "$1"
  ls "$state" >/dev/null
  local status size why=''
  status=$(cat "$state/over" 2>/dev/null) || { status=$(cat "$state/failed" 2>/dev/null) && why=holding; }
  size=$(stat -c %s "$state/log" 2>/dev/null || echo 0)
  if [[ -z $status ]] && (($4 && size <= $2)) && ! is_alive "$1"; then status=gone; fi
  echo "${status:-running} $size $(cat "$state/why" 2>/dev/null || echo "$why")"
  tail -c "+$(($2 + 1))" "$state/log" 2>/dev/null | head -c "$3"
  return 0
}

# The file "hidden" names a command's secret variables. Its log goes only to a step that hides them
# all too, and so lists them in HIDDEN.
do_tail() {
  local unknown
  read_record "$1" || return 0
  if unknown=$(grep -svxF -e "$HIDDEN" "$state/hidden"); then
    echo "This log is withheld, as it may hold the value of ${unknown//$'\n'/, }. Give stop run's 'env'."
  else
    tail -c "$2" "$state/log" 2>/dev/null || true
  fi
}
