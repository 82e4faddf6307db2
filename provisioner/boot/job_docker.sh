#!/bin/bash
# Stands in for docker on a shared machine. It labels what the job makes, so that this can be removed,
# and keeps the job's containers to its own share, even where they ask for all the GPUs.
# Given: real, JOB_NAME, VENDOR, CARDS, CARD_IDS, and cpus and memory, which may be empty.
# shellcheck disable=SC2154,SC2153
sent=()
label=(--label "provisioner-job=$JOB_NAME")

# This adds the job's cards. The argument says which of them, in the form of --gpus.
add_cards() {
  local own numbers='' number chosen=() abilities=''
  if [[ $VENDOR == amd ]]; then IFS=, read -ra own <<<"$CARD_IDS"; else IFS=, read -ra own <<<"$CARDS"; fi
  if [[ $1 =~ device=([0-9]+(,[0-9]+)*)($|[,\"]) ]]; then numbers=${BASH_REMATCH[1]//,/ }; fi
  if [[ $1 =~ ^(count=)?([1-9][0-9]?)($|,) ]]; then numbers=$(seq 0 $((BASH_REMATCH[2] - 1))); fi
  # A job counts its cards from 0, wherever they are in the machine.
  for number in $numbers; do [[ -z ${own[10#$number]} ]] || chosen+=("${own[10#$number]}"); done
  ((${#chosen[@]})) || chosen=("${own[@]}")
  if [[ $VENDOR == amd ]]; then
    sent+=("${chosen[@]/#/--device=/dev/dri/}")
  else
    [[ $1 =~ \"capabilities=[a-z0-9,]+\"|capabilities=[a-z0-9]+ ]] && abilities=,${BASH_REMATCH[0]}
    sent+=(--gpus "\"device=$(IFS=, && echo "${chosen[*]}")\"$abilities")
  fi
}

# Usage: add_option NAME VALUE
add_option() {
  case $VENDOR:$1:$2 in
    nvidia:--gpus:*) add_cards "$2" ;;
    amd:--gpus:*) sent+=(--device=/dev/kfd) && add_cards "$2" ;;
    amd:--device:/dev/dri | amd:--device:/dev/dri/ | amd:--device:/dev/dri:*) add_cards all ;;
    nvidia:-e:NVIDIA_VISIBLE_DEVICES=all | nvidia:--env:NVIDIA_VISIBLE_DEVICES=all) ;;
    *) sent+=("$1" "$2") ;;
  esac
}

# This takes the arguments of run or create. What follows the image is the container's own command.
add_container() {
  sent+=("${label[@]}" ${cpus:+--cpuset-cpus "$cpus" --memory "$memory"})
  # NVIDIA's images ask its runtime for every card.
  [[ $VENDOR != nvidia ]] || sent+=(-e "NVIDIA_VISIBLE_DEVICES=$CARDS")
  while [[ $1 == -* && $1 != -- ]]; do
    case $1 in
      --privileged | --privileged=true)
        # Such a container has every device, so only a variable can keep it to some.
        [[ $VENDOR != nvidia ]] || sent+=(-e "CUDA_VISIBLE_DEVICES=$CARD_IDS")
        [[ $VENDOR != amd ]] || sent+=(-e "ROCR_VISIBLE_DEVICES=$CARDS")
        sent+=("$1")
        ;;
      --gpus=* | --device=* | --env=*) add_option "${1%%=*}" "${1#*=}" ;;
      --*=* | --detach | --disable-content-trust | --help | --init | --interactive | --no-healthcheck | \
        --oom-kill-disable | --publish-all | --quiet | --read-only | --rm | --sig-proxy | --tty | \
        --use-api-socket) sent+=("$1") ;;
      *)
        if (($# > 1)) && [[ $1 == --* || $1 =~ ^-[ditPq]*[^ditPq]$ ]]; then
          add_option "$1" "$2"
          shift
        else
          sent+=("$1")
        fi
        ;;
    esac
    shift
  done
  sent+=("$@")
  # A container counts its cards from 0, so the machine's numbers must not be passed into it.
  [[ -z $VENDOR ]] || unset {CUDA,ROCR}_VISIBLE_DEVICES
}

while [[ $1 == -* || $1 == container ]]; do
  if (($# > 1)) && [[ $1 =~ ^(-[cHl]|--(config|context|host|log-level|tls(cacert|cert|key)))$ ]]; then
    sent+=("$1") && shift
  fi
  sent+=("$1") && shift
done
case $1:$2 in
  run:* | create:*) sent+=("$1") && add_container "${@:2}" ;;
  network:create | volume:create) sent+=("$1" "$2" "${label[@]}" "${@:3}") ;;
  *) sent+=("$@") ;;
esac
exec "$real" "${sent[@]}"
