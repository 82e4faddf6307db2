#!/bin/bash
# The first process of a pod, which ends when this does. Given: HOLD_SCRIPT.
# Usage: main.sh NAME LIFETIME_S HANDOVER_S FOR_COMMAND GIVEN_UP_AT
folder=/provisioner/lease
state=/provisioner/lease/state
for_command=$4 hold='' is_ending=''

# Nobody waits for a pod that left its queue this late, so it must not hold its GPUs.
(($(date +%s) < $5)) || { echo 'provisioner: ended: its wait had been given up' && exit 1; }
# A user whom the image does not know has no home folder and no name, and many tools need both.
[[ -w ${HOME:-} && $HOME != / ]] || { export HOME=/provisioner/home && mkdir -p $HOME; }
USER=${USER:-$(id -un 2>/dev/null)} || USER=runner
export USER
(umask 077 && mkdir -p $state && printf '%s' "$HOLD_SCRIPT" >$state/hold.sh) || exit

# A runner that has a job gets time to fail it with a reason, which spot.sh gives.
# shellcheck disable=SC2329 # The trap calls it.
give_notice() {
  local event worker
  is_ending=1
  : >"$state/notice"
  if { read -r event worker <"$state/job"; } 2>/dev/null && [[ $event == started ]]; then
    for _ in {1..100}; do [[ -d /proc/$worker ]] && sleep 0.2; done
  fi
  kill -TERM "$hold" 2>/dev/null
}
trap give_notice TERM INT

if ((for_command)); then
  mkdir -p $folder/work
  # A command can print its secrets, and a cluster keeps whatever a pod prints.
  exec >>$state/log 2>&1
fi
bash $state/hold.sh "$1" $folder "$2" "$3" &
hold=$!
until wait $hold; status=$?; ! kill -0 $hold 2>/dev/null; do :; done

# A command's log and files go with the pod, so it stays for as long as they are being fetched.
is_wanted() { [[ $(find $state/called -mmin -5) ]] || grep -qsx tar /proc/[0-9]*/comm; }
while ((for_command)) && [[ -e $state/handed && ! -e $state/collected && -z $is_ending ]] && is_wanted; do sleep 0.5; done
# A pod that succeeded would leave its Job no trace of an eviction.
[[ -z $is_ending ]] || exit 143
exit "$status"
