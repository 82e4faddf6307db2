# shellcheck shell=bash
# Shared by the scripts beside it. Everything they install goes under .cache.

die() {
  echo "error: $*" >&2
  exit 1
}

# Installs Debian packages where that is ours to do: as root.
apt_install() {
  ((EUID == 0)) && command -v apt-get >/dev/null || return 1
  echo "Installing $*"
  apt-get -qq update || true
  # The tests start their own sshd and Slurm on loopback; the packages' services must not start.
  local policy=/usr/sbin/policy-rc.d ours='' status=0
  [[ -e $policy ]] || { ours=1 && printf '#!/bin/sh\nexit 101\n' >$policy && chmod +x $policy; }
  DEBIAN_FRONTEND=noninteractive apt-get -qqy --no-install-recommends \
    -o DPkg::Lock::Timeout=120 install "$@" >/dev/null || status=$?
  [[ -z $ours ]] || rm $policy
  return $status
}

find_python() {
  local candidate
  for candidate in ${PYTHON:-python3 python3.14 python3.13 python3.12 python3.11 python3.10}; do
    if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null; then
      echo "$candidate"
      return
    fi
  done
  die 'Python 3.10 or newer was not found. Install it, or set PYTHON to its path.'
}

# Makes .cache/NAME from the lock of that name, unless it is current, and puts it on PATH.
use_venv() {
  local lock=scripts/requirements/$1.txt venv=$PWD/.cache/$1 python stamp
  python=$(find_python) || exit
  stamp="$venv $("$python" -VV) $(cksum <"$lock")"
  if [[ ! -f $venv/stamp || $(<"$venv/stamp") != "$stamp" ]]; then
    echo "Installing Python packages into .cache/$1"
    rm -rf "$venv"
    make_venv "$python" "$venv"
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile \
      --require-hashes --no-deps -r "$lock"
    echo "$stamp" >"$venv/stamp"
  fi
  export PATH=$venv/bin:$PATH
  # Tests and benchmarks start many processes, and each would compile boto3 anew.
  export PYTHONPYCACHEPREFIX=$PWD/.cache/bytecode
  unset PYTHONDONTWRITEBYTECODE
}

# Debian and Ubuntu ship Python without ensurepip, which venv needs.
make_venv() {
  local package
  "$1" -m venv "$2" >/dev/null 2>&1 && return
  if "$1" -m venv --clear --without-pip "$2" &&
    "$1" -m pip --python "$2/bin/python" install --quiet pip 2>/dev/null; then
    return
  fi
  package=$("$1" -c 'import sys; print("python3.%d-venv" % sys.version_info[1])')
  apt_install "$package" || die "$1 cannot make a virtual environment. Install $package."
  "$1" -m venv --clear "$2"
}
