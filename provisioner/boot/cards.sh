#!/bin/bash
# Lists the GPUs that jobs can share. This is a part of vm.sh, and is also run on a host.

# Usage: list_cards nvidia|amd. Each line has the number by which a job names a card, and its id.
list_cards() {
  local node minor
  if [[ $1 == nvidia ]]; then
    timeout 60 nvidia-smi --query-gpu=uuid --format=csv,noheader | grep -o 'GPU-[^, ]*'
  else
    # ROCm numbers only the GPUs that it can open, and so leaves out the CPUs too.
    for node in $(printf '%s\n' /sys/class/kfd/kfd/topology/nodes/* | sort -V); do
      minor=$(awk '$1 == "drm_render_minor" { print $2 }' "$node/properties" 2>/dev/null)
      if [[ -r /dev/dri/renderD$minor ]]; then echo "renderD$minor"; fi
    done
  fi | awk '{ print NR - 1, $1 }'
}

# part: host
# This prints the id of each card on which any process of any user is computing.
list_used_cards() {
  local node
  if [[ $1 == nvidia ]]; then
    timeout 60 nvidia-smi --query-compute-apps=gpu_uuid --format=csv,noheader | grep -o 'GPU-[^, ]*'
    return
  fi
  for node in /sys/class/kfd/kfd/topology/nodes/*; do
    grep -qs '^[1-9]' /sys/class/kfd/kfd/proc/*/"vram_$(<"$node/gpu_id")" &&
      awk '$1 == "drm_render_minor" { print "renderD" $2 }' "$node/properties"
  done
}
# end of part
