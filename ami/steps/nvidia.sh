#!/bin/bash
# The NVIDIA driver, its fabric manager and the container toolkit.
set -euo pipefail

# The fabric manager starts only beside a driver of exactly its own version.
apt-get -qy install --no-install-recommends \
  "nvidia-headless-${NVIDIA_DRIVER:?}-server-open" \
  "nvidia-utils-$NVIDIA_DRIVER-server" \
  "nvidia-fabricmanager-$NVIDIA_DRIVER"
systemctl enable nvidia-fabricmanager

site=https://nvidia.github.io/libnvidia-container
key=/etc/apt/keyrings/nvidia-container.asc
curl -fsSL --retry 3 -o $key $site/gpgkey
echo "deb [signed-by=$key] $site/stable/deb/amd64 /" >/etc/apt/sources.list.d/nvidia-container.list
apt-get -q update
packages=(nvidia-container-toolkit{,-base} libnvidia-container{-tools,1})
apt-get -qy install "${packages[@]/%/=${CONTAINER_TOOLKIT:?}}"
nvidia-ctk runtime configure --runtime=docker
