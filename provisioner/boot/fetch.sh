#!/bin/bash
# Is the whole user data where the boot script is too long for that, and fetches it from the store.
# The deadline is armed first, so that the machine ends whatever the store does. The functions of
# steps.sh, deadline.sh and packages.sh come before it.
# Given: DEADLINE, LIFETIME_S, BOOT_LINK and BOOT_SHA256.
# shellcheck disable=SC2034,SC2317,SC2329 # The other scripts share its variables, and a trap calls.
set -euo pipefail
state=/run/provisioner
step=deadline

give_up() {
  set +e
  report_failure 1 | tee /dev/console
  linger
  power_off
}

trap give_up EXIT
install -d -m 711 $state
limit_deadline
arm_deadline
begin store
(umask 077 && export -p >$state/exports && : >$state/fetched.sh)
has curl || install_packages curl
# The link is a secret, so it is no argument.
for tries in {5..0}; do
  printf 'url = "%s"' "$BOOT_LINK" | curl -fsS -m 20 -K - -o $state/fetched.sh && break
  status=$?
  ((tries)) || fail "the boot script could not be fetched; curl exited with status $status"
  sleep 3
done
[[ $(sha256sum <$state/fetched.sh) == "$BOOT_SHA256 "* ]] || fail 'the boot script does not match its checksum'
exec bash $state/fetched.sh
