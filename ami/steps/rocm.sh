#!/bin/bash
# AMD's kernel driver and the tools that the gate uses. Jobs bring ROCm's libraries in a container.
set -euo pipefail

if [[ $(uname -r) != "${ROCM_KERNEL:?}".* ]]; then
  echo "The driver needs kernel $ROCM_KERNEL, but the machine booted $(uname -r)." >&2
  exit 1
fi

site=https://repo.radeon.com
key=/etc/apt/keyrings/rocm.asc
release=${UBUNTU:?}
curl -fsSL --retry 3 -o $key $site/rocm/rocm.gpg.key
for part in "amdgpu/${AMDGPU_DRIVER:?}/ubuntu" "rocm/apt/${ROCM:?}"; do
  echo "deb [arch=amd64 signed-by=$key] $site/$part ${release%-*} main"
done >/etc/apt/sources.list.d/rocm.list
# Ubuntu has older packages of the same names.
printf '%s\n' 'Package: *' "Pin: origin ${site#https://}" 'Pin-Priority: 600' \
  >/etc/apt/preferences.d/rocm

apt-get -q update
apt-get -qy install "linux-modules-extra-$(uname -r)" amdgpu-dkms amd-smi-lib rocminfo
echo amdgpu >/etc/modules-load.d/amdgpu.conf
