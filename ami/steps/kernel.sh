#!/bin/bash
# Moves the ROCm image to Ubuntu's long-term kernel. The build reboots into it afterwards.
# AMD's driver does not build on the newer kernel that Ubuntu's images on AWS start with.
set -euo pipefail
[[ ${VARIANT:?} == rocm ]] || exit 0

release=${UBUNTU:?}
apt-get -qy install --no-install-recommends "linux-aws-lts-${release#*-}"

# GRUB boots the newest kernel, and DKMS builds for each one, so every other kernel has to go.
mapfile -t others < <(
  dpkg-query -Wf '${Package}\n' 'linux-*' | grep -E -- '-aws$' | grep -vF -- "-${ROCM_KERNEL:?}."
)
apt-get -qy purge "${others[@]}"
