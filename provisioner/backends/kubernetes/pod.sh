#!/bin/bash
# What the controller asks of a pod. This is sent after calls.sh. The lease itself is on the Job.
# shellcheck disable=SC2034 # calls.sh shares its variables.

open_records() { folder=/provisioner/lease state=/provisioner/lease/state; }
keep_lease() { :; }
way_in() { echo "$state/enter.sh"; }
worth_remembering() { :; }
is_alive() { kill -0 "$(<"$state/pid")" 2>/dev/null; }

# The pod counts as running a moment before main.sh has made its folder.
read_record() {
  for _ in {1..100}; do [[ -e $state/ready ]] || sleep 0.1; done
  [[ -e $state/ready ]] && touch "$state/called"
}

# This prints the processor, and then "curl" if the image has that.
do_allocation() {
  read_record || later 'its first process has not begun'
  echo "$(<"$state/ready") $(has curl && echo curl)"
}

do_halt() {
  read_record && [[ ! -e $state/over ]] && kill -TERM "$(<"$state/pid")" 2>/dev/null || return 0
  for _ in {1..40}; do [[ -e $state/over ]] || sleep 0.1; done
}
