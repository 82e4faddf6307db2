#!/bin/bash
# Puts the job's folders and Docker's data on the machine's own NVMe disks. This is a part of vm.sh.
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

# Whatever has a disk of its own, or has been moved already, stays where it is.
is_on_root() { [[ $(stat -Lc %d "$1" / | uniq -d) ]]; }

# Usage: can_move FOLDER DIGITS. Its size in MB may have so many digits, since the root disk reads
# too slowly for more to be copied while a GPU waits. A copy would hide a mount or an open file.
can_move() {
  [[ $(timeout 5 du -sxm "$1/") =~ ^[0-9]{1,$2}[[:space:]] ]] && ! grep -qF " $1/" /proc/mounts &&
    [[ -z $(find /proc/[0-9]*/fd -lname "$1/*" 2>/dev/null) ]]
}

# A copy of the folder is mounted over it, so its path and its files stay as they were.
move_folder() {
  local copy
  mkdir -p "$1"
  is_on_root "$1" || return 0
  can_move "$1" 3 || { note "${1##*/} stays on the root disk, since it is large or in use" && return; }
  copy=$(mktemp -dp "$base")
  cp -aT "$1/" "$copy"
  mount --bind "$copy" "$1"
  mount -o remount,bind,exec,suid,dev "$1"
}

move_docker() {
  if has dockerd; then
    is_on_root /var/lib/docker 2>/dev/null || [[ ! -e /var/lib/docker ]] || return 0
    if pgrep -x dockerd >/dev/null && [[ $(timeout 20 docker ps -q) ]]; then
      note 'Docker stays on the root disk, since it has running containers'
      return
    fi
    has_systemd || fail 'Docker cannot be stopped without systemd'
    systemctl stop docker{.socket,} containerd || ! systemctl -q is-active docker containerd ||
      fail 'Docker did not stop'
  fi
  move_folder /var/lib/docker
  move_folder /var/lib/containerd
}

take_disks() {
  [[ $base ]] || format_disks
  is_wanted "$(room_in "$base")" / || exit 0
}

describe_disks() { lsblk -no NAME,MOUNTPOINT "${disks[@]}" && wipefs "${disks[@]}"; }

# A script may want the disks for itself, unless the entry asks us to use them.
before_script() {
  ((LOCAL_DISK)) || { describe_disks >"$state/disks" && return; }
  take_disks
  move_folder "$runner_dir/_work"
  move_docker
}

for_the_job() {
  local folder
  if [[ -e $state/disks && $(describe_disks) != "$(<"$state/disks")" ]]; then
    echo 'pre-runner-script has taken the local disks, so they are left to it.'
    return
  fi
  take_disks
  if [[ $home == /?* ]] && can_move "$home" 2; then
    move_folder "$home"
  else
    runuser -u "$user" -- mkdir -p "$home/.cache" && move_folder "$home/.cache"
  fi
  move_folder "$runner_dir/_work"
  # part: cache
  while read -r folder; do move_folder "$folder"; done < <(list_cached_folders)
  # end of part
  move_docker
}

# The argument is one of the two functions above. Whatever fails, the boot goes on. Docker is
# started again when it is waited for.
use_local_disks() {
  local disks base
  begin local-disk
  # In a condition, bash would ignore set -e, so this is run in the background and waited for.
  {
    trap '(($? == 0)) || warn "local-disk failed, so the root disk is used${reason:+: $reason}"' EXIT
    mapfile -t disks < <(list_local_disks)
    ((${#disks[@]})) || { note 'this machine has no local NVMe disk' && exit; }
    find_mount || { await_image && find_mount; } || true
    "$1"
  } &
  wait $! || true
}
