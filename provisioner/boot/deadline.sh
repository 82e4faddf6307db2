#!/bin/bash
# The two limits that power a cloud machine off, whatever else happens. This is a part of vm.sh.
# shellcheck disable=SC2154 # vm.sh sets the state folder.

has_systemd() { [[ -d /run/systemd/system ]]; }
power_off() { poweroff || shutdown -h now || poweroff -f; }
# Start reads the console every 15 seconds, and the console is lost with the machine.
linger() { sleep 90; }

# A controller whose clock is ahead must not lengthen the machine's life.
limit_deadline() {
  now=$(date +%s)
  ((DEADLINE < now + LIFETIME_S)) || DEADLINE=$((now + LIFETIME_S))
}

arm_timer() {
  has_systemd || return
  local unit=/etc/systemd/system/provisioner-deadline
  printf '%s\n' '[Service]' 'ExecStart=/bin/systemctl --force poweroff' >"$unit.service" &&
    printf '%s\n' '[Timer]' "OnCalendar=$(date -ud "@$((DEADLINE + 20))" '+%F %T') UTC" \
      AccuracySec=1 Persistent=true '[Install]' WantedBy=timers.target >"$unit.timer" &&
    systemctl enable --now provisioner-deadline.timer
}

# This outlives the boot script, and the timer also outlives a reboot.
arm_deadline() {
  arm_timer || shutdown -h "+$((DEADLINE > now ? (DEADLINE - now) / 60 + 1 : 1))" || true
}

# This comes just before the timer, says why the machine ends, and shuts it down cleanly.
watch_deadline() {
  while (($(date +%s) < DEADLINE)); do sleep 1; done
  trap '' PIPE
  say 'ended: max-lifetime is over' || true
  power_off
}

watch_boot() {
  booted() { grep -qsx runner "$state/step"; }
  while ((SECONDS < BOOT_S)) && ! booted; do sleep 1; done
  booted && return
  say "FAILED $(<"$state/step"): still not done after boot-timeout"
  linger
  booted || power_off
}
