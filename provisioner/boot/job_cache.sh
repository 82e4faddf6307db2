#!/bin/bash
# Runs cache.sh during the boot and around a job or a command. This is a part of work.sh.
# Given: CACHE_SETTINGS, CACHE_HOME on a shared machine, and WRITER_RUN and WRITER_REF.
# shellcheck disable=SC2154,SC2153,SC2016,SC2034 # work.sh shares its variables, and the hooks expand their own.

# The job's variables must not reach restic, apart from those that say how to reach the network.
install_cache() {
  rm -rf "$cache_home"
  (umask 077 && mkdir "$cache_home") || return
  cp "$state/cache.sh" "$cache_home"
  # part: pod
  mv "$state"/*.restic "$cache_home/restic" 2>/dev/null && chmod +x "$cache_home/restic"
  # end of part
  {
    printf '%s=%q\n' STATE "$state" RUNNER_DIR "$PWD"
    declare -p HOME PATH SSL_CERT_{FILE,DIR} {http,https,no}_proxy {HTTP,HTTPS,NO}_PROXY 2>/dev/null
    printf '%s' "$CACHE_SETTINGS"
  } >"$cache_home/settings"
}

# This sets "cache" to the command, as quoted text, and starts the restore beside the other steps.
begin_restore() {
  # The state folder of a cloud machine is in memory, where no program may be run.
  cache_home=${CACHE_HOME:-$PWD/_cache}
  # part: pod
  cache_home=$state/cache
  # end of part
  printf -v cache '%q ' /usr/bin/env -i "$BASH" "$cache_home/cache.sh"
  # A shared machine's boot has done the restore for all its jobs.
  [[ -z $CACHE_HOME ]] || return 0
  begin cache
  {
    install_cache && eval "$cache restore" | tee "$cache_home/warnings" | as_warnings || true
    mark finished
  } </dev/null &
  restoring=$!
}

as_warnings() { while IFS= read -r line; do say "warning: $line"; done; }

# Usage: writer_guard RUN REF. A tag can have the default branch's name, so the ref is checked too.
writer_guard() {
  [[ ${GITHUB_RUN_ID-} == "$1" && ${GITHUB_REF-} == "$2" ]] ||
    refuse_job "This runner can write the cache, so it takes only jobs of run $1 on $2. Put the run's id in the label."
}

cache_in_hooks() {
  local home
  printf -v home %q "$cache_home"
  [[ -z $WRITER_RUN ]] ||
    before_job+=$'\n'"$(declare -f refuse_job writer_guard); writer_guard $(printf '%q ' "$WRITER_RUN" "$WRITER_REF")"
  before_job+=$'\n'"{ sed s/^/::warning::/ $home/warnings; $cache begin \$PPID; } 2>/dev/null || true"
  after_job+=$'\n'"{ $cache end \$PPID $(printf %q "$PWD/_diag") | sed s/^/::warning::/"
  after_job+=$'\n'"{ printf '\n### Cache\n'; cat $home/notes-\$PPID; } >>\"\$GITHUB_STEP_SUMMARY\"; } 2>/dev/null || true"
}

# part: pod
# This follows a command that has passed.
save_after_command() {
  eval "$cache end $$" </dev/null >/dev/null 2>&1 || true
  sed 's/^- /\nprovisioner: cache: /; s/`//g' "$cache_home/notes-$$" 2>/dev/null || true
}
# end of part
