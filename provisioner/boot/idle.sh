#!/bin/bash
# Tells when a runner has had no job for too long. This is a part of work.sh, and of vm.sh where the
# runner is a service. Both call it in the runner's folder. Given: IDLE_S.
# shellcheck disable=SC2154 # The caller sets the hooks' folder, and the first value of idle_until.

# A worker that crashes never runs the second hook, so a job counts only while its worker lives.
# A worker also counts before its first hook, since it may be downloading the job's actions.
working() {
  local event worker
  { read -r event worker <"$hooks/job"; } 2>/dev/null || event=''
  [[ $event == started && -d /proc/$worker ]] ||
    grep -qsaF "$PWD/bin/Runner.Worker" /proc/[0-9]*/cmdline
}

has_idled_out() {
  if working || [[ $hooks/job -nt $hooks/seen ]]; then
    touch "$hooks/seen"
    idle_until=$((SECONDS + IDLE_S))
  fi
  ((SECONDS > idle_until)) && say 'ended: no job came within idle-timeout'
}
