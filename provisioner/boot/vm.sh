#!/bin/bash
# Runs as root on a cloud machine, which it always powers off in the end.
# Given: DEADLINE, LIFETIME_S, BOOT_S, RUNNER_USER, RUNNER_DIR, PACKAGES, PRE_RUNNER_SCRIPT,
# GPU_SCRIPT, WORK_SCRIPT, WORK_SETTINGS, and FOLLOW_CD, SERVICE and VERBOSE as 0 or 1.
set -euo pipefail
export HOME=/root USER=root LOGNAME=root PATH
# needrestart would restart cloud-init, and this script with it.
export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1
state=/run/provisioner
step=deadline
reason=''

say() { printf '\nprovisioner: %s\n' "$*"; }
begin() { step=$1 && say "step $1"; }
fail() { reason=$1 && exit 1; }
has() { [[ -x $(command -v "$1") ]]; }
has_systemd() { [[ -d /run/systemd/system ]]; }
power_off() { poweroff || shutdown -h now || poweroff -f; }
# Start reads the console every 15 s, and it goes with the machine.
linger() { sleep 90; }

finish() {
  local status=$?
  set +e
  trap '' PIPE
  if ((status)); then
    say "FAILED $step: ${reason:-exit status $status}"
    linger
  fi
  say 'powering off'
  power_off
  exit "$status"
}

arm_timer() {
  has_systemd || return
  local unit=/etc/systemd/system/provisioner-deadline
  printf '%s\n' '[Service]' 'ExecStart=/bin/systemctl --force poweroff' >"$unit.service" &&
    printf '%s\n' '[Timer]' "OnCalendar=$(date -ud "@$((DEADLINE + 20))" '+%F %T') UTC" \
      AccuracySec=1 Persistent=true '[Install]' WantedBy=timers.target >"$unit.timer" &&
    systemctl enable --now provisioner-deadline.timer
}

# The loop is punctual and shuts down cleanly; the timer outlives it, and a reboot.
arm_deadline() {
  local now
  now=$(date +%s)
  ((DEADLINE < now + LIFETIME_S)) || DEADLINE=$((now + LIFETIME_S))
  (
    while (($(date +%s) < DEADLINE)); do sleep 1; done
    trap '' PIPE
    say 'ended: max-lifetime is over' || true
    power_off
  ) &
  arm_timer || shutdown -h "+$((DEADLINE > now ? (DEADLINE - now) / 60 + 1 : 1))" || true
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
        [[ $line == 'provisioner: step '* ]] && echo "${line##* }" >$state/step
        [[ $line == 'provisioner: FAILED '* ]] || recent=()
        [[ -c /dev/console ]] && printf '%s\n' "${recent[@]}" "$line" >/dev/console
        recent=()
        ;;
      *)
        if ((VERBOSE)); then
          [[ -c /dev/console ]] && printf '%s\n' "$line" >/dev/console
        else
          recent=("${recent[@]:${#recent[@]}>15}" "$line")
        fi
        ;;
    esac
  done 2>/dev/null
}

watch_boot() {
  booted() { grep -qsx runner $state/step; }
  while ((SECONDS < BOOT_S)) && ! booted; do sleep 1; done
  booted && return
  say "FAILED $(<$state/step): still not done after boot-timeout"
  linger
  booted || power_off
}

create_user() {
  getent passwd 1001 >/dev/null && return
  local name=runner
  getent passwd $name >/dev/null && name=provisioner
  getent group 1001 >/dev/null || groupadd -g 1001 "$name-1001"
  useradd -u 1001 -g 1001 -d "/home/$name" -m -s /bin/bash $name
}

find_user() {
  IFS=: read -r user _ uid group _ home _ < <(getent passwd "${RUNNER_USER:-1001}") ||
    fail "the image has no user $RUNNER_USER, whom run-runner-as-user names"
  [[ -d $home ]] || install -d -o "$uid" -g "$group" "$home"
}

# The first that holds a runner, or else the first that can be made.
choose_runner_dir() {
  for runner_dir in "$@"; do [[ -x $runner_dir/run.sh ]] && return; done
  for runner_dir in "$@"; do mkdir -p "$runner_dir" 2>/dev/null && return; done
  fail "could not make $1"
}

packages_locked() {
  local lock
  for lock in /var/lib/dpkg/lock{,-frontend} /var/lib/apt/lists/lock \
    /var/cache/apt/archives/lock /var/lib/rpm/.rpm.lock; do
    [[ -e $lock ]] && grep -qs ":$(stat -Lc %i "$lock") " /proc/locks && return
  done
  return 1
}

prepare_packages() {
  local wanted tool
  read -ra wanted <<<"$PACKAGES"
  # An automatic upgrade would take the lock, or swap the GPU driver, under the job.
  if has_systemd; then
    systemctl stop apt-daily{,-upgrade}.timer dnf-{automatic,makecache}.timer 2>/dev/null || true
  fi
  if packages_locked; then echo 'Waiting for the package lock.'; fi
  while packages_locked; do sleep 1; done
  for tool in curl tar gzip; do has $tool || wanted+=("$tool"); done
  [[ $(ldconfig -p) == *libicuuc* ]] || wanted+=(libicu)
  ((${#wanted[@]})) || return 0
  for _ in 1 2 3; do
    install_packages "${wanted[@]}" && return
    sleep 5
  done
  fail "could not install ${wanted[*]}"
}

install_packages() {
  if has apt-get; then
    local icu
    apt-get -q update || true
    # Debian puts the version in this package's name.
    icu=$(apt-cache pkgnames libicu | grep -Ex 'libicu[0-9]+' | sort -V | tail -n 1)
    [[ ${*: -1} != libicu ]] || set -- "${@:1:$#-1}" "${icu:-libicu}"
    apt-get -qy -o DPkg::Lock::Timeout=120 install "$@"
  elif has dnf; then
    dnf -qy install "${@/=/-}"
  elif has yum; then
    yum -qy install "${@/=/-}"
  else
    fail "the image lacks $*, and has none of apt, dnf and yum"
  fi
}

docker_up() {
  has docker || return 0
  if has_systemd; then systemctl start --no-block docker || true; fi
  local tries=15
  has dockerd && tries=120
  until timeout 20 docker info >/dev/null 2>&1; do
    ((--tries)) || return 1
    sleep 1
  done
}

# In a shell of its own, so that its exit, traps and options end with it; its exports are kept.
run_pre_runner_script() {
  printf '%s' "$PRE_RUNNER_SCRIPT" >$state/pre-runner.sh
  (cd "$runner_dir" && bash -ec "trap 'env -0 >$state/exports' EXIT
    . $state/pre-runner.sh
    env -0 >$state/exports")
  local moved
  moved=$(sed -zn 's/^PWD=//p' $state/exports | tr -d '\0')
  if ((FOLLOW_CD)) && [[ -d $moved ]]; then runner_dir=$moved; fi
}

# A folder that the script moved to may hold other things, which keep their owners.
hand_over() {
  install -d -m 700 $state/work
  printf '%s' "$GPU_SCRIPT" >$state/work/gpu.sh
  printf '%s' "$WORK_SCRIPT" >$state/work/work.sh
  printf '%s' "$WORK_SETTINGS" >$state/work/settings
  ((uid)) || return 0
  chown -R "$uid:$group" $state/work
  if [[ $runner_dir == "$1" || -x $runner_dir/run.sh ]]; then
    chown -R "$uid:$group" "$runner_dir/"
  else
    chown "$uid:$group" "$runner_dir/"
  fi
}

# From here the runner is systemd's, and only stop, reap or the deadline ends the machine.
start_service() {
  begin service
  (cd "$runner_dir" && ./svc.sh install "$user" && ./svc.sh start)
  begin runner
  trap - EXIT
}

run_work() (
  set -- "$user" "$home" "$runner_dir" "$state/work" "$(command -v runuser)"
  if [[ -s $state/exports ]]; then
    while IFS= read -rd '' pair; do export "${pair?}" 2>/dev/null || true; done <$state/exports
  fi
  exec "$5" -u "$1" -- /usr/bin/env HOME="$2" USER="$1" LOGNAME="$1" PATH="$PATH" \
    /bin/bash "$4/work.sh" "$4" "$3"
)

trap finish EXIT
install -d -m 711 $state
exec </dev/null > >(relay) 2>&1
begin deadline
arm_deadline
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
first_dir=$runner_dir
begin packages
prepare_packages
if [[ $PRE_RUNNER_SCRIPT ]]; then
  begin docker
  docker_up || echo 'Docker is not up; running pre-runner-script all the same.'
  begin pre-runner-script
  (umask 077 && touch $state/{pre-runner.sh,exports})
  run_pre_runner_script
fi
if [[ $RUNNER_USER ]]; then
  begin user
  find_user
fi
begin docker
if ! docker_up; then
  docker info || true
  has dockerd && fail 'the Docker daemon did not come up'
fi
has docker || echo 'The image has no Docker, so container jobs will fail.'
has docker && groupadd -fr docker
for name in docker video render; do
  if getent group $name >/dev/null; then usermod -aG $name "$user"; fi
done

begin work
hand_over "$first_dir"
run_work
if ((SERVICE)); then start_service; fi
