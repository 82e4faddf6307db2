#!/bin/bash
# Installing packages on a cloud machine. This is a part of vm.sh.
# shellcheck disable=SC2154 # vm.sh sets the state folder.

packages_locked() {
  local lock
  for lock in /var/lib/dpkg/lock{,-frontend} /var/lib/apt/lists/lock \
    /var/cache/apt/archives/lock /var/lib/rpm/.rpm.lock; do
    [[ -e $lock ]] && grep -qs ":$(stat -Lc %i "$lock") " /proc/locks && return
  done
  return 1
}

# This runs before the pre-runner script, so it uses the network only for the user's own packages.
prepare_packages() {
  local wanted
  read -ra wanted <<<"$PACKAGES"
  # An automatic upgrade would take the lock, or swap the GPU driver, under the job.
  if has_systemd; then
    systemctl stop apt-daily{,-upgrade}.timer dnf-{automatic,makecache}.timer 2>/dev/null || true
  fi
  if packages_locked; then echo 'Waiting for the package lock.'; fi
  while packages_locked; do sleep 1; done
  [[ -z $PACKAGES ]] || install_packages "${wanted[@]}"
}

# This runs after the pre-runner script, which may have set the proxy that the machine needs.
install_what_the_runner_lacks() {
  local missing=() tool
  for tool in curl tar gzip; do has $tool || missing+=("$tool"); done
  [[ $(ldconfig -p) == *libicuuc* ]] || missing+=(libicu)
  ((${#missing[@]})) || return 0
  begin packages
  install_packages "${missing[@]}"
}

install_packages() {
  has apt-get || has dnf || has yum || fail "the image lacks $*, and has none of apt, dnf and yum"
  for _ in 1 2 3; do
    try_to_install "$PATH" "$@" && return
    sleep 5
  done
  fail "could not install $*"
}

# The script's exports apply here, except for its PATH. The first argument is our own PATH.
try_to_install() (
  # shellcheck source=/dev/null
  . "$state/exports"
  PATH=$1
  shift
  if has apt-get; then
    apt-get -q update || true
    # Debian puts the version in this package's name.
    icu=$(apt-cache pkgnames libicu | grep -Ex 'libicu[0-9]+' | sort -V | tail -n 1)
    [[ ${*: -1} != libicu ]] || set -- "${@:1:$#-1}" "${icu:-libicu}"
    apt-get -qy -o DPkg::Lock::Timeout=120 install "$@"
  elif has dnf; then
    dnf -qy install "${@/=/-}"
  else
    yum -qy install "${@/=/-}"
  fi
)
