#!/bin/bash
# Gives the job's user Docker's logins. This is a part of vm.sh. A failure only warns.
# shellcheck disable=SC2154,SC1091,SC2034 # vm.sh shares its variables, and writes the exports.

# This lays the settings on standard input over those that the job's user has.
add_docker_settings() {
  job_docker=$home/.docker
  install -d -m 700 -o "$uid" -g "$group" "$job_docker"
  python3 -Ic '
import json, os, sys
path, new = sys.argv[1], json.load(sys.stdin)
old = json.load(open(path)) if os.path.exists(path) else {}
for key in new: old[key] = {**old.get(key, {}), **new[key]} if type(new[key]) is dict else new[key]
json.dump(old, open(path, "w"))' "$job_docker/config.json" && chown -hR "$uid:$group" "$job_docker"
}

# part: script-login
pass_on_login() {
  local from
  from=$(. "$state/exports" && echo "${DOCKER_CONFIG:-$HOME/.docker}")
  [[ -s $from/config.json && ! $from -ef $home/.docker ]] || return 0
  add_docker_settings <"$from/config.json" || warn "the job lacks the script's Docker login"
  # The settings can name a context, and the script's own folder may be closed to the job.
  cp -an "$from"/{contexts,cli-plugins} "$job_docker" 2>/dev/null || true
  chown -hR "$uid:$group" "$job_docker"
  if grep -q ' DOCKER_CONFIG=' "$state/exports"; then
    printf 'export DOCKER_CONFIG=%q\n' "$job_docker" >>"$state/exports"
  fi
}
# end of part
