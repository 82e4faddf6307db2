#!/bin/bash
# Docker, what a driver's build needs, and no automatic upgrades.
set -euo pipefail

cloud-init status --wait || (($? == 2)) # 2: done, with warnings
# An upgrade at boot would hold the package lock, or swap the driver under a job.
systemctl disable --now apt-daily.timer apt-daily-upgrade.timer
apt-get -qy -o DPkg::Lock::Timeout=600 purge unattended-upgrades

apt-get -q update
apt-get -qy install --no-install-recommends \
  ca-certificates curl dkms docker.io git gnupg jq "linux-headers-$(uname -r)" unzip zstd
# With the systemd driver, a "systemctl daemon-reload" can take the GPUs from running containers.
mkdir -p /etc/docker
echo '{"exec-opts": ["native.cgroupdriver=cgroupfs"]}' >/etc/docker/daemon.json
systemctl enable docker
