#!/bin/bash
# The markers from which console.py reads how far the boot has got, and how long each step took.
# This is a part of both vm.sh and work.sh.
# shellcheck disable=SC2034 # Those two read the reason.

reason=''
say() { printf '\nprovisioner: %s\n' "$*"; }
# The time is the machine's uptime, because its clock may be set during the boot.
mark() { say "$1 $step at $(cut -d ' ' -f 1 /proc/uptime)"; }
begin() { step=$1 && mark step; }
fail() { reason=$1 && exit 1; }
has() { [[ -x $(command -v "$1") ]]; }
report_failure() { (($1 == 0)) || say "FAILED $step: ${reason:-exit status $1}"; }
