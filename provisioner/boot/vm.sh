#!/bin/bash
# Runs as root on a cloud machine, which it always powers off in the end. The functions of
# the other scripts that render.py lists come before it in the user data.
# Given: DEADLINE, LIFETIME_S, BOOT_S, RUNNER_USER, RUNNER_DIR, PACKAGES, PRE_RUNNER_SCRIPT,
# KEEP_STATE_SCRIPT, GPU_SCRIPT, WORK_SCRIPT, WORK_SETTINGS, and FOLLOW_CD as 0 or 1.
# Other values, such as DOCKER_PULL and REPORT_SCRIPT, come only with the parts that use them.
#
# It runs in up to three stages, each a process of its own, and its first argument names the stage:
#   (none)    cloud-init runs this. It arms the deadline, starts the next stage, and returns.
#   detached  This boots as far as the pre-runner script, and powers off when all is over.
#   resumed   The pre-runner script's own process becomes this, and goes on to run the runner.
# shellcheck disable=SC2154,SC2317,SC2034 # The other scripts share its variables.
set -euo pipefail
export HOME=/root USER=root LOGNAME=root PATH
# needrestart would restart services under the job.
export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1
state=/run/provisioner
work=$state/work
step=deadline

# part: warnings
# Start may have returned by now, so the job-started hook shows these too.
warn() { say "warning: $1" && (umask 022 && echo "::warning::$1" >>$state/warnings); }
# end of part

finish() {
  local status=$?
  set +e
  trap '' PIPE
  # The resumed stage reports its own failure.
  [[ -e $state/resumed ]] || report_failure $status
  if ((status)); then linger; fi
  say 'powering off'
  power_off
  exit "$status"
}

# Not every image sends cloud-init's output to the console. It is opened for each write,
# because a starting getty hangs up on whoever holds it.
relay() {
  local line recent=()
  set +e
  trap '' PIPE
  while IFS= read -r line; do
    [[ $line ]] || continue
    printf '%s\n' "$line"
    case $line in
      'provisioner: '*)
        [[ $line =~ ^provisioner:\ (step|awaiting)\ ([^ ]+) ]] && echo "${BASH_REMATCH[2]}" >$state/step
        # A failure comes with the output that led to it.
        [[ $line == 'provisioner: FAILED '* ]] && line=$(printf '%s\n' "${recent[@]}" "$line") recent=()
        [[ -c /dev/console ]] && printf '%s\n' "$line" >/dev/console
        ;;
      *)
        # part: verbose
        [[ -c /dev/console ]] && printf '%s\n' "$line" >/dev/console
        continue
        # end of part
        recent=("${recent[@]:${#recent[@]}>15}" "$line")
        ;;
    esac
  done 2>/dev/null
}

# Starts the next stage outside cloud-init, so that "cloud-init status --wait" can return, whether
# the pre-runner script or a job calls it. Fails if this process has to go on by itself.
detach() {
  if has_systemd; then
    # A job must be free to start many threads and to run out of memory, as it is in a login. A
    # restart would run the boot again, and a gentle stop would be reported as a failed boot.
    printf '%s\n' '[Unit]' RefuseManualStop=yes '[Service]' \
      "ExecStart=/bin/bash $state/boot.sh detached" StandardOutput=journal+console \
      TasksMax=infinity OOMPolicy=continue IgnoreSIGPIPE=no KillMode=process KillSignal=SIGKILL \
      >/run/systemd/system/provisioner.service && systemctl start --no-block provisioner || return
  else
    has cloud-init || return
    setsid bash $state/boot.sh detached >>/var/log/provisioner.log 2>&1 &
  fi
  # Whichever process makes this folder does the rest of the boot.
  for _ in {1..30}; do [[ -d $state/claimed ]] || sleep 1; done
  ! mkdir $state/claimed 2>/dev/null
}

boot() {
  watch_deadline &
  watch_boot &
  begin user
  # A user who is asked for by name may be made by the pre-runner script.
  if [[ $RUNNER_USER ]]; then
    folders=(/actions-runner /home/actions-runner)
  else
    create_user
    find_user
    folders=("$home/actions-runner" /opt/actions-runner /actions-runner)
  fi
  [[ -z $RUNNER_DIR ]] || folders=("$RUNNER_DIR")
  choose_runner_dir "${folders[@]}"
  # part: local-disk
  [[ -z $PRE_RUNNER_SCRIPT ]] || use_local_disks before_script
  # end of part
  begin packages
  prepare_packages
  [[ -z $PRE_RUNNER_SCRIPT ]] || run_pre_runner_script
  [[ -e $state/resumed ]] || start_runner "$runner_dir"
}

# part: script
run_pre_runner_script() {
  begin docker
  docker_up || echo 'Docker is not up; running pre-runner-script all the same.'
  begin pre-runner-script
  (umask 077 && printf '%s' "$PRE_RUNNER_SCRIPT" >$state/pre-runner.sh)
  list_limits >$state/limits
  # The script's exports are put aside for the job, so that they cannot disturb our own steps.
  local put_aside="{ export -p; declare -xf; } >$state/exports; exec /usr/bin/env -i \"\$@\""
  (cd "$runner_dir" && bash -c "$KEEP_STATE_SCRIPT" bash $state/pre-runner.sh \
    /bin/bash -c "$put_aside" bash PATH="$PATH" /bin/bash $state/boot.sh resumed "$runner_dir")
  [[ -e $state/resumed ]] || echo 'pre-runner-script left its shell, so the job lacks its exports.'
}
# end of part

# The argument is the runner's folder as it was chosen before the pre-runner script.
start_runner() {
  local job_umask name
  job_umask=$(umask)
  umask 022
  install_what_the_runner_lacks
  if [[ $RUNNER_USER ]]; then begin user; fi
  find_user
  # part: cache
  make_cached_folders
  # end of part
  # part: local-disk
  use_local_disks for_the_job
  # end of part
  # part: sudo
  begin sudo
  give_sudo
  # end of part
  begin work
  has docker && groupadd -fr docker
  # part: install-docker
  groupadd -fr docker
  # end of part
  for name in docker video render; do
    if getent group $name >/dev/null; then usermod -aG $name "$user"; fi
  done
  # part: script-login
  pass_on_login
  # end of part
  hand_over "$1"
  begin docker
  run_work "$job_umask" < <(prepare_docker)
  # part: share
  # That has only checked the GPUs and fetched the runner program.
  share_machine "$job_umask"
  # end of part
  # part: service
  step=service
  cd -P "$runner_dir"
  ./svc.sh install "$user"
  ./svc.sh start
  begin runner
  local hooks=$PWD/.provisioner idle_until=$((SECONDS + IDLE_S + GRACE_S))
  until has_idled_out; do sleep 1; done
  # end of part
}

limit_deadline
case ${1:-} in
  detached)
    mkdir $state/claimed 2>/dev/null || exit 0
    trap finish EXIT
    exec > >(relay) 2>&1
    # shellcheck source=/dev/null
    . $state/exports
    boot
    ;;
  resumed)
    trap 'report_failure $?' EXIT
    touch $state/resumed
    runner_dir=$2
    if ((FOLLOW_CD)) && [[ -d $PWD ]]; then runner_dir=$PWD; fi
    start_runner "$2"
    ;;
  *)
    trap finish EXIT
    install -d -m 711 $state
    exec </dev/null > >(relay) 2>&1
    begin deadline
    arm_deadline
    # The later stages need this script, and the environment in which the image started it.
    (umask 077 && cat "$0" >$state/boot.sh && export -p >$state/exports)
    if detach; then trap - EXIT; else boot; fi
    ;;
esac
