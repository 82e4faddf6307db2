#!/bin/bash
# Puts the job's folder and Docker's data on the machine's own NVMe disks. This is a part of vm.sh.
# Given: LOCAL_DISK, which is 1 if the user asked for this, and 0 if it is only to gain room.
# shellcheck disable=SC2154 # vm.sh sets the state folder and the runner's.

# A network disk can be NVMe too, so only the clouds' own names for local disks count.
list_local_disks() {
  local disk
  for disk in /sys/block/nvme*; do
    if [[ -b /dev/${disk##*/} ]] &&
      grep -qsE 'EC2 NVMe Instance Storage|^nvme_card[0-9]* *$' "$disk/device/model"; then
      echo "/dev/${disk##*/}"
    fi
  done
}

room_in() { df -B1 --output=avail "$1" | tail -n 1; }
# Usage: is_wanted BYTES FOLDER
is_wanted() { ((LOCAL_DISK || $1 > $(room_in "$2"))); }
# The log is enough for something that nobody asked for.
note() { if ((LOCAL_DISK)); then warn "local-disk: $1"; else echo "$1"; fi; }

# This sets "base" to the roomiest folder on which the image has mounted the disks.
find_mount() {
  read -r _ base < <(lsblk -bnlo FSAVAIL,MOUNTPOINT "${disks[@]}" | grep / | sort -rn)
}

# The image may be about to mount the disks, as AWS's does from the service dlami-nvme.
await_image() {
  has_systemd || return 0
  timeout 30 systemctl is-system-running --wait >/dev/null || true
  for _ in {1..30}; do
    [[ $(systemctl show -p SubState dlami-nvme) =~ =(start|running) ]] || break
    sleep 1
  done
}

format_disks() {
  local disk blank=() found size
  for disk in "${disks[@]}"; do
    # Without options, wipefs only lists signatures. lsblk adds a line for each part or holder.
    found=$(wipefs "$disk")$(lsblk -no NAME "$disk" | tail -n +2)
    [[ $found ]] || blank+=("$disk")
  done
  ((${#blank[@]})) || fail 'every local disk holds something, and none is mounted'
  # This is in sectors, and in whole stripes of the smallest disk.
  size=$(blockdev --getsz "${blank[@]}" | sort -n | head -n 1)
  size=$((size - size % 1024)) size=$((size * ${#blank[@]}))
  is_wanted $((size * 512)) / || exit 0
  disk=${blank[0]}
  if ((${#blank[@]} > 1)); then
    # Unlike mdadm, dmsetup is on every usual image.
    dmsetup create provisioner --table "0 $size striped ${#blank[@]} 1024 ${blank[*]/%/ 0}"
    disk=/dev/mapper/provisioner
  fi
  # The disks end with the machine, so a journal would only slow them.
  mkfs.ext4 -qm 0 -O ^has_journal -E nodiscard "$disk"
  base=$state/disk
  mkdir "$base"
  mount "$disk" "$base"
}

# A copy of the folder is mounted over it, so its path and its files stay as they were.
move_folder() {
  local copy
  mkdir -p "$1"
  is_wanted "$(room_in "$base")" "$1" || return 0
  # The root disk reads too slowly for baked-in images to be copied while a GPU waits.
  if [[ ! $(timeout 5 du -sxm "$1/") =~ ^[0-9]{1,3}[[:space:]] ]]; then
    note "${1##*/} stays on the root disk, since the image has filled it"
    return
  fi
  copy=$(mktemp -dp "$base")
  cp -aT "$1/" "$copy"
  mount --bind "$copy" "$1"
  mount -o remount,bind,exec,suid,dev "$1"
}

move_to_local_disks() {
  local disks base
  mapfile -t disks < <(list_local_disks)
  ((${#disks[@]})) || { note 'this machine has no local NVMe disk' && return; }
  find_mount || { await_image && find_mount; } || true
  [[ $base ]] || format_disks
  is_wanted "$(room_in "$base")" / || return 0
  move_folder "$runner_dir/_work"
  if has dockerd; then
    has_systemd || fail 'Docker cannot be stopped without systemd'
    systemctl stop docker{.socket,} containerd || ! systemctl -q is-active docker containerd ||
      fail 'Docker did not stop'
  fi
  move_folder /var/lib/docker
  move_folder /var/lib/containerd
}

# Whatever fails, the boot goes on. Docker is started again when it is waited for.
use_local_disks() {
  begin local-disk
  # In a condition, bash would ignore set -e, so this is run in the background and waited for.
  {
    trap '(($? == 0)) || warn "local-disk failed, so the root disk is used${reason:+: $reason}"' EXIT
    move_to_local_disks
  } &
  wait $! || true
}
