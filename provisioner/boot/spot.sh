#!/bin/bash
# Fails the job as soon as there is notice that a spot machine or a pod will be taken back. GitHub
# would otherwise take ten minutes to notice, and give no reason. This is a part of work.sh.
# shellcheck disable=SC2154,SC2329 # work.sh sets the hooks' folder, and calls one has_notice.

# part: ec2
has_notice() { ask_ec2 meta-data/spot/instance-action >/dev/null; }
# end of part

# part: google
has_notice() { [[ $(ask_google instance/preempted) == TRUE ]]; }
# end of part

# part: pod
has_notice() { [[ -e $state/notice ]]; }
# end of part

# The argument is the runner's process group.
give_way() {
  local worker=0 step target=-$1 why='the provider is taking this spot machine back'
  # part: pod
  why='its pod is being ended, as by an eviction, a preemption or a stop'
  # end of part
  say "ended: $why"
  if working && read -r _ worker <"$hooks/job"; then
    # The runner skips its hooks when it shuts down, so the error goes into the running step's output.
    step=$(grep -ls "^PPid:.$worker$" /proc/[0-9]*/status | head -n 1)
    printf '\n::error::The job failed because %s.\n' "$why" >"${step%status}fd/1"
    # Only the listener is told, so that the worker lives to report the failure.
    target=$(awk '/^PPid/ { print $2 }' "/proc/$worker/status")
    sleep 1
  fi
  kill -TERM -- "$target"
  # The provider then records why the machine ended, which it would not after a power-off.
  sleep 180
}
