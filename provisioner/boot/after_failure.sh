#!/bin/bash
# Keeps the machine for a shell after its job or its command has failed. The machine's deadline still
# holds. This is a part of work.sh. Given: HOLD_S.
# shellcheck disable=SC2154,SC2016 # work.sh shares its variables, and the hook expands its own.

hold_in_hooks() {
  before_job+=$'\n'"$(declare -f is_own_event); if (export LC_ALL=C && is_own_event); then : >$(printf %q "$state/own"); fi"
  after_job+=$'\n'"[[ ! -e $(printf %q "$state/own") ]] ||"
  after_job+=" echo \"If this job has failed, its machine may be held. Run 'provisioner shell'.\""
}

# No hook is told the result. The worker's log comes last and so decides, since a listener that
# GitHub has removed calls a failed job cancelled. Only the listener knows of a worker that crashed.
has_job_failed() {
  local said='^\[[^]]*] (Job result after all job steps finish|WRITE LINE: .* completed with result): '
  [[ -e $state/own && $(grep -ahsE "$said" _diag/{Runner,Worker}_* | tail -n 1) == *': Failed' ]]
}

hold_for_a_shell() {
  local until=$(($(date +%s) + HOLD_S))
  [[ -z $cache ]] || rm -f "$cache_home/settings"
  say "held for $HOLD_S s"
  while (($(date +%s) < until)); do sleep 1; done
  say 'ended: its hold is over'
}

hold_after_job() {
  rm -rf .runner* .credentials* _work/_temp
  # A checkout leaves the job's token here if its last step does not run.
  find _work -maxdepth 6 -path '*/.git/config' -exec sed -i /extraheader/d {} + 2>/dev/null || true
  hold_for_a_shell
}

# part: host
# The argument is the command's status, which the controller gets at once.
hold_after_command() {
  # A scheduler signals every process in turn, and work that it is ending has not failed.
  (($1 < 128)) || sleep 2
  echo "$1" >"$state/failed.new" && mv "$state/failed.new" "$state/failed"
  hold_for_a_shell
}
# end of part
