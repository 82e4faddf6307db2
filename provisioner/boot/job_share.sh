#!/bin/bash
# Keeps a job to its share of a machine. This is a part of work.sh, and needs no privileges.
# The file "share" in the state folder gives JOB_NAME, VENDOR, CARDS and CARD_IDS, the last two with
# commas. The job has the parts that PARTS lists, of ALL_PARTS equal ones that are counted from 0.
# shellcheck disable=SC2154,SC2016,SC2013 # work.sh sets the state folder, and the job expands.

see_own_cards() {
  case $VENDOR in
    # In this order, CUDA numbers the cards as nvidia-smi does.
    nvidia) export CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES=$CARDS ;;
    # ROCm would apply the other lists to what is left of this one.
    amd) export ROCR_VISIBLE_DEVICES=$CARDS && unset {HIP,CUDA}_VISIBLE_DEVICES GPU_DEVICE_ORDINAL ;;
  esac
}

# The threads of one core stay together, and so do the cores of one socket.
list_own_cpus() {
  local range cpu
  for range in $(awk '/^Cpus_allowed_list/ { gsub(",", " ", $2); print $2 }' /proc/self/status); do
    for cpu in $(seq "${range%-*}" "${range#*-}"); do
      echo "$(grep -hso '^[0-9]*' "/sys/devices/system/cpu/cpu$cpu/topology/thread_siblings_list" || echo "$cpu") $cpu"
    done
  done | sort -n | awk -v parts="$PARTS" -v all="$ALL_PARTS" '
    { cpus[NR - 1] = $2 }
    END {
      for (n = split(parts, part, ","); n; n--) {
        at = int(part[n] * NR / all)
        do print cpus[at]; while (++at < int((part[n] + 1) * NR / all))
      }
    }' | sort -nu | paste -sd ,
}

# The job gets a copy of Docker's settings, so that a login of its own goes with it.
wrap_docker() {
  local real from=${DOCKER_CONFIG:-$HOME/.docker}
  real=$(type -P docker) || return 0
  mkdir -p "$state/bin" "$state/docker"
  if [[ -r $from/config.json ]]; then cp "$from/config.json" "$state/docker"; fi
  ln -s "$from"/{cli-plugins,contexts} "$state/docker"
  {
    echo '#!/bin/bash'
    declare -p real JOB_NAME VENDOR CARDS CARD_IDS cpus memory
    cat "$state/job_docker.sh"
  } >"$state/bin/docker"
  chmod +x "$state/bin/docker"
  # part: host
  # The clean-up has no profile, and only that may say where a rootless daemon is.
  declare -p PATH "${!DOCKER_@}" >"$state/docker_settings"
  # end of part
  give_to_job DOCKER_CONFIG "$state/docker"
  give_to_job COMPOSE_PROJECT_NAME "$JOB_NAME"
  job_environment+=$'\n'$(printf 'PATH=%q:$PATH' "$state/bin")
}

take_share() {
  local cpus='' memory='' commas=${PARTS//[^,]/}
  if ((${#commas} + 1 < ALL_PARTS)); then
    cpus=$(list_own_cpus)
    memory=$(($(awk '/^MemTotal/ { print $2 }' /proc/meminfo) * (${#commas} + 1) / ALL_PARTS))k
    taskset -cp "$cpus" $$ >/dev/null
  fi
  wrap_docker
}
