#!/bin/bash
# Is Docker's credential helper for the cloud's own registry. The vendor's helper cannot keep a
# login, so this one keeps those that a job makes, and asks the vendor's when there is none.
# Given: helper, which is the vendor's program.
# shellcheck disable=SC2154
kept=${DOCKER_CONFIG:-$HOME/.docker}/logins
[[ $1 != list ]] || { echo '{}' && exit; }
given=$(cat)
[[ $given =~ ^(.*\"ServerURL\":\ ?\")?(https://)?([a-z0-9][a-z0-9.-]*) ]] || exit
host=${BASH_REMATCH[3]}
case $1 in
  store) umask 077 && mkdir -p "$kept" && printf '%s' "$given" >"$kept/$host" ;;
  erase) rm -f "$kept/$host" ;;
  get)
    # With these words Docker goes on without a login, as a public image allows.
    login=$(cat "$kept/$host" 2>/dev/null || "$helper" get <<<"$host") ||
      { echo 'credentials not found in native keychain' && exit 1; }
    echo "$login"
    ;;
esac
